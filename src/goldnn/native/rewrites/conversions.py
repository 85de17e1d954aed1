"""Moving stored values instead of floats, which are two or four times as large.

A conversion with one scale treats every element alike, and a real zero as the zero point, so it commutes with any move.
Quantizing rises above the moves before it, where it can then join the layer or the formula that gives the floats.
Dequantizing sinks below the moves after it:

    conv, concat, reshape, quantize  ->  conv, quantize, concat, reshape
"""

import numpy as np

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.rewrites.groups import is_listable
from goldnn.ops import OPERATORS, ignores_position
from goldnn.ops.values import quantize
from goldnn.passes.matching import Pattern, apply_rewrites, decline_unless, only_use, rewrite

MAX_MOVES = 8
"""That a quantizing node rises above. Each takes a pass over the graph."""


def _converts(node: Node, stored: Tensor, real: Tensor) -> bool:
    return stored.is_quantized and is_listable(stored) and real.dtype == np.float32 and ignores_position(node)


def _quantizes(node: Node) -> bool:
    return node.op == "convert" and _converts(node, node.outputs[0], node.operands[0])


def _dequantizes(node: Node) -> bool:
    return node.op == "convert" and _converts(node, node.operands[0], node.outputs[0])


def _moves_floats(node: Node) -> bool:
    is_move = node.op in OPERATORS and OPERATORS[node.op].moves
    return is_move and len(node.outputs) == 1 and node.outputs[0].dtype == np.float32


def _moved(move: Node) -> list[Tensor]:
    """The operands whose elements it moves, each once."""
    operator = OPERATORS[move.op]
    moved = [*dict.fromkeys(x for position, x in enumerate(move.inputs) if x and operator.is_payload(position))]
    decline_unless(moved and all(x.dtype == np.float32 for x in moved), "it also converts")
    return moved


_MOVE = Pattern(_moves_floats)


@rewrite(Pattern(_quantizes)(only_use(_MOVE)))
def quantize_before_moving(conversion: Node, move: Node) -> list[Node]:
    out = conversion.outputs[0]
    moved = _moved(move)
    decline_unless(sum(x.size for x in moved if x.value is None) <= out.size, "there would be more to quantize")
    stored = {x: out.blank().shaped(x.shape) for x in moved}
    conversions = []
    for x in moved:
        if x.value is None:
            conversions.append(conversion.rewired({conversion.operands[0]: x, out: stored[x]}))
        else:
            with np.errstate(all="ignore"):
                stored[x] = stored[x].holding(np.asarray(quantize(x.data, out, rule=conversion.rule)))
    return [*conversions, move.rewired({**stored, move.outputs[0]: out})]


@rewrite(_MOVE(only_use(Pattern(_dequantizes))))
def dequantize_after_moving(move: Node, conversion: Node) -> list[Node]:
    stored = conversion.operands[0]
    real = conversion.outputs[0]
    out = move.outputs[0]
    decline_unless(_moved(move) == [real], "it moves other floats too")
    decline_unless(out.size <= real.size, "there would be more to dequantize")
    moved = stored.blank().shaped(out.shape)
    return [move.rewired({real: stored, out: moved}), conversion.rewired({stored: moved, real: out})]


def move_stored_values(graph: Graph) -> Graph:
    for _ in range(MAX_MOVES):
        before = graph
        graph = apply_rewrites(graph, quantize_before_moving, dequantize_after_moving)
        if graph.nodes == before.nodes:
            break
    return graph
