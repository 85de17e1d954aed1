"""Pools."""

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.windows import padding_of
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.window import Padding, per_axis
from goldnn.sizes import ceil_div


def _with_last_windows(size: Ints, kernel: Ints, strides: Ints, padding: Padding) -> Padding:
    """`ceil_mode` keeps a last window that reaches past the padding, unless it would start there."""
    if padding == "same":
        return padding
    pads = ((0, 0),) * len(size) if padding == "valid" else padding
    widened = []
    for cells, taps, stride, (before, after) in zip(size, kernel, strides, pads, strict=True):
        last = min(ceil_div(cells + before + after - taps, stride), (cells + before - 1) // stride)
        widened.append((before, max(after, last * stride + taps - cells - before)))
    return tuple(widened)


def _paddings(
    x: Tensor, auto_pad: str, ceil_mode: int, dilations: Ints, kernel: Ints, pads: Ints, strides: Ints
) -> tuple[Padding, Padding]:
    """The padding that the model asks for, and that which its windows reach."""
    if any(dilation != 1 for dilation in dilations):
        raise UnsupportedError("dilations")
    require(len(kernel) == x.rank - 2, f"a window of {list(kernel)} does not fit an input of rank {x.rank}")
    steps = per_axis(strides or 1, len(kernel), "stride")
    asked = padding_of(x, kernel, steps, (), auto_pad, pads)
    return asked, _with_last_windows(x.shape[2:], kernel, steps, asked) if ceil_mode else asked


@translates("MaxPool", moves=True)
def max_pool(
    op: Operation,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Tensor | None]:
    if any(op.outs[1:]):
        raise UnsupportedError("its indices")
    _, padding = _paddings(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    largest = op.apply("max_pool", op.channels_last(x), size=kernel_shape, stride=strides or 1, padding=padding)
    return [op.channels_first(largest, x.rank), None]


@translates("AveragePool", folds=True)
def average_pool(
    op: Operation,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    asked, padding = _paddings(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    images = op.channels_last(x)
    counts_padding = bool(count_include_pad) and asked != "valid"
    if counts_padding and padding != asked:  # the model's own padding counts, and that of `ceil_mode` does not
        assert not isinstance(asked, str) and not isinstance(padding, str)
        images = op.apply("pad", images, int32([(0, 0), *asked, (0, 0)]))
        padding = tuple((0, reached - own) for (_, reached), (_, own) in zip(padding, asked, strict=True))
        counts_padding = False
    window = {"size": kernel_shape, "stride": strides or 1, "padding": padding}
    return op.channels_first(op.compute("average_pool", images, **window, count_padding=counts_padding), x.rank)  # type: ignore[arg-type]


def _pixel_axes(x: Tensor) -> Tensor:
    return int32(range(1, x.rank - 1))


@translates("GlobalAveragePool", folds=True)
def global_average_pool(op: Operation, x: Tensor) -> Tensor:
    means = op.compute("reduce", op.channels_last(x), _pixel_axes(x), kind="mean", keep_dims=True)
    return op.channels_first(means, x.rank)


@translates("GlobalMaxPool", moves=True)
def global_max_pool(op: Operation, x: Tensor) -> Tensor:
    largest = op.apply("reduce", op.channels_last(x), _pixel_axes(x), kind="max", keep_dims=True)
    return op.channels_first(largest, x.rank)
