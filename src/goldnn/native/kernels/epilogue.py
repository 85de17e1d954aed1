"""The epilogue of a layer's kernel: rescale vectors of sums, narrow them to the result's type, and clamp them.

The code depends only on an `EpilogueSpec`. The numbers arrive as two arguments, which lowering/epilogue.py fills:

    tables   for each block of channels, one vector of each parameter:   [start][slope][addend] [start][slope]...
    limits   three 32-bit words for the whole layer:                     [zero point][least][greatest]

If the results go through a table of bytes, that follows the limits, at `TABLE_OFFSET`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from goldnn.arithmetic import Rescale, Rule
from goldnn.native.ir import Pointer, Value, concatenate, untyped
from goldnn.native.ir.ufuncs import shift_right
from goldnn.native.kernels import KernelBuilder
from goldnn.native.targets import Target
from goldnn.native.targets.generic import WHOLE_FLOAT, WHOLE_FLOAT_BITS, nearest_int32

Method = Literal["none", "fma", "fma16", "floats", "high", "even", "inward", "floor", "float", "rule", "quantize"]
"""How a sum x is rescaled. lowering/requantize.py chooses the method and proves it exact.

    none    the sums are the results
    fma     the low bits of x * slope + addend, with the bits of x read as a float; below `edge`, x first jumps;
            so it does below a `lower edge`; a second multiply-add by a `chained slope` adds to the first
    fma16   the same, where it is known to fit in 16 bits
    floats  floor(x * high + (x * low + nudge)), with both multiply-adds rounded down
    high    (x * boost * multiplier + nudge) >> 32 >> shift
    even    x * factor + offset in float32, to the nearest whole number, ties to even; with an `origin`, the product is
            x * factor + origin in one multiply-add, with the bits of x read as a float
    inward  the same, with ties toward zero
    floor   floor(x * factor + offset + nudge) in float32, with the last sum rounded down
    float   x * factor in the factor's precision, rounded as the rule does
    rule    the definition's own formula
    quantize   x / divisor, or x * factor + x * rest, for any float x, to the nearest whole number, ties to even

A parameter `negative`, if there is one, replaces the nudge or the addend for negative sums. Before the method, x
is held from `least` to `greatest` or cut to the bits of `mask`, as a narrow accumulator does, and `move` is added.
`late` is added to the method's result.
"""

SECOND = "second "
"""What the names of a second method's parameters begin with."""

CHAINED = "chained "
"""What the names of a second multiply-add's parameters begin with."""

EDGES = ("", "lower ")
"""What the names begin with of the parameters for the sums below each edge."""

OPERAND = "operand "
"""What the names of a formula's parameters begin with."""

TABLE_OFFSET = 64

FMA_METHODS = ("fma", "fma16")

_JUST_UNDER_ONE = 1 - 2.0**-24

LANE_BYTES = 4
"""The size of one sum."""

ParameterVectors = dict[str, Value]


def results_per_lane(result: np.dtype[Any]) -> int:
    """How many results take the room of one sum, and so how many vectors of sums fill one vector of results."""
    return max(LANE_BYTES // result.itemsize, 1)


@dataclass(frozen=True)
class Formula:
    """A function that is applied to each vector of sums. Those with equal keys emit the same code."""

    name: str
    key: Hashable
    emit: Callable[[Value, ParameterVectors], Value] = field(compare=False)


@dataclass(frozen=True)
class EpilogueSpec:
    """All that shapes an epilogue's code. Layers with equal specs can share a kernel."""

    method: Method
    parameters: tuple[tuple[str, np.dtype[Any]], ...]
    """The vectors that each block of channels has in its table. The first, `start`, holds the sums' initial values."""
    result: np.dtype[Any]
    adds_zero_point: bool
    clamps_low: bool
    clamps_high: bool
    second_method: Method | None = None
    """If set, its result is added to the first method's, or replaces it where its x is under its parameter `below`."""
    rule: Rule | None = None
    zero_point: int = 0
    """Both only for the methods `float` and `rule`."""
    formula: Formula | None = None
    """It comes before the method."""
    looks_up: bool = False

    @property
    def name(self) -> str:
        steps = [self.formula.name if self.formula else "", self.method, "table" if self.looks_up else ""]
        return "+".join(filter(None, steps)).removesuffix("+none")

    def method_of(self, parameter: str) -> Method | None:
        return self.second_method if parameter.startswith(SECOND) else self.method

    def table_bytes(self, lanes: int) -> int:
        return lanes * sum(dtype.itemsize for _, dtype in self.parameters)


class LimitVectors(NamedTuple):
    """The words of the argument `limits`, each in every lane."""

    zero_point: Value
    low: Value
    high: Value


class EpilogueEmitter:
    """Emits an epilogue inside one kernel."""

    def __init__(self, k: KernelBuilder, spec: EpilogueSpec, target: Target) -> None:
        self.spec = spec
        self.target = target
        self.group = results_per_lane(spec.result)
        """How many vectors of sums fill one vector of results."""
        self._limits = k.address("limits")

    def load_start(self, table: Pointer) -> Value:
        _, dtype = self.spec.parameters[0]
        return table.load(dtype, self.target.lanes)

    def load_parameters(self, table: Pointer) -> ParameterVectors:
        vectors = {}
        offset = 0
        for name, dtype in self.spec.parameters:
            vectors[name] = (table + offset).load(dtype, self.target.lanes)
            offset += self.target.lanes * dtype.itemsize
        return vectors

    def load_limits(self) -> LimitVectors:
        vectors = []
        for index in range(len(LimitVectors._fields)):
            word = (self._limits + LANE_BYTES * index).load(np.int32)
            vectors.append(word.splat(self.target.lanes))
        return LimitVectors(*vectors)

    def results(self, sums: Sequence[Value], parameters: ParameterVectors, limits: LimitVectors) -> Value:
        """At most `group` vectors of sums of the same channels, as one vector of stored results."""
        scaled = [self._rescale(x, parameters) for x in sums]
        packed = self._narrow(scaled, limits.zero_point)
        if self.spec.clamps_low:
            packed = _clamp(packed, limits.low.view(self.spec.result), np.less)
        if self.spec.clamps_high:
            packed = _clamp(packed, limits.high.view(self.spec.result), np.greater)
        if self.spec.looks_up:
            return self.target.look_up(self._limits + TABLE_OFFSET, packed.astype(np.uint8)).astype(packed.dtype)
        return packed

    def _rescale(self, x: Value, parameters: ParameterVectors) -> Value:
        spec = self.spec
        x = spec.formula.emit(x, parameters) if spec.formula else _accumulated(x, parameters)
        result = self._by_method(spec.method, x, parameters)
        if spec.second_method is None:
            return result
        own = _with_prefix(SECOND, parameters)
        moved = x + own["move"]
        first = _as_integer(spec.method, result)
        second = _as_integer(spec.second_method, self._by_method(spec.second_method, moved, own))
        joined: Value = untyped(np.where(moved < own["below"], second, first) if "below" in own else first + second)
        return joined

    def _by_method(self, method: Method, x: Value, parameters: ParameterVectors) -> Value:
        match method:
            case "none":
                return x
            case "fma" | "fma16":
                return _by_single_fma(x, parameters)
            case "floats":
                return _by_two_fmas(self.target, x, parameters)
            case "high":
                return _by_high_half(self.target, x, parameters)
            case "even":
                return _with_late_bias(nearest_int32(_float32_product(x, parameters)), parameters)
            case "inward":
                return _with_late_bias(_by_float_toward_zero(x, parameters), parameters)
            case "floor":
                return _with_late_bias(_by_floored_product(self.target, x, parameters), parameters)
            case "float":
                return _with_late_bias(_by_float_rule(self.spec, x, parameters), parameters)
            case "rule":
                return _by_definition(self.spec, x, parameters)
            case "quantize":
                return self.target.round_saturating(_in_steps(x, parameters))

    def _narrow(self, scaled: Sequence[Value], zero_point: Value) -> Value:
        spec = self.spec
        if spec.method in FMA_METHODS and spec.second_method is None:
            return self.target.narrow_floats(scaled, spec.result, fit_in_words=spec.method == "fma16")
        if spec.result.itemsize >= scaled[0].dtype.itemsize:
            return concatenate(scaled)
        offset = zero_point.view(np.int16) if spec.adds_zero_point else None
        return self.target.narrow(scaled, offset, spec.result)


def _with_prefix(prefix: str, parameters: ParameterVectors) -> ParameterVectors:
    return {name.removeprefix(prefix): vector for name, vector in parameters.items() if name.startswith(prefix)}


def _accumulated(x: Any, parameters: ParameterVectors) -> Value:
    if "least" in parameters:
        x = np.minimum(np.maximum(x, untyped(parameters["least"])), untyped(parameters["greatest"]))
    if "mask" in parameters:
        x = x & parameters["mask"]
    moved: Value = x + parameters["move"] if "move" in parameters else x
    return moved


def _as_integer(method: Method, result: Value) -> Any:
    return result - WHOLE_FLOAT_BITS if method in FMA_METHODS else result


def _clamp(results: Value, bound: Value, is_beyond: np.ufunc) -> Value:
    limit = bound.part(0, results.lanes)
    clamped: Value = untyped(np.where(is_beyond(results, limit), limit, results))
    return clamped


def _by_single_fma(x: Any, parameters: ParameterVectors) -> Value:
    total: Any = parameters["addend"]
    is_below = {side: x < parameters[side + "edge"] for side in EDGES if side + "edge" in parameters}
    for side, mask in is_below.items():
        total = np.where(mask, parameters[side + "negative"], total)

    terms = [(x, parameters)]
    if chained := _with_prefix(CHAINED, parameters):
        terms.append((x + chained["move"], chained))
    for bits, own in terms:
        jumped = bits
        for side, mask in is_below.items():
            if side + "jump" in own:
                jumped = np.where(mask, bits + own[side + "jump"], jumped)
        total = jumped.view(np.float32).intrinsic("fma", own["slope"], total)
    whole: Value = total.view(np.int32)
    return whole


def _by_two_fmas(target: Target, x: Value, parameters: ParameterVectors) -> Value:
    nudge: Any = parameters["nudge"]
    if "negative" in parameters:
        nudge = np.where(x < 0, parameters["negative"], nudge)
    as_float = x.astype(np.float32)
    fraction = target.multiply_add_down(as_float, parameters["low"], nudge)
    total = target.multiply_add_down(as_float, parameters["high"], fraction)
    return target.floor_to_int(total)


def _by_high_half(target: Target, x: Value, parameters: ParameterVectors) -> Value:
    if "boost" in parameters:
        x = x * parameters["boost"]
    high_half = target.multiply_high(x, parameters["multiplier"], parameters["nudge"], parameters.get("negative"))
    return shift_right(high_half, parameters["shift"])


def _float32_product(x: Value, parameters: ParameterVectors) -> Value:
    scaled: Value
    if "origin" in parameters:
        scaled = x.view(np.float32).intrinsic("fma", parameters["factor"], parameters["origin"])
    else:
        scaled = x.astype(np.float32) * parameters["factor"]
    return scaled + parameters["offset"] if "offset" in parameters else scaled


def _in_steps(x: Value, parameters: ParameterVectors) -> Value:
    if "rest" in parameters:
        return x.intrinsic("fma", parameters["factor"], x * parameters["rest"])
    steps: Value = x / parameters["divisor"] if "divisor" in parameters else x * parameters["factor"]
    return steps


def _by_floored_product(target: Target, x: Value, parameters: ParameterVectors) -> Value:
    scaled: Any = _float32_product(x, parameters)
    nudge: Any = parameters["nudge"]
    if "negative" in parameters:
        nudge = np.where(scaled < parameters["edge"], parameters["negative"], nudge)
    one = x.function.constant(1, np.float32, x.lanes)
    return target.floor_to_int(target.multiply_add_down(scaled, one, nudge))


def _by_float_toward_zero(x: Value, parameters: ParameterVectors) -> Value:
    """Inside the multiply-add, each float moves toward zero by less than its last bit, so only ties cross a half."""
    scaled = _float32_product(x, parameters)
    shrink = x.function.constant(_JUST_UNDER_ONE, np.float32, x.lanes)
    whole = x.function.constant(WHOLE_FLOAT, np.float32, x.lanes)
    rounded: Value = scaled.intrinsic("fma", shrink, whole).view(np.int32) - WHOLE_FLOAT_BITS
    return rounded


def _by_float_rule(spec: EpilogueSpec, x: Any, parameters: ParameterVectors) -> Value:
    assert spec.rule is not None
    factor = parameters["factor"]
    rounded: Value = untyped(
        spec.rule.float_rounding.moderate_to_int32(x.astype(factor.dtype) * factor, spec.zero_point)
    )
    return rounded


def _by_definition(spec: EpilogueSpec, x: Any, parameters: ParameterVectors) -> Value:
    """Traces the rule's NumPy formula."""
    assert spec.rule is not None
    constants = [vector for name, vector in parameters.items() if name.startswith("constant")]
    scaled = _with_late_bias(untyped(Rescale(spec.rule, untyped(constants))(x, spec.zero_point)), parameters)
    saturated: Value = untyped(np.clip(untyped(scaled), -(2**31), 2**31 - 1))
    return saturated.astype(np.int32)


def _with_late_bias(scaled: Value, parameters: ParameterVectors) -> Value:
    return scaled + parameters["late"] if "late" in parameters else scaled
