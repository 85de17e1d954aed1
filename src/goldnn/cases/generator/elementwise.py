"""Recipes for operators that work element by element."""

from functools import partial

import numpy as np

from goldnn.cases.generator.draft import Draft, Span, like, result_of
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, QUANTIZED, REAL, recipe
from goldnn.graph import ElementType, Quantization, Tensor
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, Clamp, centered, dequantize

POSITIVE: Span = (0.05, 12)
SIGNED = "int8 int16 float32"


def with_range(d: Draft, low: float, high: float) -> Tensor:
    """The result of an operator whose range TFLite fixes. int16 is symmetric, whatever the range."""
    out = Tensor(d.dtype)
    if d.type == "int16":
        out.quantization = Quantization(2.0**-15)
    elif d.quantized:
        out.quantization = Quantization((high - low) / 256, out.limits[0] - 256 * low / (high - low))
    return out


def _unary(op: str, d: Draft, x: Tensor) -> Tensor:
    return d.compute(op, x)


def _from_c_library(op: str, d: Draft, x: Tensor, **attributes: bool) -> Tensor:
    """A table comes from the platform's C library, so inputs whose result hangs on its last bits are replaced."""
    if not d.quantized:
        return d.apply(op, x, out=like(x), **attributes)
    out = d.fitted(d.preview(op, x, **attributes))
    nudged = (Quantization(out.scale * (1 + nudge), out.zero_point) for nudge in (-(2**-21), 2**-21))
    above, below = (result_of(op, d.held(x), out=Tensor(d.dtype, None, each), **attributes) for each in nudged)
    if (steady := d.values[x][above == below]).size:
        d.values[x] = np.where(above == below, d.values[x], steady[0])
    return d.apply(op, x, out=out, **attributes)


recipe("ELU", "int8 float32")(partial(_from_c_library, "elu"))
recipe("EXP", SIGNED, span=(-6, 3))(partial(_from_c_library, "exp"))
recipe("LOG", SIGNED, span=POSITIVE)(partial(_from_c_library, "log"))
recipe("ABS", f"{SIGNED} int32", links=True)(partial(_unary, "abs"))
recipe("HARD_SWISH", f"{EIGHT_BIT} float32", links=True)(partial(_unary, "hard_swish"))
for _name, _types, _span in [
    ("NEG", f"{SIGNED} int32 int64", None),
    ("SIGN", "float32 int32", None),
    ("CEIL", "float32", None),
    ("FLOOR", "float32", None),
    ("ROUND", "float32", None),
    ("SQUARE", "float32", None),
    ("SIN", "float32", None),
    ("COS", "float32", None),
    ("SQRT", SIGNED, POSITIVE),
    ("RSQRT", SIGNED, POSITIVE),
    ("LOGICAL_NOT", "bool", None),
]:
    recipe(_name, _types, span=_span)(partial(_unary, _name.lower()))


def _clamp(clamp: Clamp, d: Draft, x: Tensor) -> Tensor:
    return (d.apply if d.chance(0.3) else d.compute)("clamp", x, clamp=clamp)


recipe("RELU", REAL, links=True)(partial(_clamp, RELU))
recipe("RELU6", REAL, links=True)(partial(_clamp, RELU6))
recipe("RELU_N1_TO_1", f"{EIGHT_BIT} float32", links=True)(partial(_clamp, RELU1))
recipe("RELU_0_TO_1", f"{EIGHT_BIT} float32", links=True)(partial(_clamp, (0.0, 1.0)))


@recipe("LOGISTIC", REAL, links=True)
def logistic(d: Draft, x: Tensor) -> Tensor:
    return d.apply("logistic", x, out=with_range(d, 0, 1))


@recipe("TANH", REAL, links=True)
def tanh(d: Draft, x: Tensor) -> Tensor:
    return d.apply("tanh", x, out=with_range(d, -1, 1))


@recipe("GELU", REAL)
def gelu(d: Draft, x: Tensor) -> Tensor:
    return _from_c_library("gelu", d, x, approximate=d.chance())


@recipe("LEAKY_RELU", REAL, links=True)
def leaky_relu(d: Draft, x: Tensor) -> Tensor:
    return d.compute("leaky_relu", x, alpha=d.pick(0.125, 0.5, d.magnitude(0.01, 2), -d.magnitude(0.01, 2)))


@recipe("PRELU", REAL, links=True)
def prelu(d: Draft, x: Tensor) -> Tensor:
    alpha = d.random(d.pick(x.shape[-1:], d.narrowed(x.shape)), (-1.5, 1.5))
    if d.type == "int16":  # its slopes have 8 bits, like other weights
        alpha = Tensor.constant((alpha.data >> 8).astype(np.int8), Quantization(alpha.scale * 256))
    return d.compute("prelu", x, alpha)


@recipe("QUANTIZE", QUANTIZED, None)
def quantize(d: Draft) -> Tensor:
    x = d.random(d.shape(d.between(1, 4)))
    if d.chance():
        d.dtype = np.dtype(d.pick("int8", "int16") if d.type == "int16" else d.pick("uint8", "int8", "int16"))
        return d.compute("convert", d.fed(x))
    # Ties and their float32 neighbours, with a few values far outside the range.
    values = dequantize(x) + np.float32(x.scale) * d.rng.choice([0.5, 0.5, -0.5, 0, 0.3, 300, -300], x.shape).astype(
        "f4"
    )
    values = np.nextafter(values, values + d.rng.choice([-1, 0, 0, 1], x.shape).astype("f4"))
    return d.apply("convert", d.fed(Tensor.constant(values)), out=like(x))


@recipe("DEQUANTIZE", f"{QUANTIZED} float16")
def dequantizing(d: Draft, x: Tensor) -> Tensor:
    if d.type == "float16":
        x.element = ElementType.of(np.float16)
        d.values[x] = d.values[x].astype(np.float16)
    return d.apply("convert", x, out=Tensor(np.dtype(np.float32)))


@recipe("CAST", ANY, span=(0, 100))
def cast(d: Draft, x: Tensor) -> Tensor:
    x.quantization = None
    return d.apply("cast", x, out=Tensor(np.dtype(d.pick(*ANY.split()))))


def partner(d: Draft, x: Tensor, span: Span | None = None, alike: bool = False) -> Tensor:
    """A second operand: an earlier tensor (a residual connection), or a new one that may have to be broadcast."""
    earlier = [t for t in d.values if t is not x and (t.dtype, t.shape) == (x.dtype, x.shape)]
    if earlier and not span and not alike and d.chance(0.8):
        return d.pick(*earlier)
    shape = x.shape if d.chance() else d.narrowed(x.shape)
    return d.either(d.random(shape, span, x if alike else None), fed=0.7)


def _fusing(op: str, d: Draft, x: Tensor) -> Tensor:
    return d.compute(
        op,
        *d.sample([x, partner(d, x)], 2),
        clamp=d.pick(RELU, NO_CLAMP) if d.plain else d.activation(),
    )


for _name in ("ADD", "SUB", "MUL"):
    recipe(_name, NUMERIC, (0, 5), links=True)(partial(_fusing, _name.lower()))


def _divisor(d: Draft, x: Tensor) -> Tensor:
    low, high = (1, 300) if d.plain else (0.5, 8)
    return partner(d, x, (low, high) if d.quantized or d.chance() else (-high, -low))


@recipe("DIV", f"{REAL} int32")
def div(d: Draft, x: Tensor) -> Tensor:
    divisor, clamp = _divisor(d, x), d.activation()
    if not d.quantized:
        return d.apply("div", x, divisor, clamp=clamp)
    # LiteRT shifts by more than 31 bits where a quotient is less than a step or two.
    quotients, dividends = d.preview("div", x, divisor), centered(d.held(x))
    out = d.fitted(quotients)
    is_small = np.abs(quotients) < 2 * out.scale
    d.values[x] = np.where(is_small, d.values[x].flat[np.abs(dividends).argmax()], d.values[x])
    return d.apply("div", x, divisor, out=out, clamp=clamp)


def _floored(op: str, d: Draft, x: Tensor) -> Tensor:
    """These work on stored values, whatever the scales."""
    if x.is_float:
        return d.apply(op, x, _divisor(d, x))
    x.quantization = None
    divisors = d.integers(d.narrowed(x.shape), 2, 127) * d.pick(1, -1)
    return d.apply(op, x, d.either(d.ints(divisors, x.dtype)))


recipe("FLOOR_DIV", f"{SIGNED} int32")(partial(_floored, "floor_div"))
recipe("FLOOR_MOD", f"{SIGNED} int32 int64")(partial(_floored, "floor_mod"))


@recipe("POW", "float32 int32", span=POSITIVE)
def pow_(d: Draft, x: Tensor) -> Tensor:
    return d.apply("pow", x, partner(d, x, (0, 5) if d.type == "int32" else (-2, 3)))


@recipe("SQUARED_DIFFERENCE", "int8 float32 int32", span=(-20, 20))
def squared_difference(d: Draft, x: Tensor) -> Tensor:
    return d.compute("squared_difference", x, partner(d, x, (-20, 20)))


def _of_alike(op: str, d: Draft, x: Tensor) -> Tensor:
    return d.apply(op, x, partner(d, x, alike=True))


recipe("MINIMUM", NUMERIC, (0, 5), links=True)(partial(_of_alike, "minimum"))
recipe("MAXIMUM", NUMERIC, (0, 5), links=True)(partial(_of_alike, "maximum"))
recipe("LOGICAL_AND", "bool")(partial(_of_alike, "logical_and"))
recipe("LOGICAL_OR", "bool")(partial(_of_alike, "logical_or"))
recipe("BITWISE_XOR", f"{QUANTIZED} int32")(partial(_of_alike, "bitwise_xor"))


@recipe("RIGHT_SHIFT", f"{QUANTIZED} int32")
def right_shift(d: Draft, x: Tensor) -> Tensor:
    x.quantization = None
    return d.apply(
        "right_shift", x, d.either(d.ints(d.rng.integers(0, 8 * x.dtype.itemsize, d.narrowed(x.shape)), x.dtype))
    )


@recipe("ATAN2", "float32")
def atan2(d: Draft, x: Tensor) -> Tensor:
    return d.apply("atan2", x, d.input(x.shape))


@recipe("ADD_N", "float32 int32")
def add_n(d: Draft, x: Tensor) -> Tensor:
    return d.apply("add_n", x, *(d.input(x.shape) for _ in range(d.between(1, 4))))


def _compare(op: str, d: Draft, x: Tensor) -> Tensor:
    # LiteRT compares quantized values through multipliers that must be below 1, hence the narrow span.
    other = partner(d, x, (-4, 4), alike=d.chance(0.7))
    if other in d.values and other.shape == x.shape:
        d.values[other] = np.where(d.rng.random(x.shape) < 0.3, d.values[x], d.values[other])
    return d.apply(op, x, other, out=Tensor(np.dtype(bool)))


for _name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    recipe(_name, ANY if "EQUAL" in (_name, _name[4:]) else NUMERIC, span=(-4, 4))(partial(_compare, _name.lower()))


@recipe("SELECT", ANY)
def select(d: Draft, x: Tensor) -> Tensor:
    condition = d.fed(Tensor.constant(d.rng.random(d.pick(x.shape, x.shape[:1], ())) < 0.5))
    return d.apply("select_rows", condition, x, d.input(x.shape, like=x), out=like(x))


@recipe("SELECT_V2", ANY, (1, 5))
def select_v2(d: Draft, x: Tensor) -> Tensor:
    condition = d.fed(Tensor.constant(d.rng.random(d.narrowed(x.shape)) < 0.5))
    return d.apply("select", condition, x, partner(d, x, alike=True), out=like(x))
