"""One-operator graphs that tell roundings apart.

Half have scales of one decimal digit. Their multipliers are near simple fractions, so a large share of the values
falls within float32's error of a tie, where even the precision in which a multiplier was formed decides the result.
"""

from functools import partial

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.elementwise import with_range
from goldnn.cases.generator.weights import float_bias, integer_bias, integer_weights
from goldnn.graph import INT4, Tensor
from goldnn.ops.values import RELU, RELU1, RELU6


class RoundingBuilder(CaseBuilder):
    """Samples evenly, and away from the extremes, where saturation would hide how a value was rounded."""

    def __init__(self, name, dtype, seed):
        super().__init__(dtype, seed, name)
        self.kind = ""  # the name is no TFLite operator's
        self.decimal = seed % 2 == 0

    def scale(self, near):
        scale = near * self.log_uniform(0.5, 2)
        return float(f"{scale:.0e}") if self.decimal else scale

    def zero_point(self, low, high):
        spread = min(40, (high - low) // 2)
        return (low + high + 1) // 2 + self.between(-spread, spread)

    def integers(self, shape, low, high, center=0):
        return self.rng.integers(low, high, shape, endpoint=True)

    def reals(self, shape, low, high):
        return self.rng.normal(0.5, 2, shape)

    def reaching(self, reach=8.0, dtype=None):
        """A tensor whose real values go about as far as `reach`."""
        dtype = np.dtype(dtype or self.dtype)
        return self.tensor(self.scale(reach / 2 ** (8 * dtype.itemsize - 1)), dtype=dtype)

    def operand(self, shape, reach=8.0, like=None, adjust=None):
        """An input. `adjust` takes its random values and the tensor, and gives the values to use."""
        x = self.input(shape, like=like or self.reaching(reach))
        if adjust:
            self.values[x] = adjust(self.values[x], x).astype(x.dtype)
        return x

    def case(self, op, *operands, **attributes):
        """The graph of this one operator, and its inputs."""
        out = self.apply(op, *operands, **attributes)
        return self.finished([out]), [self.values[x] for x in self.inputs]


def not_negative(values, x):
    return np.abs(values) if x.is_float else np.maximum(values, x.zero_point)


def not_zero(values, x):
    """Nor -1, since the least value over -1 overflows."""
    return np.where(np.isin(values, [x.zero_point, 0, -1]), 60, values)


def unary(op, builder, reach=8.0, result=8.0, adjust=None, **attributes):
    return builder.case(op, builder.operand((4000,), reach, adjust=adjust), out=builder.reaching(result), **attributes)


def squashing(op, builder):
    out = with_range(builder, -1 if op == "tanh" else 0, 1)
    is_power_of_two = builder.dtype == np.int16 and builder.decimal
    like = builder.tensor(builder.pick(2**-12, 2**-11, 2**-9), 0) if is_power_of_two else None
    return builder.case(op, builder.operand((4000,), builder.pick(2, 8, 30), like=like), out=out)


def binary(op, builder, result=12.0, adjust=None, **attributes):
    shape = builder.pick((2, 50, 60), (1, 1, 60))
    a = builder.operand((2, 50, 60))
    b = builder.operand(shape, adjust=adjust)
    return builder.case(op, a, b, out=builder.reaching(result), **attributes)


def with_infinities(op, builder):
    a = builder.operand((100,), adjust=lambda values, _: np.where(abs(values) > 1, values * np.inf, values))
    return builder.case(op, a, builder.operand((100,)))


def far_from_zero(values, x):
    """The reference shifts by more than 31 bits, which C leaves undefined, for dividends near zero."""
    if x.is_float:
        return values
    return np.where(abs(values - float(x.zero_point)) < 32, x.zero_point + 77, values)


def div(builder):
    dividend = builder.operand((50, 60), adjust=far_from_zero)
    return builder.case(
        "div", dividend, builder.operand((60,), adjust=not_zero), out=builder.reaching(2), clamp=builder.activation()
    )


def shifted_sum(op, builder):
    scales = builder.pick((2**-10, 2**-12), (2**-11, 2**-10))
    a, b = (builder.operand((4000,), like=builder.tensor(scale, 0)) for scale in scales)
    return builder.case(op, a, b, out=builder.tensor(2**-10, 0), by_shifts=builder.pick(True, True, False))


def comparison(op, builder):
    reach = builder.pick(0.1, 8, 30)
    return builder.case(op, builder.operand((100, 1), reach), builder.operand((1, 100), reach), out=Tensor(np.bool_))


def extreme(op, builder):
    a = builder.operand((50, 20))
    return builder.case(op, a, builder.operand((20,), like=a))


def prelu(builder):
    x = builder.operand((1, 20, 20, 16))
    alpha = builder.reaching(0.7, np.int8 if builder.dtype == np.int16 else None)
    return builder.case("prelu", x, builder.random((1, 1, 16), like=alpha), out=builder.reaching())


def softmax(builder, widens=False):
    out = builder.tensor(2**-16, -(2**15), np.int16) if widens else with_range(builder, 0, 1)
    x = builder.operand((200, builder.pick(2, 10, 77)), builder.pick(1, 4, 16, 60))
    return builder.case("softmax", x, out=out, beta=builder.pick(1.0, 1.0, 0.7, 3.0))


def log_softmax(builder):
    x = builder.operand((200, builder.pick(2, 10, 77)), builder.pick(1, 4, 16, 60))
    return builder.case("log_softmax", x, out=builder.tensor(1 / 16, x.limits[1]) if x.is_quantized else None)


def l2_normalize(builder):
    out = builder.tensor(1 / 128, 128 if builder.dtype == np.uint8 else 0)
    return builder.case("l2_normalize", builder.operand((500, builder.pick(1, 3, 20))), out=out)


def local_response(builder):
    x = builder.operand((1, 3, 4, 6))
    radius = builder.pick(0, 1, 2, 5, 6, 9)
    return builder.case("local_response_normalize", x, radius=radius, bias=2.0, alpha=0.3, beta=0.75)


def reduction(kind, builder, result=4.0):
    if kind == "prod":
        x = builder.operand((4, builder.pick(2, 3), builder.pick(1, 2, 3), 300), 0.5)
    else:
        x = builder.operand((4, builder.pick(2, 3), builder.pick(2, 5, 7), 300))
    keeps_scale = kind in ("max", "min") or builder.chance(1 / 3)
    out = x.blank() if keeps_scale else builder.reaching(result)
    axes = builder.ints(builder.pick([1, 2], [1, 2], [-2], [0, 2]))
    return builder.case("reduce", x, axes, out=out, kind=kind, keep_dims=builder.chance())


def resize(method, builder):
    x = builder.operand((1, builder.pick(1, 4, 9), builder.pick(2, 7, 12), 16))
    corners, centers = builder.pick((False, False), (True, False), (False, True))
    size = builder.ints([builder.pick(1, 3, 8, 25), builder.pick(5, 14, 24)])
    return builder.case("resize", x, size, method=method, align_corners=corners, half_pixel_centers=centers)


def pool(op, builder):
    x = builder.operand((1, 12, 11, 16))
    return builder.case(
        op, x, size=builder.pick((2, 2), (3, 2)), stride=(2, 1), padding="same", clamp=builder.activation()
    )


def convert(dtype, builder):
    return builder.case("convert", builder.operand((4000,)), out=builder.reaching(dtype=dtype))


def quantize(builder):
    out = builder.reaching()
    half_step = out.scale / 2
    x = builder.operand(
        (4096,), like=Tensor(np.float32), adjust=lambda values, _: np.round(values / half_step) * half_step
    )
    return builder.case("convert", x, out=out)


def small_weights(builder, shape, axis, per_channel, is_int4=False):
    """Small weights keep the sums small, so that they often land on ties."""
    limit = 7 if is_int4 else builder.pick(3, 127)
    middle = 128 if builder.dtype == np.uint8 else 0
    limits = (middle - limit, middle + limit)
    weights = integer_weights(
        builder, shape, axis, 1, limits=limits, per_channel=per_channel and builder.dtype != np.uint8
    )
    if is_int4:
        weights.element = INT4
    return weights


def layer(op, builder, bias=np.int32, per_channel=True, is_int4=False, **attributes):
    x = builder.operand((300, 8) if op == "dense" else (2, 13, 12, 8))
    shape, axis = {"dense": ((16, 8), 0), "depthwise_conv": ((1, 3, 2, 16), 3)}.get(op, ((16, 2, 2, 8), 0))
    weights = small_weights(builder, shape, axis, per_channel, is_int4)
    if x.is_float:
        offsets = float_bias(builder, 16)
    else:
        offsets = bias and integer_bias(x, weights, builder.integers((16,), -1000, 1000).astype(bias))
    output_shape = [builder.ints([2, 26, 24, 16])] if op == "transpose_conv" else []
    if op != "dense":
        attributes.update(padding="same", stride=2 if output_shape else 1)
    return builder.case(
        op, x, weights, offsets, *output_shape, out=builder.reaching(24), clamp=builder.activation(), **attributes
    )


def matmul(builder, symmetric=False):
    attributes = {"transpose_a": builder.chance(), "transpose_b": builder.chance()}
    a = builder.operand((2, 8, 40) if attributes["transpose_a"] else (2, 40, 8))
    shape = (30, 8) if attributes["transpose_b"] else (8, 30)
    if a.is_float:
        b = small_weights(builder, shape, 0, per_channel=False)
        attributes["asymmetric_inputs"] = builder.chance()
    else:
        b = builder.operand(shape, 1.0, like=builder.tensor(builder.scale(0.01), 0) if symmetric else None)
    return builder.case("matmul", a, b, out=builder.reaching(16), **attributes)


LAYERS = ("conv", "depthwise_conv", "transpose_conv", "dense")
RECIPES = {
    **{op: partial(layer, op) for op in LAYERS},
    **{f"{op}-per-tensor": partial(layer, op, per_channel=False) for op in LAYERS},
    **{f"{op}-bias64": partial(layer, op, bias=np.int64) for op in LAYERS},
    **{f"{op}-no-bias": partial(layer, op, bias=None) for op in LAYERS},
    **{f"{op}-int4": partial(layer, op, is_int4=True) for op in LAYERS},
    "dense-per-tensor-bias64": partial(layer, "dense", bias=np.int64, per_channel=False),
    "dense-per-tensor-no-bias": partial(layer, "dense", bias=None, per_channel=False),
    "dense-asymmetric": partial(layer, "dense", asymmetric_inputs=True),
    "matmul": matmul,
    "matmul-symmetric": partial(matmul, symmetric=True),
    **{op: lambda builder, op=op: binary(op, builder, clamp=builder.activation()) for op in ("add", "sub")},
    **{f"{op}-by-shifts": partial(shifted_sum, op) for op in ("add", "sub")},
    "mul": lambda builder: binary("mul", builder, 40, clamp=builder.activation()),
    "div": div,
    **{f"{op}-infinite": partial(with_infinities, op) for op in ("add", "sub", "mul", "div")},
    "squared_difference": partial(binary, "squared_difference", result=150),
    **{op: partial(binary, op, adjust=not_zero) for op in ("floor_div", "floor_mod")},
    **{op: partial(comparison, op) for op in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")},
    **{op: partial(extreme, op) for op in ("minimum", "maximum")},
    "quantize": quantize,
    **{f"to-{dtype}": partial(convert, dtype) for dtype in ("int8", "uint8", "int16", "float32")},
    "relu": partial(unary, "clamp", clamp=RELU),
    "relu6": partial(unary, "clamp", clamp=RELU6),
    "relu1": partial(unary, "clamp", reach=2, result=2, clamp=RELU1),
    "leaky_relu": lambda builder: unary("leaky_relu", builder, alpha=builder.pick(0.1, 0.3, 1.5)),
    "leaky_relu-negative": lambda builder: unary("leaky_relu", builder, alpha=builder.pick(-0.5, -0.3)),
    "prelu": prelu,
    **{op: partial(squashing, op) for op in ("logistic", "tanh")},
    **{op: partial(unary, op) for op in ("hard_swish", "gelu", "elu", "abs", "neg", "sin", "cos", "square")},
    **{op: partial(unary, op) for op in ("floor", "ceil", "round", "sign")},
    "gelu-approximate": partial(unary, "gelu", approximate=True),
    "exp": partial(unary, "exp", reach=2),
    "log": partial(unary, "log", result=4),
    **{op: partial(unary, op, result=3, adjust=not_negative) for op in ("sqrt", "rsqrt")},
    "softmax": softmax,
    "softmax-to-int16": partial(softmax, widens=True),
    "log_softmax": log_softmax,
    "l2_normalize": l2_normalize,
    **{kind: partial(reduction, kind) for kind in ("mean", "max", "min")},
    "prod": partial(reduction, "prod", result=0.2),
    "local_response": local_response,
    "sum": partial(reduction, "sum", result=30),
    **{f"resize-{method}": partial(resize, method) for method in ("bilinear", "nearest")},
    **{op: partial(pool, op) for op in ("average_pool", "max_pool")},
}


def make(kind, seed):
    """A graph and its inputs, for a kind such as `add:int8`."""
    name, dtype = kind.split(":")
    return RECIPES[name](RoundingBuilder(name, dtype, seed))


def _types_for(name):
    if "bias64" in name or "by-shifts" in name:
        return ["int16"]
    if name in ("dense-asymmetric", "local_response", "floor", "ceil", "round", "sign", "sin", "cos", "square"):
        return ["float32"]
    if name.endswith("-infinite"):
        return ["float32"]
    if name == "matmul-symmetric":
        return ["int8"]
    if name == "softmax-to-int16":
        return ["uint8", "int8"]
    quantized = ["int8", "int16"] if "int4" in name else ["uint8", "int8", "int16"]
    return quantized if name == "quantize" else [*quantized, "float32"]


KINDS = [f"{name}:{dtype}" for name in RECIPES for dtype in _types_for(name)]
