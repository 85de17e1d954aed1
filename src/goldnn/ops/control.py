"""Operators that call subgraphs: branches and loops. A subgraph sees nothing but its arguments."""

from collections.abc import Iterator

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Graph, Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.calling import Context
from goldnn.ops.registry import operator
from goldnn.ops.shapes import from_data
from goldnn.ops.traits import Complex


def _truth(condition: Array) -> bool:
    require(condition.size == 1, f"the condition has {condition.size} elements, not one")
    return bool(condition.item())


@operator(from_data, complex_numbers=Complex.ANYWHERE)
def if_(condition: Tensor, *arguments: Tensor, context: Context, then: Graph, otherwise: Graph) -> list[Array]:
    branch = then if _truth(condition.data) else otherwise
    return context.call(branch, [tensor.data for tensor in arguments])


def _trips(
    values: list[Array], context: Context, condition: Graph, body: Graph, is_counted: bool
) -> Iterator[list[Array]]:
    """The body's results, for as long as the condition holds. The caller updates `values` in between."""
    while _truth(context.call(condition, values)[0]):
        if not is_counted:
            context.check_deadline()
        yield context.call(body, values)


@operator(from_data, complex_numbers=Complex.ANYWHERE)
def while_(
    *arguments: Tensor,
    outs: tuple[Tensor, ...],
    context: Context,
    condition: Graph,
    body: Graph,
    is_counted: bool = False,
) -> list[Array]:
    """The body's results replace the leading values; the rest stay as they came. The leading ones are the result.

    A loop that `is_counted` is known to end, and has no deadline.
    """
    values = [tensor.data for tensor in arguments]
    for results in _trips(values, context, condition, body, is_counted):
        values[: len(results)] = results
    return values[: len(outs)]


@operator(from_data, complex_numbers=Complex.ANYWHERE)
def collecting_while(
    *arguments: Tensor,
    outs: tuple[Tensor, ...],
    context: Context,
    condition: Graph,
    body: Graph,
    item_shapes: tuple[Shape, ...],
) -> list[Array]:
    """A `while` whose body also gives items. Its last results stack those of all trips.

    `item_shapes` has one for each item, which serves if there is no trip.
    """
    values = [tensor.data for tensor in arguments]
    carried = len(outs) - len(item_shapes)
    collected: list[list[Array]] = [[] for _ in item_shapes]
    for results in _trips(values, context, condition, body, is_counted=False):
        values[:carried] = results[:carried]
        for items, item in zip(collected, results[carried:], strict=True):
            items.append(item)
            require(item.shape == items[0].shape, "its items change their shape")
            checked_shape((len(items), *item.shape))
    lists = zip(collected, item_shapes, outs[carried:], strict=True)
    stacks = [np.stack(items) if items else np.zeros((0, *shape), out.dtype) for items, shape, out in lists]
    return values[:carried] + stacks


def carried_positions(body: Graph) -> list[int]:
    """Which of a loop's values its body changes."""
    pairs = enumerate(zip(body.inputs, body.outputs, strict=False))
    return [position for position, (taken, given) in pairs if given is not taken]
