"""Operators that call subgraphs: branches and loops. A subgraph sees nothing but its arguments."""

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Graph, Tensor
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
    while _truth(context.call(condition, values)[0]):
        if not is_counted:
            context.check_deadline()
        values[: len(body.outputs)] = context.call(body, values)
    return values[: len(outs)]


def carried_positions(body: Graph) -> list[int]:
    """Which of a loop's values its body changes."""
    pairs = enumerate(zip(body.inputs, body.outputs, strict=False))
    return [position for position, (taken, given) in pairs if given is not taken]
