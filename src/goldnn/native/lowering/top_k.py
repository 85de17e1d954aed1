"""Lowering top-k: one step ranks each row, a gather takes the values, and a copy the indexes."""

import math

import numpy as np

from goldnn.graph import Node
from goldnn.native.ir import untyped
from goldnn.native.kernels.nests import Outside
from goldnn.native.kernels.top_k import heap_levels, top_k_kernel, words_per_row
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_rearranged, copy_view, in_layout, view_of
from goldnn.native.lowering.indexing import IndexedAxis, gather_along
from goldnn.native.plan import KernelPlan
from goldnn.passes.matching import decline_unless
from goldnn.strided import c_strides

_CYCLES_PER_VECTOR = 4
_CYCLES_PER_LEVEL = 16
"""Of the heap, for one entry that goes in and comes out."""


def top_k(plan: KernelPlan, node: Node) -> None:
    x = node.operands[0]
    values, indexes = node.outputs
    decline_unless(x.dtype.kind != "c" and indexes.dtype.kind in "iu", "it has no kernel for these types")
    decline_unless(values.dtype == x.dtype, "it changes the type")
    axis = node.attributes["axis"] % x.rank
    length = x.shape[axis]
    count = values.shape[axis]
    others = x.shape[:axis] + x.shape[axis + 1 :]
    rows = math.prod(others)

    if math.prod(x.shape[axis + 1 :]) == 1:
        src = in_layout(plan, x, Layout.of(x))
    else:
        src = plan.allocate(Layout.plain((*others, length), Encoding(x.dtype)))
        copy_rearranged(plan, src, x, lambda elements: np.moveaxis(elements, axis, -1))
    ranked = plan.allocate(Layout.plain((*others, words_per_row(x.dtype, count)), Encoding(np.dtype(np.int64))))
    lanes = plan.target.lanes
    levels = heap_levels(count)
    cycles_per_row = _CYCLES_PER_VECTOR * length / lanes + _CYCLES_PER_LEVEL * levels * count
    plan.add(
        top_k_kernel(x.dtype, lanes, bool(node.attributes["last_first"])),
        rows,
        rows * cycles_per_row,
        src=src.buffer,
        dst=ranked.buffer,
        pitch=ranked.layout.pixel_bytes,
        length=length,
        count=count,
        levels=levels,
    )

    *strides, along_row = c_strides(ranked.layout.shape)
    strides.insert(axis, along_row)
    gather_along(plan, x, values, IndexedAxis(axis, ranked, strides, outside=Outside.IMPOSSIBLE))
    found = np.moveaxis(untyped(view_of(ranked)[..., :count]), -1, axis)
    copy_view(plan, plan.allocate(Layout.of(indexes), indexes), found)
