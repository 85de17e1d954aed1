"""One-operator graphs that tell roundings apart.

Half have scales of one decimal digit. Their multipliers are near simple fractions, so a large share of the values
falls within float32's error of a tie, where even the precision in which a multiplier was formed decides the result.
"""

import zlib
from functools import partial

import numpy as np

from goldnn.arithmetic import PROFILES
from goldnn.graph import INT4, Builder, Quantization, Tensor
from goldnn.ops import infer
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6
from goldnn.passes import bind


class Draw:
    """The random choices of one case."""

    def __init__(self, name, dtype, seed):
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        self.dtype, self.decimal = np.dtype(dtype), seed % 2 == 0
        self.feeds = {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def near(self, value):
        value *= 2 ** self.rng.uniform(-1, 1)
        return float(f"{value:.0e}") if self.decimal else value

    def values(self, shape, dtype):
        if np.dtype(dtype).kind == "f":
            return self.rng.normal(0.5, 2, shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def tensor(self, reach=8.0, dtype=None):
        """A tensor whose real values go about as far as `reach`."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f" or dtype.itemsize > 2:
            return Tensor(dtype)
        if dtype.itemsize == 2:
            return self.fixed(self.near(reach / 2**15), 0, dtype)
        return self.fixed(self.near(reach / 2**7), int(self.rng.integers(-40, 40)), dtype)

    def fixed(self, scale, zero_point, dtype=None):
        """The zero point is that of the signed type."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return Tensor(dtype)
        return Tensor(dtype, None, Quantization(scale, zero_point + 128 * (dtype == np.uint8)))

    def input(self, shape, reach=8.0, dtype=None, like=None, adjust=None):
        tensor = (like or self.tensor(reach, dtype)).shaped(shape)
        values = self.values(shape, tensor.dtype)
        self.feeds[tensor] = (adjust(values, tensor) if adjust else values).astype(tensor.dtype)
        return tensor

    def clamp(self):
        return self.pick(NO_CLAMP, NO_CLAMP, NO_CLAMP, RELU, RELU6, RELU1)

    def finish(self, op, *operands, out, **attributes):
        builder = Builder()
        builder.apply(op, *operands, out=out, **attributes)
        graph = builder.graph(list(self.feeds), [out])
        # tflite-micro takes the result's shape from the file.
        out.nominal_shape = infer(bind(graph, PROFILES["litert"]).nodes[0])[0]
        return graph, list(self.feeds.values())


def ints(*values):
    return Tensor.constant(np.array(values, np.int32))


def same(x):
    return x.shaped(None)


def not_negative(values, x):
    return np.abs(values) if x.is_float else np.maximum(values, x.zero_point)


def not_zero(values, x):
    """Nor -1, since the least value over -1 overflows."""
    return np.where(np.isin(values, [x.zero_point, 0, -1]), 60, values)


def unary(op, d, reach=8.0, result=8.0, adjust=None, **attributes):
    return d.finish(op, d.input((4000,), reach, adjust=adjust), out=d.tensor(result), **attributes)


def squashing(op, d):
    signed = op == "tanh"
    out = d.fixed(2**-15, 0) if d.dtype == np.int16 else d.fixed(2.0 ** (signed - 8), 0 if signed else -128)
    like = d.fixed(d.pick(2**-12, 2**-11, 2**-9), 0) if d.dtype == np.int16 and d.decimal else None
    return d.finish(op, d.input((4000,), d.pick(2, 8, 30), like=like), out=out)


def binary(op, d, result=12.0, adjust=None, **attributes):
    shape = d.pick((2, 50, 60), (1, 1, 60))
    a, b = d.input((2, 50, 60)), d.input(shape, adjust=adjust)
    return d.finish(op, a, b, out=d.tensor(result), **attributes)


def with_infinities(op, d):
    a = d.input((100,), adjust=lambda values, _: np.where(abs(values) > 1, values * np.inf, values))
    return d.finish(op, a, d.input((100,)), out=same(a))


def div(d):
    """The reference shifts by more than 31 bits, which C leaves undefined, for dividends near zero."""
    a = d.input(
        (50, 60),
        adjust=lambda v, x: v if x.is_float else np.where(abs(v - float(x.zero_point)) < 32, x.zero_point + 77, v),
    )
    return d.finish("div", a, d.input((60,), adjust=not_zero), out=d.tensor(2), clamp=d.clamp())


def shifted_sum(op, d):
    scales = d.pick((2**-10, 2**-12), (2**-11, 2**-10))
    a, b = (d.input((4000,), like=d.fixed(scale, 0)) for scale in scales)
    return d.finish(op, a, b, out=d.fixed(2**-10, 0), by_shifts=d.pick(True, True, False))


def comparison(op, d):
    reach = d.pick(0.1, 8, 30)
    return d.finish(op, d.input((100, 1), reach), d.input((1, 100), reach), out=Tensor(np.bool_))


def extreme(op, d):
    a = d.input((50, 20))
    return d.finish(op, a, d.input((20,), like=a), out=same(a))


def prelu(d):
    x = d.input((1, 20, 20, 16))
    alpha = d.tensor(0.7, np.int8 if d.dtype == np.int16 else None)
    return d.finish("prelu", x, alpha.holding(d.values((1, 1, 16), alpha.dtype)), out=d.tensor())


def softmax(d, dtype=None):
    dtype = np.dtype(dtype or d.dtype)
    out = (
        d.fixed(2**-15, 0)
        if d.dtype == np.int16
        else d.fixed(2.0 ** (-8 * dtype.itemsize), np.iinfo(f"i{dtype.itemsize}").min, dtype)
    )
    x = d.input((200, d.pick(2, 10, 77)), d.pick(1, 4, 16, 60))
    return d.finish("softmax", x, out=out, beta=d.pick(1.0, 1.0, 0.7, 3.0))


def log_softmax(d):
    return d.finish("log_softmax", d.input((200, d.pick(2, 10, 77)), d.pick(1, 4, 16, 60)), out=d.fixed(1 / 16, 127))


def l2_normalize(d):
    return d.finish("l2_normalize", d.input((500, d.pick(1, 3, 20))), out=d.fixed(1 / 128, 0))


def local_response(d):
    x, radius = d.input((1, 3, 4, 6)), d.pick(0, 1, 2, 5, 6, 9)
    return d.finish("local_response_normalize", x, out=same(x), radius=radius, bias=2.0, alpha=0.3, beta=0.75)


def reduction(kind, d, result=4.0):
    x = d.input(
        (4, d.pick(2, 3), d.pick(1, 2, 3) if kind == "prod" else d.pick(2, 5, 7), 300), 0.5 if kind == "prod" else 8.0
    )
    out = same(x) if kind in ("max", "min") or d.pick(True, False, False) else d.tensor(result)
    axes = d.pick(ints(1, 2), ints(1, 2), ints(-2), ints(0, 2))
    return d.finish("reduce", x, axes, out=out, kind=kind, keep_dims=d.pick(True, False))


def resize(method, d):
    x = d.input((1, d.pick(1, 4, 9), d.pick(2, 7, 12), 16))
    corners, centers = d.pick((False, False), (True, False), (False, True))
    size = ints(d.pick(1, 3, 8, 25), d.pick(5, 14, 24))
    return d.finish("resize", x, size, out=same(x), method=method, align_corners=corners, half_pixel_centers=centers)


def pool(op, d):
    x = d.input((1, 12, 11, 16))
    return d.finish(op, x, out=same(x), size=d.pick((2, 2), (3, 2)), stride=(2, 1), padding="same", clamp=d.clamp())


def convert(dtype, d):
    return d.finish("convert", d.input((4000,)), out=d.tensor(dtype=dtype))


def quantize(d):
    out = d.tensor()
    x = d.input((4096,), dtype=np.float32, adjust=lambda v, _: np.round(v / out.scale * 2) / 2 * out.scale)
    return d.finish("convert", x, out=out)


def weights_for(d, shape, axis, per_channel, bits):
    """Small weights keep the sums small, so that they often land on ties."""
    limit = 7 if bits else d.pick(3, 127)
    values = d.rng.integers(-limit, limit, shape, endpoint=True)
    if d.dtype == np.uint8:
        weights = d.fixed(d.near(1 / limit), 0)
        return weights.holding((values + 128).astype(np.uint8))
    scales = [d.near(1 / limit) for _ in range(shape[axis] if per_channel else 1)]
    return Tensor(INT4 if bits else np.int8, shape, Quantization(scales, 0, axis), value=values.astype(np.int8))


def layer(op, d, bias=np.int32, per_channel=True, bits=None, **attributes):
    x = d.input((300, 8) if op == "dense" else (2, 13, 12, 8))
    shape, axis = {"dense": ((16, 8), 0), "depthwise_conv": ((1, 3, 2, 16), 3)}.get(op, ((16, 2, 2, 8), 0))
    weights = weights_for(d, shape, axis, per_channel, bits)
    if x.is_float:
        offsets = Tensor.constant(d.values(16, np.float32))
    else:
        scales = Quantization(np.float32(x.scale) * weights.quantization.scales, 0, 0)
        offsets = bias and Tensor.constant(d.rng.integers(-1000, 1000, 16).astype(bias), scales)
    extra = [ints(2, 26, 24, 16)] if op == "transpose_conv" else []
    if op != "dense":
        attributes.update(padding="same", stride=2 if extra else 1)
    return d.finish(op, x, weights, offsets, *extra, out=d.tensor(24), clamp=d.clamp(), **attributes)


def matmul(d, symmetric=False):
    a_flipped, b_flipped = d.pick(True, False), d.pick(True, False)
    a = d.input((2, 8, 40) if a_flipped else (2, 40, 8))
    shape = (30, 8) if b_flipped else (8, 30)
    if a.is_float:
        b, extra = weights_for(d, shape, 0, False, None), {"asymmetric_inputs": d.pick(True, False)}
    else:
        b, extra = d.input(shape, 1.0, like=d.fixed(d.near(0.01), 0) if symmetric else None), {}
    return d.finish("matmul", a, b, out=d.tensor(16), transpose_a=a_flipped, transpose_b=b_flipped, **extra)


LAYERS = ("conv", "depthwise_conv", "transpose_conv", "dense")
RECIPES = {
    **{op: partial(layer, op) for op in LAYERS},
    **{f"{op}-per-tensor": partial(layer, op, per_channel=False) for op in LAYERS},
    **{f"{op}-bias64": partial(layer, op, bias=np.int64) for op in LAYERS},
    **{f"{op}-no-bias": partial(layer, op, bias=None) for op in LAYERS},
    **{f"{op}-int4": partial(layer, op, bits=4) for op in LAYERS},
    "dense-per-tensor-bias64": partial(layer, "dense", bias=np.int64, per_channel=False),
    "dense-per-tensor-no-bias": partial(layer, "dense", bias=None, per_channel=False),
    "dense-asymmetric": partial(layer, "dense", asymmetric_inputs=True),
    "matmul": matmul,
    "matmul-symmetric": partial(matmul, symmetric=True),
    **{op: lambda d, op=op: binary(op, d, clamp=d.clamp()) for op in ("add", "sub")},
    **{f"{op}-by-shifts": partial(shifted_sum, op) for op in ("add", "sub")},
    "mul": lambda d: binary("mul", d, 40, clamp=d.clamp()),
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
    "leaky_relu": lambda d: unary("leaky_relu", d, alpha=d.pick(0.1, 0.3, 1.5)),
    "leaky_relu-negative": lambda d: unary("leaky_relu", d, alpha=d.pick(-0.5, -0.3)),
    "prelu": prelu,
    **{op: partial(squashing, op) for op in ("logistic", "tanh")},
    **{op: partial(unary, op) for op in ("hard_swish", "gelu", "elu", "abs", "neg", "sin", "cos", "square")},
    **{op: partial(unary, op) for op in ("floor", "ceil", "round", "sign")},
    "gelu-approximate": partial(unary, "gelu", approximate=True),
    "exp": partial(unary, "exp", reach=2),
    "log": partial(unary, "log", result=4),
    **{op: partial(unary, op, result=3, adjust=not_negative) for op in ("sqrt", "rsqrt")},
    "softmax": softmax,
    "softmax-to-int16": partial(softmax, dtype=np.int16),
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
    return RECIPES[name](Draw(name, dtype, seed))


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
