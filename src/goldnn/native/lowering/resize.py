"""Lowering resize: a copy for nearest neighbours, and the definition's blend of four pixels for bilinear.

Two tables, `rows` and `columns`, give each result the offsets of its two neighbours and the weight of the second.

Channels that would leave many lanes idle, as in a mask, take two steps. The first *spreads* each row of the input: it
lists the left neighbours of a whole row of results, and then the right ones. The second blends whole vectors of those.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Pointer, Value, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.nests import Outside
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout, plain_for_readers, view_rearranged
from goldnn.native.lowering.indexing import IndexedAxis, add_gather
from goldnn.native.lowering.movement import place
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.native.rewrites import originals
from goldnn.ops.layers.resize import Neighbours, blend, nearest_sources, weight_bits
from goldnn.passes.matching import decline_unless
from goldnn.sizes import floor_power_of_two, round_up
from goldnn.strided import View, c_strides

_CYCLES_PER_BLEND = 8
"""For one vector of results."""
_MIN_GROWTH_TO_WIDEN = 3
"""Enlarging reads each input many times, so from this ratio of sizes it is worth widening them beforehand."""
_MAX_LANE_USE_TO_SPREAD = 0.7
_MIN_GROWTH_TO_SPREAD = 1.5
"""Of the height, so that rows of results share their spread rows."""
_CYCLES_PER_SPREAD = 2
"""For one pixel."""
_CHANNEL_BITS = 16
"""In a key of the fused arg max."""

Blender = Callable[[int | Value], Any]
"""Gives one pixel's results for the block of channels at this number."""
PixelWriter = Callable[[KernelBuilder, Blender, Pointer], None]
"""Emits the code that stores one result pixel at an address."""


class _Bilinear:
    """A bilinear resize, and the form in which its kernel reads the input."""

    def __init__(self, plan: KernelPlan, node: Node) -> None:
        assert node.rule is not None
        self.node = node
        self.rule: Rule = node.rule
        self.x: Tensor = node.operands[0]
        self.out: Tensor = node.outputs[0]
        self.weight_bits = weight_bits(self.x, self.out, self.rule)
        self.is_fixed_point = self.weight_bits > 0
        self.weight_type = np.dtype(np.int32 if self.is_fixed_point else np.float32)
        self.is_widened = self._is_worth_widening()
        encoding = Encoding(self.weight_type) if self.is_widened else Encoding.for_dot(self.x, plan.target)
        self.src = Layout.blocked(self.x.shape, encoding, plan.target.lanes)

    @property
    def is_worth_spreading(self) -> bool:
        _, height, width, channels = self.out.shape
        lanes = self.src.block
        leaves_lanes_idle = channels <= _MAX_LANE_USE_TO_SPREAD * round_up(channels, lanes)
        return leaves_lanes_idle and width * channels >= lanes and height >= _MIN_GROWTH_TO_SPREAD * self.x.shape[1]

    def _is_worth_widening(self) -> bool:
        blends_stored_values = self.is_fixed_point or (self.rule.is_raw and self.x.dtype == self.out.dtype)
        enlarges = self.out.size >= _MIN_GROWTH_TO_WIDEN * self.x.size
        return self.x.dtype.itemsize == 1 and enlarges and blends_stored_values

    def _neighbours(self, axis: int) -> Neighbours:
        attributes = self.node.attributes
        modes = (attributes["align_corners"], attributes["half_pixel_centers"], self.weight_bits)
        return Neighbours.of(self.x.shape[axis], self.out.shape[axis], *modes)

    def _weight_words(self, neighbours: Neighbours) -> Array:
        return neighbours.weight.astype(self.weight_type).view(np.int32)

    def row_table(self, plan: KernelPlan, pitch: int) -> Buffer:
        batch, height, _, _ = self.x.shape
        down = self._neighbours(axis=1)
        image_tops = np.arange(batch)[:, None] * height
        first = (image_tops + down.first) * pitch
        second = (image_tops + down.second) * pitch
        return plan.table(first, second, self._weight_words(down))

    def column_table(self, plan: KernelPlan, pixel_bytes: int) -> Buffer:
        across = self._neighbours(axis=2)
        first = across.first * pixel_bytes
        second = across.second * pixel_bytes
        return plan.table(first, second, self._weight_words(across))

    def element_weights(self, plan: KernelPlan) -> Buffer:
        """For each element of a row of results, the weight of its right neighbour."""
        return plan.constant(self._weight_words(self._neighbours(axis=2)).repeat(self.out.shape[3]))

    def _load_neighbours(self, table: Pointer, index: Value) -> tuple[Sequence[Value], Value]:
        *offsets, word = table.row(index, 3)
        return offsets, word.astype(np.int32).view(self.weight_type).splat(self.src.block)

    def _blend(self, corners: Sequence[Pointer], *weights: Value) -> Any:
        """The weights are those of the lower and of the right neighbours."""
        encoding = self.src.encoding
        values = [corner.load(encoding.dtype, self.src.block) for corner in corners]
        if not self.is_widened:
            values = [encoding.decode(value, self.x.dtype) for value in values]
        is_long = self.is_fixed_point and self.x.dtype.itemsize > 1
        down, across = (untyped(weight.astype(np.int64) if is_long else weight) for weight in weights)
        return blend(untyped(values), down, across, self.x, self.out, self.rule)

    def kernel(self, pixel_bytes: int, write: PixelWriter) -> Kernel:
        """A unit is a row of results."""
        width = self.out.shape[2]
        k = KernelBuilder()
        with k.loop(k.first, k.stop) as row:
            row_offsets, row_weight = self._load_neighbours(k.address("rows"), row.index)
            image = k.address("src")
            results = k.address("dst") + row.index * (width * pixel_bytes)
            with k.loop(0, width) as column:
                column_offsets, column_weight = self._load_neighbours(k.address("columns"), column.index)

                def blender(block: int | Value) -> Any:
                    plane = image + block * self.src.plane_bytes
                    corners = [plane + top + left for left, top in product(column_offsets, row_offsets)]
                    return self._blend(corners, row_weight, column_weight)

                write(k, blender, results + column.index * pixel_bytes)
        return k.finish(f"bilinear_{self.x.dtype}")

    def spread_kernel(self, stored: Encoding, list_bytes: int) -> Kernel:
        """A unit is a row of the input. Each store reaches into the next pixels, whose own stores come later."""
        _, _, width, channels = self.out.shape
        encoding = self.src.encoding
        k = KernelBuilder()
        columns = k.address("columns")
        with k.loop(k.first, k.stop) as row:
            pixels = k.address("src") + row.index * (self.x.shape[2] * channels * stored.dtype.itemsize)
            lists = k.address("dst") + row.index * (2 * list_bytes)
            with k.loop(0, width) as column:
                place = lists + column.index * (channels * encoding.dtype.itemsize)
                for side, offset in enumerate(columns.row(column.index, 3)[:2]):
                    pixel = (pixels + offset).load(stored.dtype, _spread_lanes(channels))
                    (place + side * list_bytes).store(encoding.encode(stored.decode(pixel, self.x.dtype)))
        return k.finish("spread")

    def spread_blend_kernel(self, result: Encoding, list_bytes: int) -> Kernel:
        """A unit is a row of results, in C order. Its last vector overlaps the one before."""
        lanes = self.src.block
        length = self.out.shape[2] * self.out.shape[3]
        k = KernelBuilder()
        weights = k.address("weights")
        with k.loop(k.first, k.stop) as row:
            row_offsets, down = self._load_neighbours(k.address("rows"), row.index)
            lists = [k.address("src") + top + side for side, top in product((0, list_bytes), row_offsets)]
            results = k.address("dst") + row.index * (length * result.dtype.itemsize)
            with k.loop(0, length, lanes) as vector:
                first = np.minimum(untyped(vector.index), length - lanes)
                across = (weights + first * self.weight_type.itemsize).load(self.weight_type, lanes)
                blended = self._blend([each + first * self.src.itemsize for each in lists], down, across)
                (results + first * result.dtype.itemsize).store(result.encode(blended))
        return k.finish(f"bilinear_rows_{self.x.dtype}")


def _spread_lanes(channels: int) -> int:
    """A power of two, which takes few loads and stores."""
    return floor_power_of_two(2 * channels - 1)


def _add_spread_bilinear(plan: KernelPlan, bilinear: _Bilinear) -> None:
    x = bilinear.x
    out = bilinear.out
    batch, height, width, channels = out.shape
    src = in_layout(plan, x, Layout.plain(x.shape, plan.find(x).layout.encoding))
    input_rows = batch * x.shape[1]
    list_length = width * channels + _spread_lanes(channels)
    list_bytes = list_length * bilinear.src.itemsize
    spread = plan.allocate(Layout.plain((input_rows, 2, list_length), bilinear.src.encoding))
    plan.add(
        bilinear.spread_kernel(src.layout.encoding, list_bytes),
        input_rows,
        _CYCLES_PER_SPREAD * input_rows * width,
        src=src.buffer,
        dst=spread.buffer,
        columns=bilinear.column_table(plan, src.layout.pixel_bytes),
    )
    dst = plan.allocate(plain_for_readers(plan, out), out)
    plan.add(
        bilinear.spread_blend_kernel(dst.layout.encoding, list_bytes),
        batch * height,
        _CYCLES_PER_BLEND * out.size / plan.target.lanes,
        src=spread.buffer,
        dst=dst.buffer,
        rows=bilinear.row_table(plan, 2 * list_bytes),
        weights=bilinear.element_weights(plan),
    )


def _add_bilinear(plan: KernelPlan, bilinear: _Bilinear, dst: Placed, pixel_bytes: int, write: PixelWriter) -> None:
    src = in_layout(plan, bilinear.x, bilinear.src)
    batch, height, width, _ = bilinear.out.shape
    rows = batch * height
    plan.add(
        bilinear.kernel(pixel_bytes, write),
        rows,
        _CYCLES_PER_BLEND * rows * width * src.layout.blocks,
        src=src.buffer,
        dst=dst.buffer,
        rows=bilinear.row_table(plan, bilinear.x.shape[2] * src.layout.pixel_bytes),
        columns=bilinear.column_table(plan, src.layout.pixel_bytes),
    )


def _nearest(plan: KernelPlan, node: Node) -> None:
    """A broadcast where every cell repeats equally often, or else a gather along both axes."""
    x = node.operands[0]
    out = node.outputs[0]
    batch, height, width, channels = x.shape
    modes = (node.attributes["align_corners"], node.attributes["half_pixel_centers"])
    rows = nearest_sources(height, out.shape[1], *modes)
    columns = nearest_sources(width, out.shape[2], *modes)

    def repeats(cells: Array, size: int) -> bool:
        return np.array_equal(cells, np.arange(size).repeat(len(cells) // size))

    def enlarged(image: View) -> View:
        spaced = image.reshape(batch, height, 1, width, 1, channels)
        repeated = spaced.broadcast_to((batch, height, len(rows) // height, width, len(columns) // width, channels))
        return repeated.reshape(out.shape)

    if repeats(rows, height) and repeats(columns, width):
        place(plan, out, view_rearranged(plan, x, enlarged))
        return
    axes = [
        IndexedAxis(1, plan.find(Tensor.constant(rows)), (0, 1, 0, 0), outside=Outside.IMPOSSIBLE),
        IndexedAxis(2, plan.find(Tensor.constant(columns)), (0, 0, 1, 0), outside=Outside.IMPOSSIBLE),
    ]
    add_gather(plan, x, out, (c_strides(x.shape)[0], 0, 0, 1), axes)


def resize(plan: KernelPlan, node: Node) -> None:
    x = node.operands[0]
    out = node.outputs[0]
    method = node.attributes["method"]
    if method == "nearest" and x.dtype == out.dtype and x.quantization == out.quantization:
        _nearest(plan, node)
        return
    decline_unless(method == "bilinear", f"there is no kernel for the method {method} with these types")
    bilinear = _Bilinear(plan, node)
    if bilinear.is_worth_spreading:
        _add_spread_bilinear(plan, bilinear)
        return
    layout = Layout.blocked(out.shape, Encoding.for_dot(out, plan.target), plan.target.lanes)

    def write(k: KernelBuilder, blender: Blender, pixel: Pointer) -> None:
        with k.loop(0, layout.blocks) as block:
            address = pixel + block.index * layout.plane_bytes
            address.store(layout.encoding.encode(blender(block.index)))

    _add_bilinear(plan, bilinear, plan.allocate(layout, out), layout.pixel_bytes, write)


def resized_arg_max(plan: KernelPlan, group: Node) -> None:
    """Each score gets a key, (score << 16) - channel, so that the largest key is the first of the best scores."""
    resize_node = originals(group)[0]
    out = group.outputs[0]
    lanes = plan.target.lanes
    channels = resize_node.outputs[0].shape[3]
    decline_unless(channels < 2**_CHANNEL_BITS, "it has too many channels")
    last_block = (channels - 1) // lanes
    lanes_in_last_block = channels - last_block * lanes

    def write(k: KernelBuilder, blender: Blender, pixel: Pointer) -> None:
        lane: Any = k.constant(range(lanes), np.int32)

        def keys(block: Any) -> Any:
            scores = blender(block).astype(np.int32) << _CHANNEL_BITS
            if isinstance(block, Value):
                block = block.astype(np.int32)
            return scores - (lane + block * lanes)

        best = keys(last_block)
        best = np.where(lane < lanes_in_last_block, best, np.iinfo(np.int32).min)
        if last_block:
            with k.loop(0, last_block, carried=[untyped(best)]) as block:
                block.carried = [np.maximum(block.carried[0], keys(block.index))]
            (best,) = block.carried
        channel = -best.fold(np.maximum) & (2**_CHANNEL_BITS - 1)
        pixel.store(channel.astype(out.dtype))

    _add_bilinear(plan, _Bilinear(plan, resize_node), plan.allocate(Layout.of(out), out), out.dtype.itemsize, write)
