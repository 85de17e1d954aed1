"""Hypotheses about a window that slides over an image: its padding, and the order of its taps."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Literal

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.verdict.symptoms.estimation import whole_offsets
from goldnn.diagnose.verdict.symptoms.hypothesis import Change, Hypothesis, Site, bits_of
from goldnn.graph import Tensor
from goldnn.ops import call, contraction_of, window_of
from goldnn.ops.layers.pooling import pool_window
from goldnn.ops.window import Window
from goldnn.sizes import ceil_div

_COPYING_MODES: dict[Literal["edge", "reflect", "wrap"], str] = {
    "edge": "repeats the edge",
    "reflect": "mirrors the image",
    "wrap": "holds the opposite edge",
}


def _window(site: Site) -> Window | None:
    node = site.node
    if contraction := contraction_of(node):
        return window_of(node) if contraction.window else None
    if {"size", "stride", "padding"} <= node.attributes.keys():
        window: Window = call(pool_window, node, node.inputs[:1])
        return window
    return None


def padding_side(site: Site) -> Iterator[Hypothesis]:
    window = _window(site)
    if window is None:
        return
    swapped = tuple((after, before) for before, after in window.pads)
    layouts = {swapped: "on the other side"}
    layouts.setdefault(tuple((sum(pads), 0) for pads in window.pads), "all before the image")
    layouts.setdefault(tuple((0, sum(pads)) for pads in window.pads), "all after the image")
    for mixed in product(*zip(window.pads, swapped, strict=True)):
        layouts.setdefault(mixed, "on the other side of one axis")
    for rank, (pads, words) in enumerate(layouts.items()):
        if pads != window.pads:
            description = f"the padding is {words}: {[*map(list, pads)]} in place of {[*map(list, window.pads)]}"
            yield Hypothesis("padding", description, Change(site.with_attributes(padding=pads)), bits=rank)


def padding_value(site: Site) -> Iterator[Hypothesis]:
    window = _window(site)
    if window is None or window.padded_size == window.size or (site.can_screen and _is_wrong_inside(site, window)):
        return
    x = site.node.operands[0]
    if x.has_several_scales:
        return
    widths = [(0, 0), *window.pads, (0, 0)]

    def reading(padded: Array) -> Change:
        node = site.with_operand(0, x.holding(padded))
        return Change(replace(node, attributes={**node.attributes, "padding": "valid"}))

    def with_offset(offset: float) -> Change:
        return reading(np.pad(_widened(x, offset), widths, constant_values=x.zero_point + round(offset)))

    offsets = [-x.zero_point]
    if x.is_quantized:
        offsets += whole_offsets(site, with_offset, 1, -1)
    if not contraction_of(site.node):
        offsets.append(0)  # a pool should leave its padding out
    for offset in dict.fromkeys(offsets):
        if offset or not contraction_of(site.node):
            description = f"the padding holds {x.zero_point + offset}"
            description += f" in place of the zero point {x.zero_point}" if offset else ", and is counted"
            yield Hypothesis("padding", description, with_offset(offset), bits_of(offset) * (offset != -x.zero_point))
    for mode, words in _COPYING_MODES.items():
        yield Hypothesis("padding", f"the padding {words}", reading(np.pad(x.data, widths, mode)), bits=3)


def _widened(x: Tensor, offset: float) -> Array:
    """The values, in a type that holds the padding too."""
    if x.data.dtype.kind == "f" or x.limits[0] <= x.zero_point + offset <= x.limits[1]:
        return x.data
    return x.data.astype(np.int32)


def _is_wrong_inside(site: Site, window: Window) -> bool:
    """Whether a value is wrong whose window has no padding in it."""
    inside = []
    for (before, after), stride, count in zip(window.pads, window.stride, window.output, strict=True):
        inside.append(slice(ceil_div(before, stride), max(count - ceil_div(after, stride), 0)))
    return bool(site.evidence.wrong[:, *inside].any())


def flipped_kernel(site: Site) -> Iterator[Hypothesis]:
    contraction = contraction_of(site.node)
    if contraction is None or not contraction.is_spatial:
        return
    weights = site.node.operands[1]
    axes = tuple(axis for axis in range(1, weights.rank - 1) if weights.shape[axis] > 1)
    kernels = {"a flipped kernel": np.flip(weights.data, axes)} if axes else {}
    if len(axes) > 1:
        kernels.update({f"a kernel flipped along axis {axis}": np.flip(weights.data, axis) for axis in axes})
        if weights.shape[axes[0]] == weights.shape[axes[1]]:
            kernels["a kernel with rows and columns swapped"] = weights.data.swapaxes(*axes[:2])
    for description, kernel in kernels.items():
        yield Hypothesis("flipped kernel", description, Change(site.with_operand(1, weights.holding(kernel))), bits=1)
