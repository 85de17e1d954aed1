"""SVDF: a dense layer over a window of recent inputs, factored into filters over features and filters over time."""

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.errors import require
from goldnn.graph import Shape, Tensor, int32
from goldnn.ops.checks import require_shape
from goldnn.ops.composition import Composer, composite
from goldnn.ops.recurrent.recurrence import Activation, FloatSteps, given, initial_state
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast
from goldnn.ops.values import centered, saturate

_INT32 = Tensor(np.dtype(np.int32))
_LAST_AXIS = int32([2])


@operator(broadcast, elementwise=True)
def svdf_weigh(memory: Tensor, weights: Tensor) -> Array:
    products: Array = centered(memory) * centered(weights)
    return products


@operator(broadcast, family="svdf", elementwise=True)
def svdf_emit(sums: Tensor, bias: Tensor | None = None, *, out: Tensor, rule: Rule, multiplier: float) -> Array:
    total = sums.data + bias.data if bias else sums.data
    return saturate(Rescale.by(multiplier, rule)(total, out.zero_point), out)


def _svdf_shapes(
    x: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    *,
    outs: tuple[Tensor, ...],
    rank: int,
) -> list[Shape]:
    require_shape(x, "input", None, None)
    require_shape(feature_weights, "feature weights", None, x.shape[1])
    batch = x.shape[0]
    filters = feature_weights.shape[0]
    require_shape(time_weights, "time weights", filters, None)
    require(feature_weights.size and time_weights.size, "its weights are empty")
    require(rank > 0 and filters % rank == 0, f"its {filters} filters cannot be cut into units of rank {rank}")
    if bias := given(bias):
        require_shape(bias, "bias", filters // rank)
    if state:
        require_shape(state, "state", batch, time_weights.size)
    if not x.is_float:
        for tensor in (x, feature_weights, time_weights, state, outs[0]):
            require(tensor and tensor.is_quantized and tensor.dtype.itemsize <= 2, "only some tensors are quantized")
        require(bias is None or bias.dtype == np.int32, "the bias of an integer layer must be int32")
    return [(batch, filters // rank), (batch, time_weights.size)]


@composite(_svdf_shapes, family="svdf")
def svdf(
    net: Composer,
    x: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    *,
    outs: tuple[Tensor, ...],
    rule: Rule,
    rank: int,
    activation: Activation = "none",
    asymmetric_inputs: bool = False,
    shifts_last: bool = False,
) -> list[Tensor]:
    """Gives the output and the new state. The state holds each filter's recent values, the oldest first.

    A unit sums `rank` filters. An integer layer has no activation but the range of its output. TFLite drops the oldest
    value before a step; with `shifts_last`, as in NNAPI, it is dropped after, which leaves a 0 for the next to replace.
    """
    batch = x.shape[0]
    filters, length = time_weights.shape
    bias = given(bias)
    floats = FloatSteps(net, asymmetric_inputs)
    units = filters // rank
    state = initial_state(net, state, batch, filters * length)
    if x.is_float:
        state = net.convert(state)
        newest = floats.linear(x, feature_weights)
    else:
        newest = net.apply("dense", x, feature_weights, like=state, rule=rule)

    def advanced(values: Tensor, start: int, last: Tensor) -> Tensor:
        if length == 1:
            return last
        kept = net.slice(net.reshape(values, (batch, filters, length)), 2, start, length - 1)
        return net.reshape(net.concat([kept, net.reshape(last, (batch, filters, 1))], axis=2), values.shape)

    state = memory = advanced(state, 0 if shifts_last else 1, newest)
    if shifts_last:
        state = advanced(memory, 1, newest.holding(np.full(newest.shape, newest.zero_point, newest.dtype)))

    def by_unit(products: Tensor) -> Tensor:
        return net.apply("reduce", net.reshape(products, (batch, units, rank * length)), _LAST_AXIS, kind="sum")

    weights = net.reshape(time_weights, (filters * length,))
    if x.is_float:
        total = floats.sum(by_unit(floats.product(memory, weights)), bias)
        return floats.results([floats.activate(total, activation), state], outs)
    sums = by_unit(net.apply("svdf_weigh", memory, weights, like=_INT32))
    multiplier = float(rule.multiplier(state.scale, weights.scale, over=outs[0].scale))
    return [net.apply("svdf_emit", sums, *filter(None, [bias]), like=outs[0], rule=rule, multiplier=multiplier), state]
