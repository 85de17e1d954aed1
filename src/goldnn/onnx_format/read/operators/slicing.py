"""Slicing and padding."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Tensor, int32
from goldnn.graph.limits import checked_shape
from goldnn.onnx_format.read.operation import Operation, integers
from goldnn.onnx_format.read.operators.operands import constant_like, only_element, size_along
from goldnn.onnx_format.read.operators.windows import explicit_pads
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import distinct_axes
from goldnn.ops.window import Pads
from goldnn.passes.matching import decline_unless

_BEYOND = 2**31 - 1
"""Past the end of every axis."""

_TO_THE_END = (2**31 - 1, 2**63 - 1)
"""onnxruntime takes these ends for the far one, even where the step is negative."""


def _sliced(op: Operation, x: Tensor, slices: dict[int, slice]) -> Tensor:
    """Python's slices, by axis."""
    entries = [slices.get(axis, slice(0, _BEYOND, 1)) for axis in range(x.rank)]
    rows = [[min(max(n, -_BEYOND), _BEYOND) for n in (each.start, each.stop, each.step)] for each in entries]
    return op.apply("strided_slice", x, *map(int32, zip(*rows, strict=True))) if slices else x


@translates("Slice", moves=True)
def slice_(
    op: Operation, x: Tensor, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Tensor:
    columns = [integers(starts), integers(ends), [1] * starts.size if steps is None else integers(steps)]
    chosen = distinct_axes(range(starts.size) if axes is None else integers(axes), x.rank)
    require({*map(len, columns)} == {len(chosen)}, "its starts, ends, axes and steps differ in length")
    slices = {}
    for axis, start, end, step in zip(chosen, *columns, strict=True):
        if step < 0 and start < -1:  # a start before the axis is its first cell, where Python would take nothing
            start = max(start, -size_along(x, axis))
        slices[axis] = slice(start, -_BEYOND if step < 0 and end in _TO_THE_END else end, step)
    return _sliced(op, x, slices)


def _stored_filler(op: Operation, x: Tensor, value: Array | None) -> Tensor | None:
    """None where it is the zero point, with which our moves pad."""
    number = np.zeros(()) if value is None or not value.size else only_element(value, "value")
    if not op.is_group:
        return None if number == x.zero_point and not np.signbit(number) else constant_like(x, number)
    if number == 0:
        return None
    decline_unless(x.has_type_of(op.out), "its value would be rounded twice")
    return op.apply("convert", Tensor.constant(number), like=x)


def _padded_by_gathers(op: Operation, x: Tensor, pads: Pads, mode: str) -> Tensor:
    """The padding may repeat the input any number of times."""
    for axis, (size, pair) in enumerate(zip(x.shape, pads, strict=True)):
        if any(pair):
            require(size, "an empty axis has nothing to pad with")
            checked_shape((size + sum(pair),))
            sources = np.pad(np.arange(size, dtype=np.int32), pair, "wrap" if mode == "wrap" else "reflect")
            x = op.apply("gather", x, Tensor.constant(sources), axis=axis)
    return x


@translates("Pad", moves=True)
def pad(
    op: Operation,
    x: Tensor,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Negative pads crop the input first."""
    require(mode in ("constant", "reflect", "edge", "wrap"), f"there is no mode {mode!r}")
    chosen = distinct_axes(range(x.rank) if axes is None else integers(axes), x.rank)
    asked = dict(zip(chosen, explicit_pads((*integers(pads),), len(chosen)), strict=True))
    pairs = [asked.get(axis, (0, 0)) for axis in range(x.rank)]
    added = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    crops = {
        axis: slice(max(-before, 0), after if after < 0 else _BEYOND, 1)
        for axis, (before, after) in enumerate(pairs)
        if min(before, after) < 0
    }
    if mode == "constant":
        filler = _stored_filler(op, x, value)
        padded = op.apply("pad", x, int32(added), *([filler] if filler else []))
        padded.dims = padded.dims or (None,) * x.rank
        return _sliced(op, padded, crops)
    x = _sliced(op, x, crops)
    are_short = (max(pair) >= size_along(x, axis) for axis, pair in enumerate(added) if any(pair))
    if mode == "wrap" or (mode == "reflect" and any(are_short)):
        return _padded_by_gathers(op, x, added, mode)
    return op.apply("pad", x, int32(added), mode=mode)
