"""Which of a model's tensors a runtime may fuse away. To show one would undo the fusion, and could change the outputs.

A fusion starts at a layer, and takes in the elementwise operators that follow it and the moves on either side:

    [x] - Reshape - MatMul - Add - Relu - [y] - Conv - ...      only x and y can be shown

A quantized tensor is always stored, since the floats within a QDQ group are no tensors of our graph.
"""

from goldnn.graph import Graph, Node, Tensor

_MOVES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Pad", "Identity", "Dropout"})
"""Runtimes merge these into a layer, and carry quantization across them."""
_PREPARATIONS = _MOVES | {"DequantizeLinear", "DynamicQuantizeLinear", "Cast", "Shape"}
"""These are merged into what reads their result."""
_ACTIVATIONS = {"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "FastGelu", "Erf"}
_NORMALIZATIONS = {"BatchNormalization", "LayerNormalization", "ReduceMean", "Pow", "Sqrt"}
_FOLLOWERS = frozenset({"Add", "Sub", "Mul", "Div", "Cast", "Where", "Shape", *_ACTIVATIONS, *_NORMALIZATIONS})
"""These are merged into what writes their operand."""


def fused_tensors(graph: Graph) -> set[Tensor]:
    """With those that are narrower than a byte, which no runtime gives back as an array."""
    readers = graph.consumers()
    results: dict[object, list[Tensor]] = {}
    for node in graph.nodes:
        results.setdefault(node.origin, []).extend(tensor for tensor in node.outputs if tensor.index is not None)

    # The kinds of operator that read each tensor, directly or behind moves.
    behind_moves: dict[Tensor, set[str]] = {}
    fused = set()
    for node in reversed(graph.nodes):
        for tensor in (tensor for tensor in node.outputs if tensor.index is not None):
            direct = {_kind(reader) for reader in readers.get(tensor, [])}
            moved = (results[reader.origin] for reader in readers.get(tensor, []) if _kind(reader) in _MOVES)
            later = {kind for outs in moved for out in outs for kind in behind_moves.get(out, ())}
            behind_moves[tensor] = (direct - _MOVES) | later
            if not _is_stored(tensor, node, direct, behind_moves[tensor]):
                fused.add(tensor)
    return fused.difference(graph.outputs)


def _kind(node: Node) -> str:
    return node.origin.kind if node.origin else ""


def _is_stored(tensor: Tensor, writer: Node, direct: set[str], behind_moves: set[str]) -> bool:
    if not tensor.element.fills_dtype:
        return False
    if tensor.is_quantized or "DynamicQuantizeLinear" in direct:
        return True
    if _kind(writer) in _PREPARATIONS or "QuantizeLinear" in behind_moves - direct:
        return False
    is_scaling = _kind(writer) in ("Mul", "Div") and any(each.value is not None for each in writer.operands)
    if is_scaling and "MatMul" in behind_moves:
        return False
    # A transpose is carried through a sum and a concatenation, which changes the order of a later reduction.
    followers = _FOLLOWERS | {"Concat"} if _kind(writer) == "Add" else _FOLLOWERS
    return not behind_moves or not behind_moves <= followers
