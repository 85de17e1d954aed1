"""From TIM-VX's window arguments, which put the width first, to the graph's, which put it last."""

from typing import Any, TypeAlias

from goldnn.graph import Shape, Tensor
from goldnn.ops.window import Padding, Pads, Window
from goldnn.vx.arguments import Ints
from goldnn.vx.types import PadType, RoundType

PerAxis: TypeAlias = int | Ints
"""One number in the 1-D operations, and a list in the others."""


def spatial(sizes: PerAxis) -> Shape:
    return (sizes,) if isinstance(sizes, int) else tuple(sizes[::-1])


def pairs(pad: Ints) -> Pads:
    """From left, right, top, bottom and so on."""
    return tuple(zip(pad[::2], pad[1::2], strict=True))[::-1]


def window_padding(kind: PadType, pad: Ints) -> Padding:
    if kind is PadType.SAME:
        return "same"
    return "valid" if kind is PadType.VALID or not any(pad) else pairs(pad)


def pool_window(x: Tensor, size: Shape, stride: Shape, kind: PadType, pad: Ints, rounding: RoundType) -> dict[str, Any]:
    """A pooling operator's attributes. To round the size up is to pad the far side until a last window fits."""
    padding = window_padding(kind, pad)
    window = Window.over(x.shape[1:-1], size, stride, 1, padding)
    if rounding is RoundType.CEILING:
        pads = window.pads if isinstance(padding, str) else padding
        axes = zip(window.size, size, stride, pads, strict=True)
        padding = tuple((before, after + -(n + before + after - k) % s) for n, k, s, (before, after) in axes)
    return {"size": size, "stride": stride, "padding": padding}
