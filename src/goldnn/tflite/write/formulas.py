"""Writing the functions that TFLite lacks, in terms of those that it has."""

import numpy as np

from goldnn.graph import Node
from goldnn.tflite.builtins import as_builtin
from goldnn.tflite.table import writes
from goldnn.tflite.write.kernels import in_float32
from goldnn.tflite.write.subgraph import Writer
from goldnn.writing import FORMULAS, by_formula


@writes(*FORMULAS)
def _by_formula(writer: Writer, node: Node) -> None:
    """A function that is no built-in, or not with these parameters, is spelled out in float32."""
    if as_builtin(node):
        writer.by_table(node)
    elif any(tensor.dtype != np.float32 for tensor in (*node.operands, *node.outputs)):
        in_float32(writer, node)
    else:
        by_formula(writer, node)
