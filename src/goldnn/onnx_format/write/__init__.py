"""From a graph to an ONNX file.

    model       a whole graph: its shapes, inputs and outputs
    writer      one node: its rewrite, if it has one, and then its row of the table
    values      the ONNX values that hold a tensor, in any order of its axes
    quantized   QuantizeLinear and DequantizeLinear, and the operators that have both built in
    own_nodes   an operator that was read from ONNX, as the node that it was
    opsets      the form that an operation has in an opset
    records     operations and values as protocol buffers

The other modules have the rows and the rewrites. Importing them enters those in the table.
"""

from goldnn.onnx_format.write import dynamic, elementwise, indexing, layers, movement, own_nodes, reductions
from goldnn.onnx_format.write.model import write_model

__all__ = ["dynamic", "elementwise", "indexing", "layers", "movement", "own_nodes", "reductions", "write_model"]
