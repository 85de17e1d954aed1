"""Loop and Scan."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ValueInfoProto

from goldnn.errors import require
from goldnn.graph import Builder, Shape, Tensor, int32
from goldnn.graph.limits import checked_shape
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.control import closure, described, variables
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.checks import checked_axis

_COUNT = Tensor(np.int64, ())
_TRUTH = Tensor(bool, ())


class _Carried(NamedTuple):
    first: Tensor
    """Before the loop."""
    current: Tensor
    """As a trip gets it."""
    following: Tensor
    """As a trip leaves it."""


def _builder(op: Operation) -> Builder:
    builder = Builder()
    builder.origin = op.origin
    return builder


def _counting(stepping: Builder, number: Tensor) -> _Carried:
    return _Carried(Tensor.constant(np.int64(0)), number, stepping.apply("add", number, Tensor.constant(np.int64(1))))


def _looped(
    op: Operation,
    stepping: Builder,
    carried: Sequence[_Carried],
    fixed: Mapping[Tensor, Tensor],
    limit: Tensor,
    items: Sequence[tuple[Tensor, ValueInfoProto]],
) -> list[Tensor]:
    """The model's own carried values, and then the items of all trips, stacked.

    The first two that it carries are the trip's number and whether to go on. `fixed` is by the trip's own tensor.
    """
    most = _COUNT.shaped(())
    arguments = [*(each.current for each in carried), *fixed, most]
    number, goes_on = arguments[:2]
    testing = _builder(op)
    is_due = testing.apply("logical_and", goes_on, testing.apply("less", number, most, like=_TRUTH))
    firsts = [each.first for each in carried]
    collected = [item for item, _ in items]
    attributes: dict[str, Any] = {
        "condition": testing.graph(arguments, [is_due]),
        "body": stepping.graph(arguments, [*(each.following for each in carried), *collected]),
    }
    if items:
        attributes["item_shapes"] = tuple(_shape_without_trips(info) for _, info in items)
    kind = "collecting_while" if items else "while"
    return op.apply_many(kind, *firsts, *fixed.values(), limit, like=[*firsts, *collected], **attributes)[2:]


def _shape_without_trips(item: ValueInfoProto) -> Shape:
    return checked_shape(tuple(size or 0 for size in described(item).dims or ()))


def _types(carried: Sequence[Tensor | None], items: Sequence[ValueInfoProto]) -> list[Tensor]:
    types = [tensor.blank() for tensor in (*filter(None, carried), *map(described, items))]
    require(types, "its body has no results")
    return types


def _loop_types(inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    return _types(inputs[2:], attributes["body"].output[len(inputs) - 1 :])


def _scalar(builder: Builder, x: Tensor) -> Tensor:
    return builder.apply("reshape", x, int32([]))


@translates("Loop", gives=_loop_types)
def loop(
    op: Operation, limit: Tensor | None, goes_on: Tensor | None, *firsts: Tensor, body: GraphProto
) -> list[Tensor]:
    trip = closure(op, body, [_COUNT, _TRUTH, *(first.blank() for first in firsts)])
    require(len(trip.outputs) > len(firsts), f"its body has {len(trip.outputs)} outputs for {len(firsts)} values")
    number, may_go_on, *others = trip.inputs
    verdict, *followings = trip.outputs
    stepping = _builder(op)
    stepping.nodes += trip.nodes
    if goes_on:
        going = _Carried(_scalar(op, goes_on), may_go_on, _scalar(stepping, verdict))
    else:  # the body's own verdict is ignored
        going = _Carried(Tensor.constant(True), may_go_on, may_go_on)
    carried = [_counting(stepping, number), going, *map(_Carried, firsts, others, followings)]
    fixed = dict(zip(others[len(firsts) :], variables(op), strict=True))
    most = _scalar(op, limit) if limit else Tensor.constant(np.int64(_COUNT.limits[1]))
    items = [*zip(trip.outputs, body.output, strict=True)][1 + len(firsts) :]
    return _looped(op, stepping, carried, fixed, most, items)


def _scan_types(inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    states = len(inputs) - attributes["num_scan_inputs"]
    require(0 <= states < len(inputs), f"it cannot scan {attributes['num_scan_inputs']} of {len(inputs)} inputs")
    return _types(inputs[:states], attributes["body"].output[states:])


def _each(given: Ints, count: int) -> Ints:
    require(len(given) in (0, count), f"it lists {len(given)} axes or directions for {count} tensors")
    return given or (0,) * count


def _steps_first(op: Operation, x: Tensor, axis: int, is_reversed: int) -> Tensor:
    steps = x
    if axis:
        along = checked_axis(axis, x.rank)
        steps = op.permuted(x, [along, *(other for other in range(x.rank) if other != along)])
    return op.apply("reverse", steps, int32([0]), out=steps.blank().shaped(steps.dims)) if is_reversed else steps


def _steps_along(op: Operation, x: Tensor, item: Tensor, axis: int, is_reversed: int) -> Tensor:
    steps = op.apply("reverse", x, int32([0])) if is_reversed else x
    if not axis:
        return steps
    order = [*range(1, item.rank + 1)]
    order.insert(checked_axis(axis, item.rank + 1), 0)
    return op.apply("transpose", steps, int32(order))


@translates("Scan", gives=_scan_types)
def scan(
    op: Operation,
    *operands: Tensor,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Tensor]:
    """A loop whose trips each get one step of the last operands."""
    firsts, scanned = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    ways = zip(scanned, _each(scan_input_axes, len(scanned)), _each(scan_input_directions, len(scanned)), strict=True)
    sequences = [_steps_first(op, *way) for way in ways]
    lengths = {sequence.dims[0] for sequence in sequences if sequence.dims} - {None}
    require(len(lengths) <= 1, f"its sequences have the lengths {lengths}")
    length = op.apply("gather", op.apply("shape", sequences[0], like=_COUNT), int32(0))
    shapes = [*(first.dims for first in firsts), *(sequence.dims and sequence.dims[1:] for sequence in sequences)]
    trip = closure(op, body, [Tensor(x.element, shape) for x, shape in zip(operands, shapes, strict=True)])
    require(len(trip.outputs) >= len(firsts), f"its body has {len(trip.outputs)} outputs for {len(firsts)} states")
    number, goes_on = _COUNT.shaped(()), _TRUTH.shaped(())
    stepping = _builder(op)
    fixed = dict(zip(trip.inputs[len(operands) :], variables(op), strict=True))
    for sequence, step in zip(sequences, trip.inputs[len(firsts) :], strict=False):
        whole = Tensor(sequence.element, sequence.dims)
        fixed[whole] = sequence
        stepping.apply("gather", whole, number, out=step)
    stepping.nodes += trip.nodes
    carried = [_counting(stepping, number), _Carried(Tensor.constant(True), goes_on, goes_on)]
    carried += map(_Carried, firsts, trip.inputs, trip.outputs)
    items = trip.outputs[len(firsts) :]
    results = _looped(op, stepping, carried, fixed, length, [*zip(items, body.output[len(firsts) :], strict=True)])
    axes, directions = (_each(given, len(items)) for given in (scan_output_axes, scan_output_directions))
    stacks = zip(results[len(firsts) :], items, axes, directions, strict=True)
    return [*results[: len(firsts)], *(_steps_along(op, *stack) for stack in stacks)]
