"""Weight packing: putting weights in the order in which the gemm kernel reads them.

The kernel reads weights strictly forwards, one *row* for each step. A step multiplies a *cluster* of input elements
that are neighbours in memory, and its row has their weights for every output of a *panel*, the channels of one tile.
For a panel of three outputs a, b, c, eight input elements and clusters of four:

    step 0, at offset 0    a0 a1 a2 a3 | b0 b1 b2 b3 | c0 c1 c2 c3
    step 1, at offset 4    a4 a5 a6 a7 | b4 b5 b6 b7 | c4 c5 c6 c7

A panel's steps come in *sections*: the rows of a window, or the matrices of a batch. Each row of results uses a range
of sections. So the whole order is [panel][section][step][output][element of the cluster].
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.kernels.gemm import ABSENT, GemmSpec, is_absent
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import Rearrangement, copy_view, view_rearranged
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.targets import FLOATS

_NO_ELEMENT = -1
"""An empty place in a cluster. As an index it picks the last element, so a filler is appended there."""
_CHUNK_WEIGHTS = 2**20


class PackedWeights(NamedTuple):
    rows: Buffer
    """One row for each step."""
    offsets: Array
    """Each step's offset from the input pixel, in elements."""
    counts: Array
    """The number of steps, as [panel][section]."""
    has_absent: bool = False
    """Whether any weight is ABSENT."""

    @property
    def sections(self) -> int:
        return int(self.counts.shape[1])

    def distinct_offsets(self) -> tuple[Array, Array]:
        """The offsets, listed once if all panels have the same, and how much earlier each panel's then lie."""
        panels = len(self.counts)
        first = self.offsets[: self.counts[0].sum()]
        if (self.counts == self.counts[0]).all() and (self.offsets.reshape(panels, -1) == first).all():
            return first, np.arange(panels) * len(first)
        return self.offsets, np.zeros(panels, np.int64)


class Clusters(NamedTuple):
    starts: Array
    """The offset of each one's first element."""
    members: Array
    """[cluster][place]: the index of the element there."""

    @property
    def are_full(self) -> Array:
        full: Array = (self.members != _NO_ELEMENT).all(axis=1)
        return full


def find_clusters(offsets: Array, depth: int) -> Clusters:
    """Shares the elements at these offsets among clusters of up to `depth` neighbours.

    With a depth of 4, the offsets 0 1 2 3 4 5 16 17 make (0 1 2 3), (4 5 - -) and (16 17 - -).
    """
    order = np.argsort(offsets, kind="stable")
    ordered = offsets[order]
    rank = np.arange(len(order))
    follows_gap = np.diff(ordered, prepend=ordered[0]) != 1
    run_start = np.maximum.accumulate(rank * follows_gap)
    place = (rank - run_start) % depth
    is_first = place == 0
    cluster = np.cumsum(is_first) - 1
    members = np.full((np.count_nonzero(is_first), depth), _NO_ELEMENT)
    members[cluster, place] = order
    return Clusters(ordered[is_first], members)


class _WeightMatrix(NamedTuple):
    """The weights of some panels that all read the same input elements."""

    weights: Array
    """[outputs, sections, elements]"""
    offsets: Array
    """Of each element."""
    panel_starts: Array


def pack(
    plan: KernelPlan,
    layer: WeightedLayer,
    spec: GemmSpec,
    weights: Array,
    offsets: Array,
    section_offsets: Array,
    panel_starts: Array,
) -> PackedWeights:
    """Weights are [outputs, sections, taps, inputs per group], for panels whose first outputs are `panel_starts`.

    An input element lies at offsets[tap, channel] + section_offsets[section].
    """
    matrices = _matrices(weights, offsets, panel_starts, spec.channels)
    parts = [_pack_matrix(layer, spec, matrix, section_offsets) for matrix in matrices]
    rows, step_offsets, counts = map(np.concatenate, zip(*parts, strict=True))
    has_absent = layer.dot == FLOATS and bool(is_absent(np.ascontiguousarray(rows)).any())
    return PackedWeights(plan.constant(rows), step_offsets, counts, has_absent)


def pack_blocks(
    plan: KernelPlan, spec: GemmSpec, weights: Array, size: int, scales: Array, offsets: Array, panel_starts: Array
) -> PackedWeights:
    """Weights are [outputs, inputs], with [outputs, blocks] scales for blocks of `size`. Inputs lie at `offsets`.

    The order is [panel][block][its rows, and then its scales]. Zeros fill a short block's steps.
    """
    assert spec.blocks is not None
    blocks = scales.shape[1]
    panels = _few_panels_at_a_time(weights, panel_starts, spec.channels)
    stream = np.concatenate([_block_panels(spec, weights[part], size, scales[part], starts) for part, starts in panels])

    first_inputs = np.add.outer(np.arange(blocks) * size, np.arange(spec.blocks.steps) * spec.step_depth)
    step_offsets = offsets.take(first_inputs.reshape(-1), mode="clip")
    counts = np.full((len(panel_starts), 1), len(step_offsets))
    return PackedWeights(plan.constant(stream), np.tile(step_offsets, len(panel_starts)), counts)


def _block_panels(spec: GemmSpec, weights: Array, size: int, scales: Array, panel_starts: Array) -> Array:
    """[panel][block][byte]"""
    assert spec.blocks is not None
    outputs, blocks = scales.shape
    missing_outputs = max(panel_starts[-1] + spec.channels - outputs, 0)
    whole = np.pad(weights, [(0, missing_outputs), (0, blocks * size - weights.shape[1])]).reshape(-1, blocks, size)
    whole = np.pad(whole, [(0, 0), (0, 0), (0, spec.blocks.steps * spec.step_depth - size)])
    rows = _narrowed(_as_rows(whole.astype(spec.dot.weights, copy=False), spec, panel_starts), spec)
    panel_outputs = np.minimum(panel_starts[:, None] + np.arange(spec.channels), outputs - 1)
    parts = [np.ascontiguousarray(part).view(np.uint8) for part in (rows, scales[panel_outputs].mT)]
    return np.concatenate([part.reshape(len(panel_starts), blocks, -1) for part in parts], axis=2)


def _narrowed(rows: Array, spec: GemmSpec) -> Array:
    """Rows of clusters, along the last axis, as the kernel's fields if it has any."""
    if not spec.fields:
        return rows
    weights = np.ascontiguousarray(rows).view(spec.dot.weights)
    return spec.fields.pack(weights.reshape(*rows.shape[:-1], spec.vectors, -1))


def _few_panels_at_a_time(weights: Array, panel_starts: Array, panel_width: int) -> Iterator[tuple[slice, Array]]:
    """Their outputs, and where each begins among those. Packing makes several copies, which should be small ones."""
    count = max(_CHUNK_WEIGHTS // (panel_width * weights[0].size), 1)
    for first in range(0, len(panel_starts), count):
        starts = panel_starts[first : first + count]
        yield slice(starts[0], starts[-1] + panel_width), starts - starts[0]


def _matrices(weights: Array, offsets: Array, panel_starts: Array, panel_width: int) -> Iterator[_WeightMatrix]:
    """With groups, there is one for each panel, over just the input channels that it reads."""
    outputs, sections, taps, group_inputs = weights.shape
    inputs = offsets.shape[1]
    if group_inputs == inputs:
        for covered, starts in _few_panels_at_a_time(weights, panel_starts, panel_width):
            yield _WeightMatrix(weights[covered].reshape(-1, sections, offsets.size), offsets.reshape(-1), starts)
        return
    group_outputs = outputs * group_inputs // inputs
    for start in panel_starts.tolist():
        panel = weights[start : start + panel_width]
        output = np.arange(len(panel))
        group = (start + output) // group_outputs
        first_group = group[0]
        stop_group = group[-1] + 1
        block_diagonal = np.full(
            (len(panel), sections, taps, stop_group - first_group, group_inputs), ABSENT, panel.dtype
        )
        block_diagonal[output, :, :, group - first_group] = panel
        read = offsets[:, first_group * group_inputs : stop_group * group_inputs]
        yield _WeightMatrix(block_diagonal.reshape(len(panel), sections, -1), read.reshape(-1), np.zeros(1, np.int64))


def _pack_matrix(
    layer: WeightedLayer, spec: GemmSpec, matrix: _WeightMatrix, section_offsets: Array
) -> tuple[Array, Array, Array]:
    """The rows, offsets and counts of `PackedWeights`."""
    clusters = find_clusters(matrix.offsets, spec.step_depth)
    weights = _in_cluster_order(matrix.weights, clusters)
    missing_outputs = matrix.panel_starts[-1] + spec.channels - len(weights)
    if missing_outputs > 0:
        weights = np.pad(weights, [(0, missing_outputs), (0, 0), (0, 0)])

    # Each term of the weights takes its own steps, over the same inputs.
    terms = [_as_rows(term, spec, matrix.panel_starts) for term in layer.terms(weights)]
    rows = np.concatenate(terms, axis=2)
    offsets = np.add.outer(section_offsets, np.tile(clusters.starts, len(terms)))

    is_needed = _needed_steps(layer, rows)
    needed_rows = rows.reshape(-1, spec.channels) if is_needed.all() else rows[is_needed]
    needed_offsets = np.broadcast_to(offsets, is_needed.shape)[is_needed]
    return _narrowed(needed_rows, spec), needed_offsets, is_needed.sum(axis=2)


def _in_cluster_order(weights: Array, clusters: Clusters) -> Array:
    """The same [outputs, sections, elements], cluster by cluster, with zeros in the empty places."""
    order = clusters.members.reshape(-1)
    if np.array_equal(order, np.arange(weights.shape[2])):
        return weights
    return _with_filler(weights, 0).take(order, axis=2)


def _with_filler(array: Array, filler: int) -> Array:
    return np.pad(array, [(0, 0), (0, 0), (0, 1)], constant_values=filler)


def _as_rows(weights: Array, spec: GemmSpec, panel_starts: Array) -> Array:
    """[panel][section][step][output], where each entry is a whole cluster of weights as one unsigned number."""
    cluster = np.dtype(f"u{spec.step_depth * spec.dot.weights.itemsize}")
    outputs = panel_starts[:, None] + np.arange(spec.channels)
    panels: Array = np.ascontiguousarray(weights).view(cluster)[outputs]
    return panels.transpose(0, 2, 3, 1)


def _needed_steps(layer: WeightedLayer, rows: Array) -> Array:
    """[panel][section][step]: false for the rows of zeros that can be left out."""
    if layer.dot == FLOATS:  # 0 * inf is not 0
        return np.ones(rows.shape[:3], bool)
    is_needed: Array = rows.max(axis=3) > 0
    is_needed[..., 0] |= ~is_needed.any(axis=2)  # the kernel takes at least one step
    return is_needed


class LateWeights(NamedTuple):
    """Weights that arrive at run time."""

    tensor: Tensor
    by_outputs: Rearrangement
    """From the tensor to [sections, outputs, elements]."""
    sections: int
    encoding: Encoding


def pack_on_every_run(
    plan: KernelPlan, spec: GemmSpec, weights: LateWeights, inputs: Layout, panel_starts: Array
) -> PackedWeights:
    """Adds the copies that pack weights for inputs in this layout."""
    steps = find_clusters(inputs.channel_offsets(), spec.step_depth).starts
    neighbours = inputs.channels if inputs.in_order else inputs.block
    zero_point = -weights.encoding.offset

    def rounded_up(array: Any, axis: int, unit: int) -> Any:
        pads = [(0, -size % unit * (each == axis)) for each, size in enumerate(array.shape)]
        return np.pad(array, pads, constant_values=zero_point)

    def packed(stored: Any) -> Any:
        matrices = weights.by_outputs(stored)
        sections, outputs, _ = matrices.shape
        blocks = rounded_up(matrices, 2, neighbours).reshape(sections, outputs, -1, neighbours)
        clusters = rounded_up(blocks, 3, spec.step_depth).reshape(sections, outputs, -1, spec.step_depth)
        # The last panel may overlap the one before it, and reach past the last output.
        whole = rounded_up(clusters[:, :, : len(steps)], 1, spec.channels)
        last = int(panel_starts[-1])
        panels = [whole[:, : (len(panel_starts) - 1) * spec.channels], whole[:, last : last + spec.channels]]
        by_panel = np.concatenate(panels, 1).reshape(sections, -1, spec.channels, len(steps), spec.step_depth)
        return by_panel.transpose((1, 0, 3, 2, 4))

    view = view_rearranged(plan, weights.tensor, packed)
    rows = plan.allocate(Layout.plain((view.size,), weights.encoding))
    copy_view(plan, rows, view)
    counts = np.full((len(panel_starts), weights.sections), len(steps))
    return PackedWeights(rows.buffer, np.tile(steps, counts.size), counts)
