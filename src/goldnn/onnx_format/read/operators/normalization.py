"""Normalizations."""

import math
from collections.abc import Sequence

import numpy as np

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.protos import MICROSOFT, element_type
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, size_along, widened
from goldnn.onnx_format.read.table import Ints, like, translates
from goldnn.ops.checks import checked_axis, require_shape, require_type_of
from goldnn.ops.composition import FLOAT32
from goldnn.passes.matching import decline_unless

_CHANNEL_SCALES_OPSET = 21
"""Before it, GroupNormalization has a scale for each group."""


def _mean(op: Operation, x: Tensor, axes: Sequence[int], keep_dims: bool = True) -> Tensor:
    return op.apply("reduce", x, int32(axes), kind="mean", keep_dims=keep_dims)


def _variance(op: Operation, x: Tensor, axes: Sequence[int], keep_dims: bool = True) -> Tensor:
    return _mean(op, op.apply("square", op.apply("sub", x, _mean(op, x, axes))), axes, keep_dims)


def _deviation(op: Operation, variance: Tensor, epsilon: float) -> Tensor:
    return op.apply("sqrt", op.apply("add", variance, constant_like(variance, epsilon)))


def _axes_from(axis: int, x: Tensor) -> Ints:
    return (-1,) if axis == -1 else (*range(checked_axis(axis, x.rank), x.rank),)


def _require_channel_lists(x: Tensor, *parameters: Tensor) -> None:
    require(x.rank >= 2, f"the input has rank {x.rank}, where it needs 2 or more")
    assert x.dims is not None
    for parameter in parameters:
        require_shape(parameter, "values for the channels", x.dims[1])


def _blended(op: Operation, old: Tensor, new: Tensor, momentum: float) -> Tensor:
    kept = op.apply("mul", old, constant_like(old, momentum))
    return op.apply("add", kept, op.apply("mul", new, constant_like(new, 1 - momentum)))


@translates("BatchNormalization", gives=like(0, 3))
def batch_normalization(
    op: Operation,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    """In onnxruntime's steps: one gain and one offset for each channel."""
    _require_channel_lists(x, gamma, beta, mean, variance)
    if len(op.outs) > 1 and not training_mode:
        raise UnsupportedError("the statistics of training")
    cells = op.channels_last(x) if x.rank > 2 else x
    running = []
    if training_mode:
        axes = range(x.rank - 1)
        measured = (_mean(op, cells, axes, keep_dims=False), _variance(op, cells, axes, keep_dims=False))
        running = [_blended(op, old, new, momentum) for old, new in zip((mean, variance), measured, strict=True)]
        mean, variance = measured
    gain = op.apply("mul", op.apply("reciprocal", _deviation(op, widened(op, variance), epsilon)), gamma)
    offset = op.apply("sub", beta, op.apply("mul", mean, gain, like=gain), like=gain)
    result = op.apply("add", op.apply("mul", widened(op, cells), gain), offset, like=x)
    return [op.channels_first(result, x.rank) if x.rank > 2 else result, *running]


@translates("LayerNormalization", folds=True, gives=like(0, np.float32))
def layer_normalization(
    op: Operation,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes = _axes_from(axis, x)
    result = op.compute("normalize", x, gamma, *([beta] if beta else []), axes=axes, epsilon=epsilon)
    if len(op.outs) == 1:
        return [result]
    decline_unless(not op.is_group, "it gives its statistics")
    if element_type(stash_type) != FLOAT32.element:
        raise UnsupportedError(f"statistics in {element_type(stash_type)}")
    cells = cast_to(op, x, FLOAT32)
    return [result, _mean(op, cells, axes), op.apply("reciprocal", _deviation(op, _variance(op, cells, axes), epsilon))]


@translates("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    op: Operation,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    """Its last result is the sum that it normalizes."""
    if any(op.outs[1:3]) or not x.is_float:
        raise UnsupportedError("its statistics" if x.is_float else f"the type {x.type_name}")
    for operand in filter(None, (skip, gamma, beta, offset)):
        require_type_of(operand, x)
    total = op.apply("add", x, skip)
    total = op.apply("add", total, offset) if offset else total
    result = op.apply("normalize", total, gamma, *([beta] if beta else []), axes=(-1,), epsilon=epsilon)
    return [result, None, None, total]


@translates("InstanceNormalization", folds=True)
def instance_normalization(op: Operation, x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _require_channel_lists(x, gamma, beta)
    axes = (*range(1, x.rank - 1),)
    return op.channels_first(
        op.compute("normalize", op.channels_last(x), gamma, beta, axes=axes, epsilon=epsilon), x.rank
    )


@translates("GroupNormalization")
def group_normalization(
    op: Operation,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    channels = size_along(x, 1)
    require(num_groups > 0 and channels % num_groups == 0, f"{channels} channels are not {num_groups} equal groups")
    per_group = channels // num_groups
    groups = op.reshape(x, (x.shape[0], num_groups, per_group, math.prod(x.shape[2:])))
    shape = (num_groups, per_group if op.opset >= _CHANNEL_SCALES_OPSET else 1, 1)
    result = op.apply(
        "normalize", groups, op.reshape(gamma, shape), op.reshape(beta, shape), axes=(2, 3), epsilon=epsilon
    )
    return op.reshape(result, x.shape)


@translates("RMSNormalization", gives=like(1))
def rms_normalization(
    op: Operation, x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    cells = widened(op, x)
    root = _deviation(op, _mean(op, op.apply("square", cells), _axes_from(axis, x)), epsilon)
    return op.apply("mul", op.apply("div", cells, root), gamma, like=op.out)


@translates("MeanVarianceNormalization")
def mean_variance_normalization(op: Operation, x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    cells = widened(op, x)
    chosen = axes or range(x.rank)
    deviation = op.apply("add", op.apply("sqrt", _variance(op, cells, chosen)), constant_like(cells, epsilon))
    return op.apply("div", op.apply("sub", cells, _mean(op, cells, chosen)), deviation, like=x)


@translates("LpNormalization", folds=True)
def lp_normalization(op: Operation, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Zeros stay zeros, since no length counts as less than the least positive number."""
    require(p in (1, 2), f"its p is {p}, where it must be 1 or 2")
    least = float(np.finfo(np.float64 if x.dtype == np.float64 else np.float32).tiny)
    if p == 2:
        return op.compute("l2_normalize", x, axis=axis, epsilon=least)
    decline_unless(not op.is_group, "it takes several nodes")
    length = op.apply("reduce", op.apply("abs", widened(op, x)), int32([axis]), kind="sum", keep_dims=True)
    return op.apply("div", x, op.apply("maximum", length, constant_like(length, least)))


@translates("LRN", folds=True)
def local_response(
    op: Operation, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size > 0, f"its size {size} is not positive")
    if size % 2 == 0:
        raise UnsupportedError("an even size")
    images = op.channels_last(x)
    result = op.compute("local_response_normalize", images, radius=size // 2, bias=bias, alpha=alpha / size, beta=beta)
    return op.channels_first(result, x.rank)
