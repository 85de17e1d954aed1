"""A scan: a walk along sequences that carries states from step to step, and gathers each step's output.

A sequence is a matrix with the rows of one step after another. The first state is also a step's output.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from goldnn.graph import Graph, Node, Tensor, int32
from goldnn.ops.composition import Composer

Step: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]
"""From each sequence's rows for one step, and the states, to new states of the same shapes and element types."""


class Scanned(NamedTuple):
    outputs: Tensor
    states: Sequence[Tensor]


def scan(net: Composer, step: Step, sequences: Sequence[Tensor], states: Sequence[Tensor], order: range) -> Scanned:
    """`order` has the numbers of all steps, forward or backward."""
    walk = _as_loop if net.makes_loops and len(order) > 1 else _step_by_step
    return walk(net, step, sequences, states, order)


def _step_by_step(
    net: Composer, step: Step, sequences: Sequence[Tensor], states: Sequence[Tensor], order: range
) -> Scanned:
    batch = states[0].shape[0]
    outputs = {}
    for number in order:
        states = step([net.slice(rows, 0, number * batch, batch) for rows in sequences], states)
        outputs[number] = states[0]
    return Scanned(net.concat([outputs[number] for number in sorted(order)], axis=0), states)


def _like(tensor: Tensor) -> Tensor:
    return tensor.blank().shaped(tensor.shape)


def _as_loop(net: Composer, step: Step, sequences: Sequence[Tensor], states: Sequence[Tensor], order: range) -> Scanned:
    """The loop carries the step's number, the outputs so far, and the states."""
    batch, width = states[0].shape
    by_step = [net.reshape(rows, (len(order), batch, rows.shape[1])) for rows in sequences]
    firsts = [int32(order.start), _zeros(net, states[0], (len(order), batch, width)), *states]
    number, outputs, *old_states = carried = [*map(_like, firsts)]

    with net.apart() as body_nodes:
        new_states = step([net.apply("gather", sequence, number) for sequence in by_step], old_states)
        output = net.apply("reshape", new_states[0], int32([1, batch, width]))
        corner = net.apply("mul", number, int32([1, 0, 0]))
        results = [
            net.apply("add", number, int32(order.step)),
            net.apply("update_slice", outputs, output, corner),
            *new_states,
        ]
    with net.apart() as test_nodes:
        goes_on = net.apply("not_equal", number, int32(order.stop), like=Tensor(bool))

    body_nodes, invariants = _leave_invariants(net, body_nodes, carried)
    arguments = [*carried, *invariants]
    regions = {"condition": Graph(arguments, [goes_on], test_nodes), "body": Graph(arguments, results, body_nodes)}
    lasts = tuple(map(_like, firsts))
    attributes = {**regions, "is_counted": True}
    net.nodes.append(Node("while", (*firsts, *invariants), lasts, attributes, net.origin, proven=True, regions=regions))
    _, outputs, *states = lasts
    return Scanned(net.reshape(outputs, (len(order) * batch, width)), states)


def _zeros(net: Composer, like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A node, where a constant would take memory in proportion to the sequence's length."""
    zero = like.blank().holding(np.zeros((), like.dtype))
    zeros = like.blank().shaped(shape)
    net.nodes.append(Node("broadcast_to", (zero, int32(shape)), (zeros,), origin=net.origin, proven=True))
    return zeros


def _leave_invariants(
    net: Composer, nodes: Sequence[Node], carried: Sequence[Tensor]
) -> tuple[list[Node], list[Tensor]]:
    """The nodes that depend on a carried value, and what they read from outside. The others go before the loop."""
    varying = set(carried)
    inside = []
    for node in nodes:
        if varying.isdisjoint(node.operands):
            net.nodes.append(node)
        else:
            varying.update(node.outputs)
            inside.append(node)
    read = dict.fromkeys(tensor for node in inside for tensor in node.operands)
    return inside, [tensor for tensor in read if tensor not in varying and tensor.value is None]
