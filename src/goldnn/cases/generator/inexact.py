"""The integers that are not exact by nature: those that are quantized from a float sum, or from `exp` and its like.

Any runtime may get such a one a step off, and what follows would make more of that step. So a case is cut there. The
integer becomes an output, and the operators after it get its golden value as an input, and are exact again.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from goldnn.arithmetic import Array, Profile
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import OPERATORS
from goldnn.passes import bind
from goldnn.session import Session

_EXACTLY_ROUNDED = """
    abs add cast ceil clamp concat convert div dynamic_quantize equal floor greater greater_equal leaky_relu less
    less_equal max_pool maximum minimum mul neg not_equal prelu round select sign sqrt sub
"""
"""The operators with a rule whose floats IEEE 754 fixes, however they are computed."""


class Parts(NamedTuple):
    graph: Graph
    inputs: Sequence[Array]


def _is_inexact(node: Node) -> bool:
    if OPERATORS[node.op].family is None or not node.operands[0].is_float:
        return False
    only_selects = node.attributes.get("kind") in ("max", "min") or node.attributes.get("method") == "nearest"
    return not (only_selects or node.op in _EXACTLY_ROUNDED.split())


def behind_floats(graph: Graph, profile: Profile) -> set[Tensor]:
    """All the tensors that depend on an inexact float."""
    inexact: set[Tensor] = set()
    for node in bind(graph, profile).nodes:
        if _is_inexact(node) or not inexact.isdisjoint(node.operands):
            inexact.update(node.outputs)
    return inexact


def cut_behind_floats(graph: Graph, inputs: Sequence[Array], profile: Profile) -> Parts | None:
    """None if no operator computes with an inexact integer. Those that only move it keep its error as it is."""
    stand_ins: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    for _, steps in groupby(graph.nodes, lambda node: node.origin):
        operator = [*steps]
        if any(OPERATORS[node.op].family for node in operator):
            inexact = behind_floats(replace(graph, nodes=nodes), profile)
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
