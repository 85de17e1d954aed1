"""The integers that are not exact by nature: those that are quantized from a float sum, or from `exp` and its like.

Any runtime may get such a one a step off where it lies beside a tie, and what follows would make more of that step.
So a case is cut there. The integer becomes an output, and the operators after it get its golden value as an input, and
are exact again.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.comparison import FLOAT_TOLERANCE, Tolerance
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import OPERATORS, contraction_of
from goldnn.ops.layers.float_error import float_sum_error
from goldnn.passes import bind, is_unfolded
from goldnn.passes.unfolding import unfolded
from goldnn.session import Session

_EXACTLY_ROUNDED = """
    abs add cast ceil clamp concat convert div dynamic_quantize equal floor greater greater_equal leaky_relu less
    less_equal max_pool maximum minimum mul neg not_equal prelu round select sign sqrt sub
"""
"""The operators with a rule whose floats IEEE 754 fixes, however they are computed."""


class Parts(NamedTuple):
    graph: Graph
    inputs: Sequence[Array]


@dataclass(frozen=True)
class BesideTies(Tolerance):
    """Only some elements may be off. A file, which has one bound for an output, allows the most steps to all."""

    allowed: Array = field(kw_only=True, compare=False)
    """How many steps each may be."""

    def slack(self, expected: Array) -> Array:
        return self.allowed

    def _formula(self, dtype: np.dtype[Any]) -> str:
        return "the error of floats explains"


def _is_inexact(node: Node) -> bool:
    if OPERATORS[node.op].family is None or not node.operands[0].is_float:
        return False
    only_selects = node.attributes.get("kind") in ("max", "min") or node.attributes.get("method") == "nearest"
    return not (only_selects or node.op in _EXACTLY_ROUNDED.split())


def _as_a_runtime_has_it(graph: Graph, profile: Profile) -> Graph:
    """Bound, with every group that does not fold in floats, even where goldnn itself takes exact sums."""
    steps = (unfolded(node, exact_sums=False) if is_unfolded(node, profile) else [node] for node in graph.nodes)
    return bind(replace(graph, nodes=[*chain.from_iterable(steps)]), profile)


def _behind_floats(bound: Graph) -> set[Tensor]:
    """All the tensors that depend on an inexact float."""
    inexact: set[Tensor] = set()
    for node in bound.nodes:
        if _is_inexact(node) or not inexact.isdisjoint(node.operands):
            inexact.update(node.outputs)
    return inexact


def inexact_outputs(graph: Graph, inputs: Sequence[Array], profile: Profile) -> dict[int, BesideTies]:
    """By position, the integer outputs that change if the inexact floats move as far as floats may be off."""
    bound = _as_a_runtime_has_it(graph, profile)
    inexact = _behind_floats(bound)
    positions = [at for at, out in enumerate(bound.outputs) if out in inexact and not out.is_float]
    if not positions:
        return {}

    def run(graph: Graph) -> list[Array]:
        return Session(graph, engine="reference", arithmetic=profile).run(*inputs)

    unmoved = run(bound)

    def reach(errors: Mapping[Tensor, Array]) -> dict[int, Array]:
        """By how many steps these errors move each output, in the direction in which that is more."""
        moved = [run(_moved(bound, errors, sign)) if errors else unmoved for sign in (-1, 1)]
        return {at: np.max([abs(each[at].astype(float) - unmoved[at]) for each in moved], axis=0) for at in positions}

    beside_ties = reach(_shares_of_ranges(bound, inexact))
    of_sums = reach(_errors_of_sums(bound, inputs, profile))
    slacks = {at: np.maximum(beside_ties[at] > 0, of_sums[at]) for at in positions}
    return {at: BesideTies(int(slack.max(initial=1)), allowed=slack) for at, slack in slacks.items()}


def _shares_of_ranges(bound: Graph, inexact: Collection[Tensor]) -> dict[Tensor, Array]:
    """For each inexact float that is quantized, a share of the range to which it is."""
    errors = {}
    for node in bound.nodes:
        out = node.outputs[0]
        if node.op == "convert" and out.is_quantized and (real := node.operands[0]).is_float and real in inexact:
            low, high = out.limits
            errors[real] = np.asarray(FLOAT_TOLERANCE * (high - low) * out.scale)
    return errors


def _errors_of_sums(bound: Graph, inputs: Sequence[Array], profile: Profile) -> dict[Tensor, Array]:
    """For the result of each layer in floats. Where its terms cancel, that can be several steps of 16 bits."""
    layers = [node for node in bound.nodes if contraction_of(node) and _is_inexact(node)]
    computed = [*dict.fromkeys(tensor for layer in layers for tensor in layer.operands if tensor.value is None)]
    if not computed:
        return {}
    arrays = Session(replace(bound, outputs=computed), engine="reference", arithmetic=profile).run(*inputs)
    values = dict(zip(computed, arrays, strict=True))
    return {layer.outputs[0]: float_sum_error(layer, values) for layer in layers}


def _moved(bound: Graph, errors: Mapping[Tensor, Array], sign: int) -> Graph:
    """A copy in which these floats have their errors added or subtracted."""
    nodes = []
    for node in bound.nodes:
        unmoved = {out: out.blank() for out in node.outputs if out in errors}
        nodes.append(node.rewired(unmoved))
        for out, source in unmoved.items():
            error = Tensor.constant(np.asarray(sign * errors[out], out.dtype))
            nodes.append(Node("add", (source, error), (out,)))
    return replace(bound, nodes=nodes)


def cut_behind_floats(graph: Graph, inputs: Sequence[Array], profile: Profile) -> Parts | None:
    """None if no operator computes with an inexact integer. Those that only move it keep its error as it is."""
    stand_ins: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    for _, steps in groupby(graph.nodes, lambda node: node.origin):
        operator = [*steps]
        if any(OPERATORS[node.op].family for node in operator):
            inexact = _behind_floats(_as_a_runtime_has_it(replace(graph, nodes=nodes), profile))
            read = {tensor for node in operator for tensor in node.operands if not tensor.is_float}
            for tensor in sorted(read & inexact - stand_ins.keys(), key=lambda tensor: tensor.name):
                stand_ins[tensor] = replace(tensor, name=f"{tensor.name}_golden")
        nodes += [node.rewired(stand_ins) for node in operator]
    if not stand_ins:
        return None
    golden = Session(replace(graph, outputs=[*stand_ins]), engine="reference", arithmetic=profile).run(*inputs)
    outputs = [*dict.fromkeys([*graph.outputs, *stand_ins])]
    return Parts(
        replace(graph, inputs=[*graph.inputs, *stand_ins.values()], outputs=outputs, nodes=nodes), [*inputs, *golden]
    )
