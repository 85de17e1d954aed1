"""Writing the nodes that are no one built-in as they stand."""

from typing import TYPE_CHECKING

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.ops.shaping import integers
from goldnn.tflite.irregular import int32
from goldnn.tflite.table import Operation, writes

if TYPE_CHECKING:
    from goldnn.tflite.writer import Writer


@writes("identity")
def _identity(writer: "Writer", node: Node) -> None:
    (x,) = node.operands
    shape = int32(x.shape) if x.has_shape else writer.apply("shape", x, out=Tensor(np.dtype(np.int32)))
    writer.apply("reshape", x, shape, out=node.outputs[0])


@writes("squeeze")
def _squeeze(writer: "Writer", node: Node) -> None:
    x, *axes = node.operands
    options = {"squeeze_dims": tuple(integers(axes[0])) if axes else ()}
    writer.operations.append(Operation("SQUEEZE", [x], node.outputs, options))
