"""Lowering 3x3 convolutions to Winograd's method, with the proof that it is exact in integers.

The kernel multiplies 16-bit words into 32-bit sums, and all its additions wrap around. So it is exact modulo 2^32 if
both factors fit in their words:

1. A transformed input is a sum of stored bytes, whose coefficients' magnitudes add up to 100 at most. It always fits.
2. A transformed weight is at most 144 times a weight. That always fits for int8, and others are checked one by one.

The output transform then gives gain * sum modulo 2^32, where the gain is 2^k * odd: 4, or 576 = 2^6 * 9. An odd number
has an inverse modulo 2^32, which leaves 2^k * sum, and a shift leaves the sum modulo 2^(32 - k). That is enough:

3. A channel's sums lie between a least and a greatest value, which its weights give. Its *lift* is minus the least.
   If sum + lift is always under 2^(32 - k), it is its own remainder. For F(4x4) that is 2^26, or 2^25 on either side.

The kernel adds gain * lift to the one product that every result takes once, and the epilogue's start takes the lift
off again. So the epilogue gets the same sums as from a direct convolution, whatever its rounding.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.kernels.winograd import WinogradSpec, winograd_kernel
from goldnn.native.kernels.winograd_forms import F2, Form, on_both_axes
from goldnn.native.layout import CACHE_LINE, Encoding
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.lowering.operands import Bordered
from goldnn.native.lowering.tiles import covering
from goldnn.native.lowering.winograd_tiling import WinogradTiling, factor_dot, paying_tilings
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.native.targets import FLOATS
from goldnn.sizes import ceil_div

_SUM_BITS = 32
_BYTE_SPAN = 255
_LOW_HALF = 2**16 - 1
_OUTPUTS_AT_ONCE = 32
"""Transforming makes wide copies, which should be small ones."""


class Winograd(NamedTuple):
    """How a layer is computed."""

    tiling: WinogradTiling
    weights: Array
    """Transformed, as [point][output][input]."""


def choose(plan: KernelPlan, node: Node, layer: WeightedLayer) -> Winograd | None:
    """The quickest form that is safe for a convolution, if any beats the direct method."""
    for tiling in paying_tilings(plan, node):
        form = tiling.form
        if _keeps_sums(form, layer.weights) and (weights := _transformed(form, layer.weights)) is not None:
            return Winograd(tiling, weights)
    return None


def _transformed(form: Form, weights: Array) -> Array | None:
    """None if one would not fit in a word, or is not finite. Floats are divided by the gain."""
    is_float = weights.dtype.kind == "f"
    limits = np.finfo(np.float32) if is_float else np.iinfo(np.int16)
    outputs, _, _, inputs = weights.shape
    transformed = np.empty((form.points, outputs, inputs), limits.dtype)
    for first in range(0, outputs, _OUTPUTS_AT_ONCE):
        part = slice(first, first + _OUTPUTS_AT_ONCE)
        taps = weights[part].transpose(2, 1, 0, 3)  # each is a matrix of outputs by inputs
        columns = taps.astype(np.float64) / form.gain if is_float else taps.astype(np.int32)
        with np.errstate(invalid="ignore"):
            points = np.array([*on_both_axes(form.weight_transform, np.ascontiguousarray(columns))])
        if not limits.min <= points.min() <= points.max() <= limits.max:
            return None
        transformed[:, part] = points
    return transformed


def _keeps_sums(form: Form, weights: Array) -> bool:
    if weights.dtype.kind == "f":
        # Weights of at most 8 significant bits, such as small whole numbers, often have exact sums. F(2x2) keeps those.
        return form is F2 or bool((weights.view(np.uint32) & _LOW_HALF).any())
    greatest_norm = int(np.abs(weights, dtype=np.int32).sum(axis=(1, 2, 3), dtype=np.int64).max())
    return _BYTE_SPAN * greatest_norm < 1 << (_SUM_BITS - form.lost_bits)


def _least_sums(weights: Array, least_input: int) -> Array:
    """For each channel: positive weights meet the least stored byte, and negative ones the greatest."""
    totals, negatives = (each.sum(axis=(1, 2, 3), dtype=np.int64) for each in (weights, np.minimum(weights, 0)))
    least: Array = least_input * totals + _BYTE_SPAN * negatives
    return least


def add_winograd(
    plan: KernelPlan, layer: WeightedLayer, method: Winograd, x: Tensor, src: Bordered, dst: Placed, first_pixel: int
) -> None:
    """`src` holds `x`. The results begin at `first_pixel` of `dst`, which may have a border."""
    layout = src.placed.layout
    tiling = method.tiling
    spec = WinogradSpec(
        target=plan.target,
        form=tiling.form,
        dilation=tiling.geometry.dilation,
        dot=factor_dot(plan.target, layer.dot),
        tiles=tiling.tiles,
        vectors=tiling.vectors,
        stored=layout.encoding.dtype,
        pixel_bytes=layout.pixel_bytes,
        epilogue=layer.epilogue.spec,
    )
    lowering = _WinogradLayer(plan, layer, method, spec)
    units, scratch = lowering.units()
    arguments = {
        **scratch,
        **lowering.input_arguments(src),
        **lowering.product_arguments(),
        **lowering.sum_arguments(x, layout.encoding),
        **lowering.output_arguments(dst, first_pixel),
    }
    multiply_adds = tiling.geometry.pixels * layer.weights.size
    cycles = tiling.cycles * len(units)
    plan.add(winograd_kernel(spec), len(units), cycles, multiply_adds, units=plan.table(*units.T), **arguments)


Arguments = dict[str, int | Buffer]


@dataclass(frozen=True)
class _WinogradLayer:
    """One layer with its method settled, which writes the kernel's arguments."""

    plan: KernelPlan
    layer: WeightedLayer
    method: Winograd
    spec: WinogradSpec

    @property
    def _input_vectors(self) -> int:
        return ceil_div(self.method.tiling.geometry.inputs, self.plan.target.lanes * self.spec.blocks_per_vector)

    @property
    def _panel_blocks(self) -> Array:
        """The block of results at which each panel begins."""
        return covering(ceil_div(self.layer.channels, self.plan.target.lanes), self.spec.vectors)

    def units(self) -> tuple[Array, Arguments]:
        """At most one for each thread, with scratch memory of its own."""
        tiling = self.method.tiling
        # An odd number of vectors from point to point spreads them over all cache sets.
        factor_spacing = (tiling.band_tiles * self._input_vectors | 1) * self.plan.target.vector_bytes
        product_spacing = (tiling.band_tiles * tiling.vectors | 1) * self.plan.target.vector_bytes
        scratch, unit_bytes = self.plan.scratch(tiling.form.points * (factor_spacing + product_spacing))
        panel_edges = np.unique(len(self._panel_blocks) * np.arange(tiling.panel_parts + 1) // tiling.panel_parts)
        ranges = product(pairwise(self._tile_edges()), pairwise(panel_edges))
        units = np.array([(*tiles, *panels, unit * unit_bytes) for unit, (tiles, panels) in enumerate(ranges)])
        return units, {
            "scratch": scratch,
            "factor_spacing": factor_spacing,
            "product_spacing": product_spacing,
            "band_tiles": tiling.band_tiles,
        }

    def _tile_edges(self) -> list[int]:
        """Even ranges of at least one register tile.

        Floats of overlapping tiles round differently, so those must not fall to two threads, which would race.
        """
        geometry = self.method.tiling.geometry
        form = self.spec.form
        _, rows, columns = geometry.tile_grid(form)
        tiles = geometry.tiles(form)
        down, across = geometry.dilation
        span_height, span_width = geometry.spans(form)
        parts = self.method.tiling.tile_parts
        edges = [0]
        for part in range(1, parts):
            edge = tiles * part // parts
            if self.spec.dot == FLOATS and geometry.height % span_height:
                edge -= max(edge % (rows * columns) - (rows - 2 * down) * columns, 0)
            if self.spec.dot == FLOATS and geometry.width % span_width:
                edge -= max(edge % columns - (columns - 2 * across), 0)
            if min(edge - edges[-1], tiles - edge) >= self.spec.tiles:
                edges.append(edge)
        return [*edges, tiles]

    def input_arguments(self, src: Bordered) -> Arguments:
        geometry = self.method.tiling.geometry
        form = self.spec.form
        buffer, layout = src.placed
        _, height, width, _ = layout.shape
        _, tile_rows, tile_columns = geometry.tile_grid(form)
        span_height, span_width = geometry.spans(form)
        block_offsets = layout.channel_offsets()[:: self.plan.target.lanes] * layout.itemsize
        # An odd block out fills its vector twice.
        blocks = block_offsets.take(np.arange(self._input_vectors * self.spec.blocks_per_vector), mode="clip")
        return {
            "src": buffer,
            "src_pitch": width * layout.pixel_bytes,
            "src_image": height * width * layout.pixel_bytes,
            "height": height,
            "width": width,
            "pad_top": src.missing[0][0],
            "pad_left": src.missing[1][0],
            "stored_zero": int(self.layer.input_zero) + layout.encoding.offset,
            "blocks": self.plan.table(blocks),
            "input_vectors": self._input_vectors,
            "tile_rows": tile_rows,
            "tile_columns": tile_columns,
            "last_top": geometry.height - span_height,
            "last_left": geometry.width - span_width,
        }

    def product_arguments(self) -> Arguments:
        """The weights lie as [panel][point][step][output][element of the step]."""
        plan = self.plan
        gemm = self.spec.product
        band_tiles = self.method.tiling.band_tiles
        _, outputs, inputs = self.method.weights.shape
        padding = [(0, 0), (0, -outputs % plan.target.lanes), (0, -inputs % gemm.step_depth)]
        steps = np.pad(self.method.weights, padding).view(f"u{gemm.step_depth * gemm.dot.weights.itemsize}")
        first_outputs = self._panel_blocks * plan.target.lanes
        weights = np.array([steps[:, first : first + gemm.channels].mT for first in first_outputs.tolist()])

        step_count = steps.shape[-1]
        vector, within = np.divmod(np.arange(step_count) * steps.itemsize, plan.target.vector_bytes)
        return {
            "weights": plan.constant(weights),
            "panels": plan.table(np.arange(len(weights)) * weights[0].nbytes, self._panel_blocks),
            "steps": plan.table(vector * band_tiles * plan.target.vector_bytes + within),
            "step_count": step_count,
            "fetch_step": min(ceil_div(gemm.step_bytes, band_tiles // gemm.pixels), CACHE_LINE),
        }

    def sum_arguments(self, x: Tensor, stored: Encoding) -> Arguments:
        """The epilogue's tables, and the lifts of integers or the plain weights of floats."""
        plan = self.plan
        lanes = plan.target.lanes
        weights = np.pad(self.layer.weights, [(0, -self.layer.channels % lanes), (0, 0), (0, 0), (0, 0)])
        if self.spec.dot == FLOATS:
            taps = weights.reshape(len(weights) // lanes, lanes, -1).mT
            return {"tables": self.layer.epilogue.tables(plan, lanes), "taps": plan.constant(taps)}
        least_input = int(np.iinfo(x.dtype).min)
        lifts = -_least_sums(weights, least_input + stored.offset)
        # Lifted sums are counted from the least, whatever offset the inputs are stored with.
        least_centered = _least_sums(self.layer.weights, least_input - x.zero_point)
        return {
            "tables": self.layer.epilogue.tables(plan, lanes, least_centered),
            "lifts": plan.constant((lifts * self.spec.form.gain).astype(np.int32)),
        }

    def output_arguments(self, dst: Placed, first_pixel: int) -> Arguments:
        _, height, width, _ = dst.layout.shape
        pixel_bytes = dst.layout.pixel_bytes
        return {
            "dst": dst.buffer,
            "dst_start": first_pixel * pixel_bytes,
            "dst_pitch": width * pixel_bytes,
            "dst_image": height * width * pixel_bytes,
            "dst_plane": dst.layout.plane_bytes,
            "limits": self.plan.constant(self.layer.epilogue.limits),
        }
