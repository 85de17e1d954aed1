"""Telling whether what a device did is a known fault: its condition must hold, and its replay must fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.comparison import for_same_rule
from goldnn.errors import Error
from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.limits import DEFAULT_DEADLINE_SECONDS
from goldnn.passes import bind
from goldnn.reference import ReferenceProgram, run_node
from goldnn.reference.runner import Run, Runner
from goldnn.reference_faults.conditions import Where
from goldnn.reference_faults.table import REFERENCE_FAULTS, ReferenceFault

Values: TypeAlias = Mapping[Tensor, Array]

# Memory of unknown content is tried with both. A result that depends on it differs between them.
_FILLERS = (0, 101)


def known_reference_fault(
    nodes: Sequence[Node], operands: Values, actual: Values | None, profile: Profile, runtime: str = ""
) -> ReferenceFault | None:
    """The known fault that explains a device's `actual` results of these nodes or, with None, that it gave none.

    `runtime` is the back end's name. For a fault's own runtimes, it is enough that the results are right wherever
    they can be foretold. Any other device, and dumps, must also show some wrong value that the fault foretells.
    """
    ops = {node.op for node in nodes}
    for fault in REFERENCE_FAULTS:
        is_suspected = runtime in fault.runtimes or fault.gives
        could_explain = fault.stops if actual is None else fault.spoils or fault.gives
        if not (is_suspected and could_explain) or ops.isdisjoint(fault.ops):
            continue
        try:
            met = _is_met(fault, nodes, operands, profile)
            if met and (actual is None or _explains(fault, nodes, operands, actual, profile, runtime)):
                return fault
        except Error:
            continue  # the definitions cannot go on from the wrong values
    return None


def reference_faults_met(nodes: Sequence[Node], operands: Values, profile: Profile) -> list[ReferenceFault]:
    """The faults whose conditions these nodes meet, whatever a device makes of them."""
    ops = {node.op for node in nodes}
    suspects = (fault for fault in REFERENCE_FAULTS if not ops.isdisjoint(fault.ops))
    return [fault for fault in suspects if _is_met(fault, nodes, operands, profile)]


def _steps(nodes: Sequence[Node], values: dict[Tensor, Array], profile: Profile) -> Iterator[tuple[Node, Node]]:
    """Run each node into `values`, and yield it with a copy whose tensors hold theirs."""
    context = Run(Runner(ReferenceProgram, profile, DEFAULT_DEADLINE_SECONDS))
    # Measured tables are left out, since they would hide the operators that they stand for.
    for node in bind(Graph([], [], nodes), replace(profile, tables={})).nodes:
        run_node(node, values, context)
        known = (tensor for tensor in (*node.operands, *node.outputs) if tensor in values)
        yield node, node.rewired({tensor: tensor.holding(values[tensor]) for tensor in known})


def _is_met(fault: ReferenceFault, nodes: Sequence[Node], operands: Values, profile: Profile) -> bool:
    def meets(node: Node) -> bool:
        if fault.gives:
            wrong = fault.gives(node)
            return wrong is not None and bool(np.ma.filled(wrong != node.outputs[0].data, True).any())
        return bool(fault.stops(node)) if fault.stops else any(map(np.any, _spoiled(fault, node)))

    with np.errstate(all="ignore"):
        return any(meets(held) for _, held in _steps(nodes, dict(operands), profile) if held.op in fault.ops)


def _spoiled(fault: ReferenceFault, node: Node) -> list[Where]:
    """For each result."""
    where = fault.spoils(node) if fault.spoils else False
    return where if isinstance(where, list) else [where] * len(node.outputs)


def _replayed(fault: ReferenceFault, nodes: Sequence[Node], operands: Values, profile: Profile, filler: int) -> Values:
    """What a runtime with this fault computes, if `filler` stands wherever anything may."""
    values = dict(operands)
    for node, held in _steps(nodes, values, profile):
        if node.op not in fault.ops:
            continue
        if fault.gives and (wrong := fault.gives(held)) is not None:
            values[node.outputs[0]] = np.ma.filled(wrong, filler)
        for tensor, where in zip(node.outputs, _spoiled(fault, held), strict=True):
            values[tensor] = np.where(where, filler, values[tensor]).astype(tensor.dtype)
    return values


def _explains(
    fault: ReferenceFault, nodes: Sequence[Node], operands: Values, actual: Values, profile: Profile, runtime: str
) -> bool:
    right = dict(operands)
    for _ in _steps(nodes, right, profile):
        pass
    with np.errstate(all="ignore"):
        first, second = (_replayed(fault, nodes, operands, profile, filler) for filler in _FILLERS)
    is_wrong = False
    is_foretold = False
    for tensor, array in actual.items():
        if array.shape != first[tensor].shape:
            return False
        tolerance = for_same_rule(tensor)
        is_known = first[tensor] == second[tensor]
        if (tolerance.wrong(array, first[tensor]) & is_known).any():
            return False
        wrong = tolerance.wrong(array, right[tensor])
        is_wrong |= bool(wrong.any())
        is_foretold |= bool((wrong & is_known).any())
    return is_wrong if runtime in fault.runtimes else is_foretold
