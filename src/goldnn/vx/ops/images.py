"""Resampling images, and moving blocks of their cells."""

from enum import Enum
from typing import Any, overload

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.arguments import Ints2, Ints4
from goldnn.vx.lowering import Lowering, ints
from goldnn.vx.operation import Operation
from goldnn.vx.ops.windows import pairs, spatial
from goldnn.vx.types import WHCN, DataLayout, ResizeType

_METHODS = {ResizeType.NEAREST_NEIGHBOR: "nearest", ResizeType.BILINEAR: "bilinear", ResizeType.AREA: "area"}


class _Resize(Operation):
    type: ResizeType
    factor: float
    align_corners: bool
    half_pixel_centers: bool

    def resized(self, g: Lowering, image: Tensor, factors: list[float], size: list[int]) -> Tensor:
        return g.apply(
            "resize",
            g.movable(image),
            Tensor.constant(np.array(factors, np.float32)) if self.factor else ints(size),
            like=g.out,
            method=_METHODS[self.type],
            align_corners=self.align_corners,
            half_pixel_centers=self.half_pixel_centers,
        )


class Resize(_Resize):
    """A `factor` other than 0 takes the place of the target size."""

    target_height: int
    target_width: int
    layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        size = [self.target_height, self.target_width]
        return g.restored(self.resized(g, g.channels_last(x, self.layout), [self.factor] * 2, size), x, self.layout)


class Resize1d(_Resize):
    """Resizes dimension 0. A `factor` other than 0 takes the place of the target size."""

    target_size: int
    layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        require(x.rank, "a scalar cannot be resized")
        rows = g.reshape(x, (x.size // x.shape[-1], 1, x.shape[-1], 1))
        result = self.resized(g, rows, [1, self.factor], [1, self.target_size])
        return g.reshape(result, (*x.shape[:-1], result.shape[2]))


class SpatialTransformer(Operation):
    """Samples the input under an affine map, whose first row gives the input's row and the second its column.

    The second input holds, for each batch entry, the thetas that the `has_theta` arguments do not fix.
    """

    output_h: int
    output_w: int
    has_theta_1_1: bool
    has_theta_1_2: bool
    has_theta_1_3: bool
    has_theta_2_1: bool
    has_theta_2_2: bool
    has_theta_2_3: bool
    theta_1_1: float
    theta_1_2: float
    theta_1_3: float
    theta_2_1: float
    theta_2_2: float
    theta_2_3: float
    align_corners: bool = False

    def lower(self, g: Lowering, x: Tensor, thetas: Tensor | None = None) -> Tensor:
        image = g.channels_last(x, WHCN)
        names = [f"theta_{row}_{column}" for row in (1, 2) for column in (1, 2, 3)]
        fixed = tuple(getattr(self, name) if getattr(self, f"has_{name}") else None for name in names)
        size = (self.output_h or image.shape[1], self.output_w or image.shape[2])
        result = g.apply("warp", image, thetas, like=g.out, fixed=fixed, size=size, align_corners=self.align_corners)
        return g.restored(result, x, WHCN)


class Space2Batch(Operation):
    block_size: Ints2
    pad: Ints4
    layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        operands = g.channels_last(x, self.layout), ints(spatial(self.block_size)), ints(pairs(self.pad))
        return g.restored(g.apply("space_to_batch", *operands), x, self.layout)


class Batch2Space(Operation):
    block_size: Ints2
    crop: Ints4
    layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        operands = g.channels_last(x, self.layout), ints(spatial(self.block_size)), ints(pairs(self.crop))
        return g.restored(g.apply("batch_to_space", *operands), x, self.layout)


class SpaceToDepth(Operation):
    block_size: Ints2
    layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        image = g.channels_last(x, self.layout)
        return g.restored(g.apply("space_to_depth", image, block=spatial(self.block_size)), x, self.layout)


class DepthMode(Enum):
    DCR_mode = 0
    CRD_mode = 1


class DepthToSpace(Operation):
    """The modes are ONNX's. DCR_mode, the default, is also TensorFlow's."""

    depth2space_mode = DepthMode
    DCR_mode, CRD_mode = DepthMode

    block_size: int
    layout: DataLayout
    mode: DepthMode = DepthMode.DCR_mode

    @overload
    def __init__(self, block_size: int, layout: DataLayout = WHCN) -> None: ...
    @overload
    def __init__(self, block_size: int, mode: DepthMode, layout: DataLayout = WHCN) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        image = g.channels_last(x, self.layout)
        channels_first = self.mode is DepthMode.CRD_mode
        result = g.apply("depth_to_space", image, block=self.block_size, channels_first=channels_first)
        return g.restored(result, x, self.layout)


class Reorg(Operation):
    """Darknet's layer for YOLOv2. It has the shapes of `SpaceToDepth`, but another order."""

    stride: int

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        batch, channels, height, width = g.arrange(x, "WHCN", "WHCN").shape
        s = self.stride
        require(
            s > 0 and not (channels % s**2 or height % s or width % s),
            f"a stride of {s} must divide the size {width} x {height}, and its square the {channels} channels",
        )
        # The input is read as if it had the shape that `DepthToSpace` would give it.
        blocks = g.reshape(g.movable(x), (batch, channels // s**2, height, s, width, s))
        result = g.reshape(g.transpose(blocks, [0, 3, 5, 1, 2, 4]), (batch, channels * s**2, height // s, width // s))
        return g.with_rank(result, x.rank)
