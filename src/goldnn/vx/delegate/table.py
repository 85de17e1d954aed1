"""For each of the graph's operators that TIM-VX has, the operations that stand for it.

A row is called as the operator's definition is, after a `Mirror`: with the operands, the result `out` or the results
`outs`, and those attributes that it names. Any other attribute must have its default.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Quantization, Shape, Tensor
from goldnn.ops.layers.convolution import transposed_geometry
from goldnn.ops.layers.reduction import reduced_axes
from goldnn.ops.values import RELU, RELU1, RELU6, Clamp, dequantize
from goldnn.ops.window import Padding, Steps, per_axis
from goldnn.vx import ops
from goldnn.vx.delegate.mirror import Mirror, vx_shape
from goldnn.vx.lowering import flipped
from goldnn.vx.operation import Operation
from goldnn.vx.types import DataLayout, PadType, PoolType, ResizeType, RoundType

Row: TypeAlias = Callable[..., None]

ROWS: dict[str, Row] = {}

_CWHN = DataLayout.CWHN
_LAYOUTS = (_CWHN, DataLayout.IcWHOc)
_RECTIFIERS: dict[Clamp, type[Operation]] = {RELU: ops.Relu, RELU1: ops.Relu1, RELU6: ops.Relu6}


def row(*operators: str) -> Callable[[Row], Row]:
    def record(function: Row) -> Row:
        ROWS.update(dict.fromkeys(operators, function))
        return function

    return record


def _takes(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"a TIM-VX program does not take {what}")


def _integers(operand: Tensor) -> list[int]:
    _takes(operand.value is not None, "sizes or axes that come at run time")
    return [*map(int, operand.data.flat)]


def _axis(axis: int, x: Tensor) -> int:
    return flipped(axis, max(x.rank, 1))


def _width_first(steps: Steps) -> Shape:
    return per_axis(steps, 2, "step")[::-1]


def _flat_pads(pairs: Any) -> list[int]:
    """Left, right, top, bottom."""
    return [int(cells) for pair in np.reshape(pairs, (-1, 2))[::-1] for cells in pair]


def _padding(padding: Padding) -> PadType | list[int]:
    return PadType[padding.upper()] if isinstance(padding, str) else _flat_pads(padding)


def _filter_window(padding: Padding, stride: Steps, dilation: Steps) -> tuple[Any, Shape, Shape]:
    return _padding(padding), _width_first(stride), _width_first(dilation)


def _require_image(x: Tensor) -> None:
    _takes(x.rank == 4, f"this operator on a tensor of rank {x.rank}")


# Element by element


def _elementwise(kind: type[Operation]) -> Row:
    def add(m: Mirror, *operands: Tensor, out: Tensor) -> None:
        m.add(kind(), m.aligned(*operands), out)

    return add


_ELEMENTWISE: dict[str, type[Operation]] = {
    "abs": ops.Abs,
    "add": ops.Add,
    "cast": ops.Cast,
    "ceil": ops.Ceil,
    "convert": ops.DataConvert,
    "cos": ops.Cos,
    "div": ops.Div,
    "elu": ops.Elu,
    "equal": ops.Equal,
    "exp": ops.Exp,
    "floor": ops.Floor,
    "floor_div": ops.FloorDiv,
    "greater": ops.Greater,
    "greater_equal": ops.GreaterOrEqual,
    "hard_swish": ops.HardSwish,
    "less": ops.Less,
    "less_equal": ops.LessOrEqual,
    "log": ops.Log,
    "logical_and": ops.LogicalAnd,
    "logical_not": ops.LogicalNot,
    "logical_or": ops.LogicalOr,
    "logistic": ops.Sigmoid,
    "maximum": ops.Maximum,
    "minimum": ops.Minimum,
    "mul": ops.Multiply,
    "neg": ops.Neg,
    "not_equal": ops.NotEqual,
    "pow": ops.Pow,
    "round": ops.Round,
    "rsqrt": ops.Rsqrt,
    "select": ops.Select,
    "sign": ops.Sign,
    "sin": ops.Sin,
    "sqrt": ops.Sqrt,
    "square": ops.Square,
    "sub": ops.Sub,
    "tanh": ops.Tanh,
}
ROWS.update({operator: _elementwise(kind) for operator, kind in _ELEMENTWISE.items()})


@row("clamp")
def rectify(m: Mirror, x: Tensor, *, out: Tensor, clamp: Clamp) -> None:
    m.add(_RECTIFIERS[clamp]() if clamp in _RECTIFIERS else ops.Clip(*clamp), [x], out)


@row("leaky_relu")
def _leaky_relu(m: Mirror, x: Tensor, *, out: Tensor, alpha: float) -> None:
    m.add(ops.LeakyRelu(alpha), [x], out)


@row("gelu")
def _gelu(m: Mirror, x: Tensor, *, out: Tensor, approximate: bool) -> None:
    m.add(ops.Gelu(approximate), [x], out)


@row("prelu")
def _prelu(m: Mirror, x: Tensor, alpha: Tensor, *, out: Tensor) -> None:
    m.add(ops.Prelu(0), m.aligned(x, alpha), out)


@row("add_n")
def _add_n(m: Mirror, *terms: Tensor, out: Tensor) -> None:
    m.add(ops.AddN(len(terms)), terms, out)


# Layers with weights, and pools


def scaled_bias(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """The graph adds an integer bias to the sums whatever its scale says. The driver wants the true scale."""
    return replace(bias, quantization=Quantization(np.float32(x.scale) * weights.channel_scales, 0, axis=0))


def _layer_operands(x: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor | None]:
    _takes(weights.is_float == x.is_float, "quantized weights for a float input")
    if bias is None or not weights.is_quantized:
        return [x, weights, bias]
    if bias.value is not None:
        bias = scaled_bias(x, weights, bias)
    _takes(bias.is_quantized, "a computed bias that has no scale")
    return [x, weights, bias]


@row("conv")
def _conv(
    m: Mirror,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> None:
    _require_image(x)
    window = _filter_window(padding, stride, dilation)
    groups = x.shape[-1] // weights.shape[-1]
    kind, count = (ops.Conv2d, 0) if groups == 1 else (ops.GroupedConv2d, groups)
    m.add(kind(*window, count, *_LAYOUTS), _layer_operands(x, weights, bias), out)


@row("depthwise_conv")
def _depthwise_conv(
    m: Mirror,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> None:
    _require_image(x)
    window = _filter_window(padding, stride, dilation)
    multiplier = weights.shape[-1] // x.shape[-1]
    m.add(ops.Conv2d(*window, multiplier, *_LAYOUTS), _layer_operands(x, weights, bias), out)


@row("transpose_conv")
def _transpose_conv(
    m: Mirror,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    padding: Padding,
) -> None:
    _require_image(x)
    _takes(x.shape[-1] == weights.shape[-1], "a transposed convolution in groups")
    kernel = weights.shape[1:-1]
    steps, before, size = transposed_geometry(x, weights, shape, stride, padding)
    full = (np.array(x.shape[1:-1]) - 1) * steps + kernel
    after = full - before - size
    crops = _flat_pads(np.stack([before, np.maximum(after, 0)], axis=1))
    extension = np.maximum(-after, 0)[::-1].tolist()
    layer = ops.DeConv2d(weights.shape[0], PadType.AUTO, kernel[::-1], steps[::-1], extension, crops, 1, *_LAYOUTS)
    m.add(layer, _layer_operands(x, weights, bias), out)


@row("dense")
def _dense(
    m: Mirror,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    keep_dims: bool,
) -> None:
    units, depth = weights.shape
    rows = m.reshaped(x, (x.size // depth, depth))
    m.add_reshaped(ops.FullyConnected(0, units), _layer_operands(rows, weights, bias), (rows.shape[0], units), out)


@row("matmul")
def _matmul(m: Mirror, a: Tensor, b: Tensor, *, out: Tensor, transpose_a: bool, transpose_b: bool) -> None:
    m.add(ops.Matmul(transpose_a, transpose_b), _layer_operands(a, b, None), out)


def _pool(kind: PoolType) -> Row:
    def add(
        m: Mirror, x: Tensor, *, out: Tensor, size: Steps, stride: Steps, padding: Padding, count_padding: bool = False
    ) -> None:
        _require_image(x)
        window: Any = (_padding(padding), _width_first(size), _width_first(stride), RoundType.FLOOR, _CWHN)
        m.add(ops.Pool2d(PoolType.AVG if count_padding else kind, *window), [x], out)

    return add


ROWS.update(average_pool=_pool(PoolType.AVG_ANDROID), max_pool=_pool(PoolType.MAX), l2_pool=_pool(PoolType.L2))


# Along axes

_REDUCTIONS: dict[str, Callable[[list[int], bool], Operation]] = {
    "all": ops.ReduceAll,
    "any": ops.ReduceAny,
    "max": ops.ReduceMax,
    "mean": ops.ReduceMean,
    "min": ops.ReduceMin,
    "prod": ops.ReduceProd,
    "sum": ops.ReduceSum,
}


@row("reduce")
def _reduce(m: Mirror, x: Tensor, axes: Tensor, *, out: Tensor, kind: str, keep_dims: bool) -> None:
    _takes(_integers(axes), "a reduction over no axis")
    m.add(_REDUCTIONS[kind](sorted(_axis(axis, x) for axis in reduced_axes(x, axes)), keep_dims), [x], out)


def _arg(kind: Callable[[int], Operation]) -> Row:
    def add(m: Mirror, x: Tensor, axis: Tensor, *, out: Tensor) -> None:
        m.add(kind(_axis(_integers(axis)[0], x)), [x], out)

    return add


ROWS.update(arg_max=_arg(ops.ArgMax), arg_min=_arg(ops.ArgMin))


@row("softmax")
def _softmax(m: Mirror, x: Tensor, *, out: Tensor, beta: float, axis: int) -> None:
    m.add(ops.Softmax(beta, _axis(axis, x)), [x], out)


@row("log_softmax")
def _log_softmax(m: Mirror, x: Tensor, *, out: Tensor, beta: float, axis: int) -> None:
    m.add(ops.LogSoftmax(_axis(axis, x), beta), [x], out)


@row("l2_normalize")
def _l2_normalize(m: Mirror, x: Tensor, *, out: Tensor, axis: int) -> None:
    m.add(ops.L2Normalization(_axis(axis, x)), [x], out)


@row("local_response_normalize")
def _local_response(
    m: Mirror, x: Tensor, *, out: Tensor, radius: int, bias: float, alpha: float, beta: float, axis: int
) -> None:
    m.add(ops.LocalResponseNormalization(2 * radius + 1, alpha, beta, bias, _axis(axis, x)), [x], out)


@row("resize")
def _resize(
    m: Mirror, x: Tensor, size: Tensor, *, out: Tensor, method: str, align_corners: bool, half_pixel_centers: bool
) -> None:
    kind = ResizeType.NEAREST_NEIGHBOR if method == "nearest" else ResizeType[method.upper()]
    _, height, width, _ = out.shape
    m.add(ops.Resize(kind, 0.0, align_corners, half_pixel_centers, height, width, _CWHN), [x], out)


# Moving elements


@row("identity", "reshape", "squeeze", "expand_dims")
def _reshape(m: Mirror, x: Tensor, *sizes: Tensor | None, out: Tensor) -> None:
    m.copy(x, out)


@row("transpose")
def _transpose(m: Mirror, x: Tensor, permutation: Tensor | None = None, *, out: Tensor) -> None:
    order = range(x.rank)[::-1] if permutation is None else _integers(permutation)
    m.add(ops.Transpose([_axis(axis, x) for axis in order[::-1]]), [x], out)


@row("reverse")
def _reverse(m: Mirror, x: Tensor, axes: Tensor, *, out: Tensor) -> None:
    m.add(ops.Reverse([_axis(axis, x) for axis in _integers(axes)]), [x], out)


@row("tile")
def _tile(m: Mirror, x: Tensor, multiples: Tensor, *, out: Tensor) -> None:
    m.add(ops.Tile(vx_shape(_integers(multiples))), [x], out)


@row("concat")
def _concat(m: Mirror, *parts: Tensor, out: Tensor, axis: int) -> None:
    m.add(ops.Concat(_axis(axis, out), len(parts)), parts, out)


@row("pack")
def _pack(m: Mirror, *parts: Tensor, out: Tensor, axis: int) -> None:
    _takes(out.rank > 1, "a stack of scalars")
    m.add(ops.Stack(_axis(axis, out), len(parts)), parts, out)


@row("split")
def _split(m: Mirror, x: Tensor, axis: Tensor, sizes: Tensor | None = None, *, outs: tuple[Tensor, ...]) -> None:
    along = _integers(axis)[0]
    m.add(ops.Split(_axis(along, x), [out.shape[along] for out in outs]), [x], *outs)


@row("unpack")
def _unpack(m: Mirror, x: Tensor, *, outs: tuple[Tensor, ...], axis: int) -> None:
    m.add(ops.Unstack(_axis(axis, x), len(outs)), [x], *outs)


@row("pad")
def _pad(m: Mirror, x: Tensor, pads: Tensor, value: Tensor | None = None, *, out: Tensor, mode: str) -> None:
    cells = _integers(pads)
    _takes(value is None or value.value is not None, "a padding value that comes at run time")
    real = 0.0 if value is None else float(dequantize(x.holding(value.data)).item())
    pad_mode = ops.PadV2.pad_mode_type[f"PAD_MODE_{mode.upper()}"]
    m.add(ops.PadV2(cells[0::2][::-1], cells[1::2][::-1], real, pad_mode), [x], out)


@row("slice")
def _slice(m: Mirror, x: Tensor, begin: Tensor, size: Tensor, *, out: Tensor) -> None:
    m.add(ops.Slice(x.rank, _integers(begin)[::-1], vx_shape(out.shape)), [x], out)


@row("strided_slice")
def _strided_slice(
    m: Mirror,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    out: Tensor,
    begin_mask: int,
    end_mask: int,
    shrink_axis_mask: int,
) -> None:
    """Masks and negative positions are settled here, so each axis has a plain range."""
    ranges = [range(size) for size in x.shape]
    for axis, (start, stop, step) in enumerate(zip(*map(_integers, (begin, end, strides)), strict=True)):
        _takes(step > 0, "a slice that runs backwards")
        first = 0 if begin_mask >> axis & 1 else start
        if shrink_axis_mask >> axis & 1:
            ranges[axis] = ranges[axis][first:][:1]
        else:
            ranges[axis] = ranges[axis][first : None if end_mask >> axis & 1 else stop : step]
    starts = [each.start for each in ranges[::-1]]
    stops = [min(each.stop, size) for each, size in zip(ranges[::-1], x.shape[::-1], strict=True)]
    steps = [each.step for each in ranges[::-1]]
    m.add_reshaped(ops.StridedSlice(starts, stops, steps, 0, 0, 0), [x], tuple(map(len, ranges)), out)


@row("gather")
def _gather(m: Mirror, x: Tensor, indices: Tensor, *, out: Tensor, axis: int) -> None:
    along = axis % x.rank
    shape = (*x.shape[:along], *(indices.shape or (1,)), *x.shape[along + 1 :])
    m.add_reshaped(ops.Gather(_axis(axis, x)), [x, indices], shape, out)


@row("space_to_depth")
def _space_to_depth(m: Mirror, x: Tensor, *, out: Tensor, block: Steps) -> None:
    m.add(ops.SpaceToDepth(_width_first(block), _CWHN), [x], out)


@row("depth_to_space")
def _depth_to_space(m: Mirror, x: Tensor, *, out: Tensor, block: Steps) -> None:
    width, height = _width_first(block)
    _takes(width == height, "a block that is not square")
    m.add(ops.DepthToSpace(width, _CWHN), [x], out)


@row("space_to_batch")
def _space_to_batch(m: Mirror, x: Tensor, block: Tensor, pads: Tensor, *, out: Tensor) -> None:
    _require_image(x)
    m.add(ops.Space2Batch(_integers(block)[::-1], _flat_pads(_integers(pads)), _CWHN), [x], out)


@row("batch_to_space")
def _batch_to_space(m: Mirror, x: Tensor, block: Tensor, crops: Tensor | None = None, *, out: Tensor) -> None:
    _require_image(x)
    cells = [0] * 4 if crops is None else _integers(crops)
    m.add(ops.Batch2Space(_integers(block)[::-1], _flat_pads(cells), _CWHN), [x], out)
