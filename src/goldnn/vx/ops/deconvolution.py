"""Transposed convolutions. As upstream, `pad_type` is ignored, and only `pad` crops the result."""

from typing import Any, overload

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.arguments import Ints2, Ints4
from goldnn.vx.lowering import Lowering
from goldnn.vx.ops.filters import Filter, check_groups, swap_channels
from goldnn.vx.ops.weighted import weighted_sum
from goldnn.vx.ops.windows import PerAxis, pairs, spatial
from goldnn.vx.types import WHCN, DataLayout, PadType, WHIcOc


class _Deconvolution(Filter):
    output_padding: PerAxis = 0

    def filtered(self, g: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        if self.group > 1 and weights.shape[0] == 1:
            weights = swap_channels(g, weights)
        check_groups(x, weights, self.group or 1)
        stride = spatial(self.stride)
        extra = spatial(self.output_padding)
        crops = pairs(self.pad or (0, 0) * len(stride))
        require(min(*self.pad, *extra, 0) == 0, "its pad and output_padding cannot be negative")
        axes = zip(x.shape[1:-1], stride, weights.shape[1:-1], crops, strict=True)
        if self._declared_size(g) != tuple((n - 1) * s + k - sum(crop) for n, s, k, crop in axes):
            crops = tuple((before, after - cells) for (before, after), cells in zip(crops, extra, strict=True))
        return weighted_sum(g, "transpose_conv", x, weights, bias, stride=stride, padding=crops)

    def _declared_size(self, g: Lowering) -> tuple[int, ...] | None:
        """An output that is declared without the `output_padding` goes without it."""
        if not g.out.has_shape:
            return None
        layout = "WCN" if self.axes == "W" else g.layout(self.input_layout, "WHCN")
        sizes = dict(zip(layout, g.out.shape[::-1], strict=False))
        return tuple(sizes.get(axis, 1) for axis in self.axes[::-1])


class DeConv1d(_Deconvolution):
    """Weights are [k, Ic, Oc]."""

    axes = "W"

    @overload
    def __init__(
        self,
        pad_type: PadType,
        stride: int,
        output_padding: int,
        group: int = 1,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        pad: Ints2,
        stride: int,
        output_padding: int,
        group: int = 1,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(self, oc_count_: int, pad_type: PadType, ksize: int, stride: int, output_padding: int) -> None: ...
    @overload
    def __init__(
        self,
        oc_count_: int,
        pad_type: PadType,
        ksize: int,
        stride: int,
        output_padding: int,
        pad: Ints2,
        group: int = 1,
    ) -> None: ...
    @overload
    def __init__(
        self,
        pad_type: PadType,
        stride: int,
        output_padding: int,
        pad: Ints2,
        group: int,
        input_layout: DataLayout,
        kernel_layout: DataLayout,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)


class DeConv2d(_Deconvolution):
    """Weights are [kW, kH, Ic, Oc] or, with a group for each channel, [kW, kH, C, 1]."""

    axes = "WH"

    @overload
    def __init__(
        self,
        oc_count_: int,
        pad_type: PadType,
        ksize: Ints2,
        stride: Ints2,
        output_padding: Ints2,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        oc_count_: int,
        pad_type: PadType,
        ksize: Ints2,
        stride: Ints2,
        output_padding: Ints2,
        pad: Ints4,
        group: int = 1,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
