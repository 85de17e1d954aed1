"""Region-of-interest pooling."""

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.ops.checks import require_shape
from goldnn.vx.arguments import Ints2
from goldnn.vx.lowering import INT32, Lowering, ints
from goldnn.vx.operation import Operation
from goldnn.vx.types import DataLayout, PoolType


class RoiAlign(Operation):
    """Inputs: the feature map, boxes [4, n] as x1, y1, x2, y2, and batch indexes [n].

    A ratio is the image's size over the feature map's. 0 samples mean one for each cell of a bin.
    """

    output_height: int
    output_width: int
    height_ratio: float
    width_ratio: float
    height_sample_num: int
    width_sample_num: int
    input_layout: DataLayout = DataLayout.WHCN

    def lower(self, g: Lowering, x: Tensor, boxes: Tensor, batches: Tensor) -> Tensor:
        pooled = g.apply(
            "roi_align",
            g.channels_last(x, self.input_layout),
            g.convert(boxes),
            g.convert(batches, INT32),
            like=g.out,
            size=(self.output_height, self.output_width),
            strides=(self.height_ratio, self.width_ratio),
            samples=(self.height_sample_num, self.width_sample_num),
        )
        return g.restored(pooled, x, self.input_layout)


class RoiPool(Operation):
    """Inputs: the feature map, and boxes [5, n] as batch index, x1, y1, x2, y2.

    `scale` is the feature map's size over the image's.
    """

    type: PoolType
    scale: float
    size: Ints2
    input_layout: DataLayout = DataLayout.WHCN

    def lower(self, g: Lowering, x: Tensor, boxes: Tensor) -> Tensor:
        if self.type is not PoolType.MAX:
            raise UnsupportedError(f"TIM-VX pools regions by MAX only, not by {self.type.name}")
        require(self.scale > 0, f"the scale {self.scale:g} is not positive")
        rows = g.with_rank(g.convert(boxes), 2)
        require_shape(rows, "boxes, slowest axis first,", None, 5)
        batches, corners = g.apply_many("split", rows, ints(1), ints([1, 4]), like=[rows, rows])
        pooled = g.apply(
            "roi_pool",
            g.channels_last(x, self.input_layout),
            corners,
            g.reshape(g.apply("cast", batches, like=INT32), batches.shape[:1]),
            like=g.out,
            size=(self.size[1], self.size[0]),
            strides=(1 / self.scale,) * 2,
        )
        return g.restored(pooled, x, self.input_layout)


ROI_Align = RoiAlign
ROI_Pool = RoiPool
