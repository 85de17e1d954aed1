"""How far the self-test lets each output be off.

Floats depend on the order of their sums. Where such a float is quantized, its last bit can flip a rounding, and that
step then spreads through the later layers.
"""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array, Formula
from goldnn.comparison import for_any_summation_order, magnitude
from goldnn.comparison.policies import DYNAMIC_RANGE_TOLERANCE
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import OPERATORS

_SPREAD = {1: DYNAMIC_RANGE_TOLERANCE, 2: DYNAMIC_RANGE_TOLERANCE / 10}
"""As a share of an output's magnitude, by the bytes of the value that flips."""


def slacks(graph: Graph, goldens: Sequence[Array]) -> list[float]:
    """For the results of a specialized graph."""
    spreads = _spreads(graph)
    return [
        _slack(tensor, golden, spreads.get(tensor, 0)) for tensor, golden in zip(graph.results, goldens, strict=True)
    ]


def _slack(tensor: Tensor, golden: Array, spread: float) -> float:
    if tensor.is_float:
        return for_any_summation_order(golden, spread * magnitude(golden)).bounds(golden.dtype)[0]
    if not (spread and tensor.is_quantized) or tensor.has_several_scales:
        return 0
    return max(spread * magnitude(golden - np.float64(tensor.zero_point)), 1)


def _spreads(graph: Graph) -> dict[Tensor, float]:
    """For each tensor that a flipped rounding can reach."""
    summed: set[Tensor] = set()
    spreads: dict[Tensor, float] = {}
    for node in graph.nodes:
        has_sums = _sums_floats(node) or not summed.isdisjoint(node.operands)
        if has_sums:
            summed.update(tensor for tensor in node.outputs if tensor.is_float)
        inherited = [spreads.get(tensor, 0.0) for tensor in node.operands]
        inner = [spread for region in node.regions.values() for spread in _spreads(region).values()]
        rounded = [tensor for tensor in node.outputs if tensor.is_quantized or node.op == "dynamic_quantize"]
        own = [_SPREAD.get(tensor.dtype.itemsize, 0.0) for tensor in rounded if has_sums]
        if _quantizes_its_input(node) and node.operands[0] not in graph.inputs:
            own.append(_SPREAD[1])
        spreads |= dict.fromkeys(node.outputs, max([*inherited, *inner, *own], default=0.0))
    return spreads


def _sums_floats(node: Node) -> bool:
    operator = OPERATORS[node.op]
    only_picks = operator.moves or node.op in ("max_pool", "gather", "embedding_lookup", "dynamic_quantize")
    return not (operator.elementwise or only_picks) and any(tensor.is_float for tensor in node.operands)


def _quantizes_its_input(node: Node) -> bool:
    is_dynamic_range = OPERATORS[node.op].family_of(node) == "dynamic_range"
    return is_dynamic_range and node.rule is not None and node.rule.method is not Formula.DEQUANTIZE_WEIGHTS
