"""Convolutions. The inputs are x, weights and an optional bias. Sizes are read from the weights, not from arguments."""

from typing import Any, overload

from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.window import Padding, Window
from goldnn.vx.arguments import Ints2, Ints3, Ints4, Ints6
from goldnn.vx.lowering import Lowering
from goldnn.vx.ops.filters import Filter, check_groups, swap_channels
from goldnn.vx.ops.weighted import weighted_sum
from goldnn.vx.ops.windows import PerAxis, spatial, window_padding
from goldnn.vx.types import WCN, WHCN, WHDCN, DataLayout, PadType, WHDIcOc, WHIcOc, WIcOc


class _Convolution(Filter):
    padding: PadType = PadType.AUTO
    dilation: PerAxis = 1
    multiplier: int = 0

    def filtered(self, g: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        if self.multiplier:
            weights = swap_channels(g, weights) if weights.shape[-1] == 1 else weights
            require(
                (weights.shape[0], weights.shape[-1]) == (1, x.shape[-1] * self.multiplier),
                f"{x.shape[-1]} channels and a multiplier of {self.multiplier} need weights whose last dimensions are "
                f"[{x.shape[-1] * self.multiplier}, 1]",
            )
        else:
            check_groups(x, weights, self.group)
        return weighted_sum(
            g,
            "depthwise_conv" if self.multiplier else "conv",
            x,
            weights,
            bias,
            stride=spatial(self.stride),
            dilation=self._dilations,
            padding=self._pads(x, weights),
        )

    @property
    def _dilations(self) -> Shape:
        return tuple(step or 1 for step in spatial(self.dilation))

    def _pads(self, x: Tensor, weights: Tensor) -> Padding:
        return window_padding(self.padding, self.pad)


class Conv1d(_Convolution):
    """Weights are [k, Ic, Oc]. A `multiplier` makes it depthwise, with weights [k, Ic * multiplier, 1]."""

    axes = "W"

    @overload
    def __init__(
        self,
        padding: PadType,
        stride: int,
        dilation: int,
        multiplier: int = 0,
        input_layout: DataLayout = WCN,
        kernel_layout: DataLayout = WIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        pad: Ints2,
        stride: int,
        dilation: int,
        multiplier: int = 0,
        input_layout: DataLayout = WCN,
        kernel_layout: DataLayout = WIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        weights: int,
        padding: PadType,
        ksize: int,
        stride: int,
        dilation: int,
        multiplier: int = 0,
        input_layout: DataLayout = WCN,
        kernel_layout: DataLayout = WIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        weights: int,
        padding: PadType,
        ksize: int,
        stride: int,
        dilation: int,
        pad: Ints2,
        multiplier: int = 0,
        input_layout: DataLayout = WCN,
        kernel_layout: DataLayout = WIcOc,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)

    def _pads(self, x: Tensor, weights: Tensor) -> Padding:
        """The driver puts all of SAME's cells at the end."""
        if self.padding is not PadType.SAME:
            return super()._pads(x, weights)
        window = Window.over(x.shape[1:-1], weights.shape[1:-1], spatial(self.stride), self._dilations, "same")
        return ((0, sum(window.pads[0])),)


class Conv2d(_Convolution):
    """Weights are [kW, kH, Ic, Oc]. A `multiplier` makes it depthwise, with weights [kW, kH, Ic * multiplier, 1]."""

    axes = "WH"

    @overload
    def __init__(
        self,
        padding: PadType,
        stride: Ints2,
        dilation: Ints2,
        multiplier: int = 0,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        pad: Ints4,
        stride: Ints2,
        dilation: Ints2,
        multiplier: int = 0,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        weights: int,
        padding: PadType,
        ksize: Ints2,
        stride: Ints2,
        dilation: Ints2,
        multiplier: int = 0,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        weights: int,
        padding: PadType,
        ksize: Ints2,
        stride: Ints2,
        dilation: Ints2,
        pad: Ints4,
        multiplier: int = 0,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)


class Conv3d(_Convolution):
    """Weights are [kW, kH, kD, Ic, Oc]."""

    axes = "WHD"

    @overload
    def __init__(
        self,
        padding: PadType,
        stride: Ints3,
        dilation: Ints3,
        multiplier: int = 0,
        input_layout: DataLayout = WHDCN,
        kernel_layout: DataLayout = WHDIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        pad: Ints6,
        stride: Ints3,
        dilation: Ints3,
        multiplier: int = 0,
        input_layout: DataLayout = WHDCN,
        kernel_layout: DataLayout = WHDIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        weights: int,
        padding: PadType,
        ksize: Ints3,
        stride: Ints3,
        dilation: Ints3,
        multiplier: int = 0,
        input_layout: DataLayout = WHDCN,
        kernel_layout: DataLayout = WHDIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        weights: int,
        padding: PadType,
        ksize: Ints3,
        stride: Ints3,
        dilation: Ints3,
        pad: Ints6,
        multiplier: int = 0,
        input_layout: DataLayout = WHDCN,
        kernel_layout: DataLayout = WHDIcOc,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)


class GroupedConv1d(_Convolution):
    """Weights are [k, Ic / group, Oc]."""

    axes = "W"

    @overload
    def __init__(
        self,
        padding: PadType,
        pad: Ints2,
        stride: int,
        dilation: int,
        group: int,
        input_layout: DataLayout = WCN,
        kernel_layout: DataLayout = WIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        padding: PadType,
        stride: int,
        dilation: int,
        group: int,
        input_layout: DataLayout = WCN,
        kernel_layout: DataLayout = WIcOc,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)


class GroupedConv2d(_Convolution):
    """Weights are [kW, kH, Ic / groups, Oc]."""

    axes = "WH"

    @overload
    def __init__(
        self,
        padding: PadType,
        strides: Ints2,
        dilation: Ints2,
        grouped_number: int,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    @overload
    def __init__(
        self,
        pad: Ints4,
        strides: Ints2,
        dilation: Ints2,
        group_number: int,
        input_layout: DataLayout = WHCN,
        kernel_layout: DataLayout = WHIcOc,
    ) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        given = vars(self)
        self.stride = given["strides"]
        self.group = given["grouped_number" if "grouped_number" in given else "group_number"]
