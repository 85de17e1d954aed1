"""Recipes for operators that work element by element."""

from functools import partial
from typing import Any

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder, Span, result_of
from goldnn.cases.generator.recipes import ANY, EIGHT_BIT, NUMERIC, QUANTIZED, REAL, recipe
from goldnn.graph import ElementType, Quantization, Tensor
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, Clamp, centered, dequantize

POSITIVE: Span = (0.05, 12)
SIGNED = "int8 int16 float32"


def with_range(builder: CaseBuilder, low: float, high: float) -> Tensor:
    """The result of an operator whose range TFLite fixes. int16 is symmetric, whatever the range."""
    if not builder.quantized:
        return Tensor(builder.dtype)
    if builder.is_for_onnx and builder.chance():
        return builder.fitted(np.array([low, high]))
    if builder.type == "int16":
        return builder.tensor(2.0**-15, 0)
    scale = (high - low) / 256**builder.dtype.itemsize
    least_stored = Tensor(builder.dtype).limits[0]
    return builder.tensor(scale, least_stored - round(low / scale))


def _unary(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply_fitted(op, x)


def _from_c_library(op: str, builder: CaseBuilder, x: Tensor, **attributes: Any) -> Tensor:
    """A table comes from the platform's C library, so inputs whose result hangs on its last bits are replaced."""
    if not builder.quantized:
        return builder.apply(op, x, like=x, **attributes)
    out = builder.fitted(builder.real_result(op, x, **attributes))
    nudged = (Quantization(out.scale * (1 + nudge), out.zero_point) for nudge in (-(2**-21), 2**-21))
    above, below = (
        result_of(op, builder.with_value(x), out=Tensor(builder.dtype, None, each), **attributes) for each in nudged
    )
    if (steady := builder.values[x][above == below]).size:
        builder.values[x] = np.where(above == below, builder.values[x], steady[0])
    return builder.apply(op, x, out=out, **attributes)


recipe("ELU", "int8 float32")(partial(_from_c_library, "elu"))
recipe("EXP", SIGNED, span=(-6, 3))(partial(_from_c_library, "exp"))
recipe("LOG", SIGNED, span=POSITIVE)(partial(_from_c_library, "log"))
recipe("ABS", f"{SIGNED} int32", chainable=True)(partial(_unary, "abs"))
recipe("HARD_SWISH", f"{EIGHT_BIT} float32", chainable=True)(partial(_unary, "hard_swish"))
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


def _clamp(clamp: Clamp, builder: CaseBuilder, x: Tensor) -> Tensor:
    if builder.chance(0.3):
        return builder.apply("clamp", x, clamp=clamp)
    return builder.apply_fitted("clamp", x, clamp=clamp)


recipe("RELU", REAL, chainable=True)(partial(_clamp, RELU))
recipe("RELU6", REAL, chainable=True)(partial(_clamp, RELU6))
recipe("RELU_N1_TO_1", f"{EIGHT_BIT} float32", chainable=True)(partial(_clamp, RELU1))
recipe("RELU_0_TO_1", f"{EIGHT_BIT} float32", chainable=True)(partial(_clamp, (0.0, 1.0)))


@recipe("LOGISTIC", REAL, chainable=True)
def logistic(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("logistic", x, out=with_range(builder, 0, 1))


@recipe("TANH", REAL, chainable=True)
def tanh(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("tanh", x, out=with_range(builder, -1, 1))


@recipe("GELU", REAL)
def gelu(builder: CaseBuilder, x: Tensor) -> Tensor:
    return _from_c_library("gelu", builder, x, approximate=builder.chance())


@recipe("LEAKY_RELU", REAL, chainable=True)
def leaky_relu(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply_fitted(
        "leaky_relu", x, alpha=builder.pick(0.125, 0.5, builder.log_uniform(0.01, 2), -builder.log_uniform(0.01, 2))
    )


@recipe("PRELU", REAL, chainable=True)
def prelu(builder: CaseBuilder, x: Tensor) -> Tensor:
    alpha = builder.random(builder.pick(x.shape[-1:], builder.broadcastable(x.shape)), (-1.5, 1.5))
    if builder.type == "int16":  # its slopes have 8 bits, like other weights
        alpha = Tensor.constant((alpha.data >> 8).astype(np.int8), Quantization(alpha.scale * 256))
    return builder.apply_fitted("prelu", x, alpha)


@recipe("QUANTIZE", QUANTIZED, None)
def quantize(builder: CaseBuilder) -> Tensor:
    x = builder.random(builder.shape(builder.between(1, 4)))
    if builder.chance():
        targets = ("int8", "int16") if builder.type == "int16" else ("uint8", "int8", "int16")
        builder.dtype = np.dtype(builder.pick(*targets))
        return builder.apply_fitted("convert", builder.as_input(x))
    # Ties and their float32 neighbours, with a few values far outside the range.
    steps = builder.rng.choice([0.5, 0.5, -0.5, 0, 0.3, 300, -300], x.shape).astype("f4")
    values = dequantize(x) + np.float32(x.scale) * steps
    values = np.nextafter(values, values + builder.rng.choice([-1, 0, 0, 1], x.shape).astype("f4"))
    return builder.apply("convert", builder.as_input(Tensor.constant(values)), like=x)


@recipe("DEQUANTIZE", f"{QUANTIZED} float16")
def dequantizing(builder: CaseBuilder, x: Tensor) -> Tensor:
    if builder.type == "float16":
        x.element = ElementType.of(np.float16)
        builder.values[x] = builder.values[x].astype(np.float16)
    return builder.apply("convert", x, out=Tensor(np.float32))


@recipe("CAST", ANY, span=(0, 100))
def cast(builder: CaseBuilder, x: Tensor) -> Tensor:
    x.quantization = None
    return builder.apply("cast", x, out=Tensor(np.dtype(builder.pick(*ANY.split()))))


def second_operand(builder: CaseBuilder, x: Tensor, span: Span | None = None, alike: bool = False) -> Tensor:
    """A second operand: an earlier tensor (a residual connection), or a new one that may have to be broadcast."""
    earlier = [t for t in builder.values if t is not x and (t.dtype, t.shape) == (x.dtype, x.shape)]
    if earlier and not span and not alike and builder.chance(0.8):
        return builder.pick(*earlier)
    shape = x.shape if builder.chance() else builder.broadcastable(x.shape)
    return builder.input_or_constant(builder.random(shape, span, x if alike else None), probability=0.7)


def _with_activation(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    operands = builder.sample([x, second_operand(builder, x)], 2)
    clamp = builder.pick(RELU, NO_CLAMP) if builder.plain_integers else builder.activation()
    return builder.apply_fitted(op, *operands, clamp=clamp)


for _name in ("ADD", "SUB", "MUL"):
    recipe(_name, NUMERIC, (0, 5), chainable=True)(partial(_with_activation, _name.lower()))


def _divisor(builder: CaseBuilder, x: Tensor) -> Tensor:
    low, high = (1, 300) if builder.plain_integers else (0.5, 8)
    is_positive = builder.quantized or builder.chance()
    return second_operand(builder, x, (low, high) if is_positive else (-high, -low))


@recipe("DIV", f"{REAL} int32")
def div(builder: CaseBuilder, x: Tensor) -> Tensor:
    divisor = _divisor(builder, x)
    clamp = builder.activation()
    if not builder.quantized:
        return builder.apply("div", x, divisor, clamp=clamp)
    # LiteRT shifts by more than 31 bits where a quotient is less than a step or two.
    quotients = builder.real_result("div", x, divisor)
    dividends = centered(builder.with_value(x))
    out = builder.fitted(quotients)
    is_small = np.abs(quotients) < 2 * out.scale
    builder.values[x] = np.where(is_small, builder.values[x].flat[np.abs(dividends).argmax()], builder.values[x])
    return builder.apply("div", x, divisor, out=out, clamp=clamp)


def _floored(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    """These work on stored values, whatever the scales."""
    if x.is_float:
        return builder.apply(op, x, _divisor(builder, x))
    x.quantization = None
    divisors = builder.integers(builder.broadcastable(x.shape), 2, 127) * builder.pick(1, -1)
    return builder.apply(op, x, builder.input_or_constant(builder.ints(divisors, x.dtype)))


recipe("FLOOR_DIV", f"{SIGNED} int32")(partial(_floored, "floor_div"))
recipe("FLOOR_MOD", f"{SIGNED} int32 int64")(partial(_floored, "floor_mod"))


@recipe("POW", "float32 int32", span=POSITIVE)
def pow_(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("pow", x, second_operand(builder, x, (0, 5) if builder.type == "int32" else (-2, 3)))


@recipe("SQUARED_DIFFERENCE", "int8 float32 int32", span=(-20, 20))
def squared_difference(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply_fitted("squared_difference", x, second_operand(builder, x, (-20, 20)))


def _of_alike(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply(op, x, second_operand(builder, x, alike=True))


recipe("MINIMUM", NUMERIC, (0, 5), chainable=True)(partial(_of_alike, "minimum"))
recipe("MAXIMUM", NUMERIC, (0, 5), chainable=True)(partial(_of_alike, "maximum"))
recipe("LOGICAL_AND", "bool")(partial(_of_alike, "logical_and"))
recipe("LOGICAL_OR", "bool")(partial(_of_alike, "logical_or"))
recipe("BITWISE_XOR", f"{QUANTIZED} int32")(partial(_of_alike, "bitwise_xor"))


@recipe("RIGHT_SHIFT", f"{QUANTIZED} int32")
def right_shift(builder: CaseBuilder, x: Tensor) -> Tensor:
    x.quantization = None
    counts = builder.rng.integers(0, 8 * x.dtype.itemsize, builder.broadcastable(x.shape))
    return builder.apply("right_shift", x, builder.input_or_constant(builder.ints(counts, x.dtype)))


@recipe("ATAN2", "float32")
def atan2(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("atan2", x, builder.input(x.shape))


@recipe("ADD_N", "float32 int32")
def add_n(builder: CaseBuilder, x: Tensor) -> Tensor:
    return builder.apply("add_n", x, *(builder.input(x.shape) for _ in range(builder.between(1, 4))))


def _compare(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    # LiteRT compares quantized values through multipliers that must be below 1, hence the narrow span.
    other = second_operand(builder, x, (-4, 4), alike=builder.chance(0.7))
    if other in builder.values and other.shape == x.shape:
        builder.values[other] = np.where(builder.rng.random(x.shape) < 0.3, builder.values[x], builder.values[other])
    return builder.apply(op, x, other, out=Tensor(bool))


for _name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    _types = ANY if _name in ("EQUAL", "NOT_EQUAL") else NUMERIC
    recipe(_name, _types, span=(-4, 4))(partial(_compare, _name.lower()))


@recipe("SELECT", ANY)
def select(builder: CaseBuilder, x: Tensor) -> Tensor:
    condition = builder.as_input(Tensor.constant(builder.rng.random(builder.pick(x.shape, x.shape[:1], ())) < 0.5))
    return builder.apply("select_rows", condition, x, builder.input(x.shape, like=x), like=x)


@recipe("SELECT_V2", ANY, (1, 5))
def select_v2(builder: CaseBuilder, x: Tensor) -> Tensor:
    condition = builder.as_input(Tensor.constant(builder.rng.random(builder.broadcastable(x.shape)) < 0.5))
    return builder.apply("select", condition, x, second_operand(builder, x, alike=True), like=x)
