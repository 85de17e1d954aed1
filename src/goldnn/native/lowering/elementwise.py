"""Elementwise nodes: as a table, as a checked affine formula, or as their own definitions run on vectors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Untraceable, Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.affine import affine_formula, fit_affine
from goldnn.native.lowering.copies import same_positions
from goldnn.native.lowering.runs import Runs, add_runs, decline_if_too_many, memory_order
from goldnn.native.plan import Buffer, Placed, Plan, decline_unless
from goldnn.native.rewrites.fusion import is_byte, originals, variables
from goldnn.native.targets import Target
from goldnn.ops import OPERATORS
from goldnn.ops.registry import call

_ROW = 2**14
_CONTRACTIONS = ("conv", "depthwise_conv", "transpose_conv", "dense")


def traced(formula: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Run a definition's formula on a kernel's values."""
    try:
        return formula(*arguments, **keywords)
    except (AttributeError, TypeError, IndexError) as error:
        raise Untraceable(f"its definition needs real arrays: {error}") from error


def _compute(group: Node, values: Mapping[Tensor, Any]) -> Any:
    """The group's result, from arrays or from vectors."""
    known = dict(values)
    for node in originals(group):
        operands = [t and t.holding(known[t] if t in known else t.data.reshape(())) for t in node.inputs]
        known[node.outputs[0]] = call(OPERATORS[node.op].definition, node, operands)
    return known[group.outputs[0]]


def _every_value(tensor: Tensor, encoding: Encoding) -> Array:
    """The tensor's 256 values, in the order of their stored forms."""
    values: Array = encoding.decode(np.arange(256) + (-128 if encoding.dtype == np.int8 else 0), np.dtype(np.int64))
    return np.clip(values, *tensor.limits).astype(tensor.dtype)


def _result_layout(plan: Plan, out: Tensor, operands: Sequence[Tensor]) -> Layout:
    """Blocked like an operand, unless most lanes would be idle; in the dot product's encoding if that may help."""
    for_dot = Encoding.for_dot(out, plan.target)
    for layout in (plan.find(tensor).layout for tensor in operands if tensor.shape == out.shape):
        if not layout.in_order and 4 * layout.channels > layout.block:
            return layout.with_encoding(for_dot)
    feeds_dot = any(node.op in _CONTRACTIONS for node in plan.consumers.get(out, ()))
    return Layout.plain(out.shape, for_dot if feeds_dot else Encoding(out.dtype))


def _place_operand(plan: Plan, tensor: Tensor, result: Layout) -> Placed:
    """A constant is laid out like the result, and repeated along a row of pixels, which makes the runs long."""
    if tensor.value is None:
        return plan.find(tensor)
    shape = np.broadcast_shapes(tensor.shape, result.shape[-2:] if math.prod(result.shape[-2:]) <= _ROW else ())
    encoding = Encoding.for_dot(tensor, plan.target)
    layout = result.with_encoding(encoding)
    if shape != result.shape:
        layout = layout.with_shape(shape) if shape[-1:] == result.shape[-1:] else Layout.plain(shape, encoding)
    return Placed(plan.constant(layout.arrange(np.broadcast_to(tensor.value, shape))), layout)


def _runs(result: Layout, layouts: Sequence[Layout]) -> tuple[Runs, list[bool]]:
    """The runs, and which operands stay on one element through each."""
    single = [layout.size == 1 for layout in layouts]
    if all(a.size == 1 or (a.size == result.size and same_positions(a, result)) for a in layouts):
        return Runs.whole(1 + len(layouts), result.size if result.in_order else result.extent), single
    if all(a.channels == 1 or (a.block, a.channels) == (result.block, result.channels) for a in layouts):
        # Unused lanes are computed too, so that they do not break the runs.
        result, *layouts = (a.widened() if a.channels > 1 else a for a in (result, *layouts))
    decline_if_too_many([result])
    guide = next((a for a in (result, *layouts) if a.shape == result.shape and not a.in_order), result)
    if 4 * guide.channels <= guide.block:
        guide = result
    positions = [memory_order(guide, np.broadcast_to(a.offsets(), result.shape)) for a in (result, *layouts)]
    repeats = [bool(position[0] == position[1]) for position in positions]
    return Runs.along(positions, repeats), repeats[1:]


@lru_cache(256)
def _table_kernel(target: Target, source: Source, result: np.dtype[Any], width: Width) -> Kernel:
    def formula(k: KernelBuilder) -> Callable[[Value], Value]:
        table = k.address("table")
        return lambda x: target.look_up(table, x.astype(np.uint8)).astype(result)

    return runs_kernel("table", formula, [source], result, width)


@lru_cache(256)
def _affine_kernel(target: Target, sources: tuple[Source, ...], result: np.dtype[Any], width: Width) -> Kernel:
    return runs_kernel("affine", lambda k: affine_formula(target, k.address("words"), result), sources, result, width)


def _formula_kernel(
    group: Node, operands: Mapping[Tensor, Encoding], sources: Sequence[Source], result: Encoding, width: Width
) -> Kernel:
    def formula(*stored: Value) -> Value:
        values = {t: encoding.decode(x, t.dtype) for (t, encoding), x in zip(operands.items(), stored, strict=True)}
        value = traced(_compute, group, values)
        decline_unless(isinstance(value, Value), "its result does not depend on its operands")
        decline_unless(
            group.outputs[0].dtype == np.float32 or not value.function.approximates,
            "it needs more than float32 precision",
        )
        encoded: Value = result.encode(value)
        return encoded

    name = "+".join(dict.fromkeys(node.op for node in originals(group)))
    return runs_kernel(name, lambda _: formula, sources, result.dtype, width)


def elementwise(plan: Plan, group: Node) -> None:
    target, out, operands = plan.target, group.outputs[0], variables(group)
    layout = _result_layout(plan, out, operands)
    placed = [_place_operand(plan, tensor, layout) for tensor in operands]
    encodings = {tensor: place.layout.encoding for tensor, place in zip(operands, placed, strict=True)}
    result, in_bytes = layout.encoding, all(map(is_byte, (*operands, out)))
    arguments: dict[str, Buffer] = {}

    if in_bytes and len(operands) == 1:
        ((x, encoding),), every = encodings.items(), np.arange(operands[0].limits[0], operands[0].limits[1] + 1)
        table = _compute(group, {x: every.astype(x.dtype)})
        shift = int(table[0]) - int(every[0])
        if x.shape == out.shape and (table == every + shift).all():  # the same bytes, read with another offset
            relabelled = placed[0].layout.with_encoding(replace(encoding, offset=encoding.offset - shift))
            plan.places[out] = Placed(placed[0].buffer, relabelled)
            return
        entries = np.zeros(256 + 3, np.uint8)
        entries[encoding.encode(every).astype(np.uint8)] = result.encode(table).astype(np.uint8)
        arguments["table"] = plan.constant(entries)
    elif in_bytes and [node.op for node in originals(group)] in (["add"], ["sub"]):
        (a, b), sign = originals(group)[0].operands, -1 if originals(group)[0].op == "sub" else 1
        grid = {a: _every_value(a, encodings[a])[:, None], b: _every_value(b, encodings[b])}
        if affine := fit_affine(
            result.encode(_compute(group, grid)), (a.scale / out.scale, sign * b.scale / out.scale)
        ):
            arguments["words"] = plan.constant(affine.words(result.dtype))

    runs, repeats = _runs(layout, [place.layout for place in placed])
    sources = tuple(Source(encoding.dtype, stays) for encoding, stays in zip(encodings.values(), repeats, strict=True))
    widest, cycles = 4 * target.lanes // layout.itemsize, 8
    if "table" in arguments:
        kernel, cycles = partial(_table_kernel, target, sources[0], result.dtype), 2 if target.looks_up_quickly else 20
    elif "words" in arguments:
        kernel = partial(_affine_kernel, target, sources, result.dtype)
    else:
        kernel, widest = partial(_formula_kernel, group, encodings, sources, result), target.lanes
    add_runs(plan, kernel, widest, runs, [plan.allocate(layout, out), *placed], repeats, cycles, **arguments)
