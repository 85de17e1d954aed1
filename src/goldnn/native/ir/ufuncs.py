"""NumPy's ufuncs as LLVM instructions. Each gives NumPy's result for every input, or raises `Untraceable`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.vectors import rarely
from goldnn.errors import Untraceable
from goldnn.native.ir.function import Function, Pointer
from goldnn.native.ir.value import Value, untyped

Emitter = Callable[..., Value]

_SPARE_ENTRIES = 32
"""After a table, since gathers and a target's `select` read past its end."""
_GATHER_INSTRUCTIONS = 40
"""A gather takes about as long as so many others."""
_QUOTIENT_BITS = 24
"""A float32 times a whole number of so many bits is exact in a double."""
_FLOAT32_RANGE_BITS = 277
"""From the least subnormal float32 to the greatest."""


def _choose(x: Value, signed: str, unsigned: str, floating: str) -> str:
    """The name that suits the type of `x`. An empty one means that there is no such instruction."""
    name = {"i": signed, "f": floating}.get(x.dtype.kind, unsigned)
    if not name:
        raise Untraceable(f"kernels have no {signed or floating} for {x.dtype}")
    return name


def _instruction(signed: str, unsigned: str, floating: str = "", gives: type | None = None) -> Emitter:
    return lambda a, b: a.derive(f"{_choose(a, signed, unsigned, floating)} {a}, {b.name}", gives)


def _add(a: Value, b: Value) -> Value:
    unsigned = "or" if a.dtype == bool else "add"
    return _instruction("add", unsigned, "fadd")(a, b)


def _rounding(name: str) -> Emitter:
    return lambda x: x.intrinsic(name) if x.dtype.kind == "f" else x


def _logical(name: str) -> Emitter:
    return lambda a, b: _instruction(name, name)(a.astype(bool), b.astype(bool))


def where(function: Function, condition: Any, a: Any, b: Any) -> Value:
    dtype = np.result_type(*(x if type(x) in (int, float, bool) else x.dtype for x in (a, b)))
    condition, a, b = function.aligned((condition, a, b), (bool, dtype, dtype))
    chosen: Value = a.derive(f"select {condition}, {a}, {b}")
    return chosen


def _extreme(name: str, beats: np.ufunc) -> Emitter:
    def emit(a: Value, b: Value) -> Value:
        if a.dtype.kind != "f":
            return a.intrinsic(_choose(a, f"s{name}", f"u{name}", ""), b)
        chosen = where(a.function, beats(b, a), b, a)  # a NaN in `a` comes through
        b_may_be_nan = b.number is None or np.isnan(b.number)
        return where(a.function, np.isnan(b), b, chosen) if b_may_be_nan else chosen

    return emit


def _shift(signed: str, unsigned: str) -> Emitter:
    def emit(x: Value, bits: Value) -> Value:
        width = 8 * x.dtype.itemsize
        shift = _instruction(signed, unsigned)
        if bits.number is not None and 0 <= bits.number < width:
            return shift(x, bits)
        # NumPy shifts everything out where LLVM's result would be undefined: two half shifts do the same.
        count = untyped(np.minimum(bits.astype(f"u{x.dtype.itemsize}"), width))
        return shift(shift(x, count >> 1), count - (count >> 1))

    return emit


def shift_right(x: Value, bits: Value) -> Value:
    """For a count that is known to be less than the width."""
    return _instruction("ashr", "lshr")(x, bits)


def _floor_divide(a: Any, b: Any) -> Any:
    if a.dtype.kind != "i":
        raise Untraceable(f"kernels have no floor division for {a.dtype}")
    divisor = np.where((b == 0) | (b == -1), 1, b)  # either may trap
    quotient = _instruction("sdiv", "")(a, divisor)
    is_inexact = quotient * divisor != a
    is_negative = (a ^ divisor) < 0
    floored = quotient - (is_inexact & is_negative).astype(a.dtype)  # sdiv rounds toward zero
    return np.where(b == 0, 0, np.where(b == -1, -a, floored))


def _fmod(a: Any, b: Any) -> Any:
    """The remainder with the dividend's sign. That of floats is exact: a long division in doubles."""
    if a.dtype.kind != "f":
        divisor = np.where((b == 0) | (b == -1), 1, b) if a.dtype.kind == "i" else np.maximum(b, 1)
        return _instruction("srem", "urem")(a, divisor)
    if a.dtype != np.float32:
        raise Untraceable(f"kernels have no remainder for {a.dtype}")
    dividend = abs(a).astype(np.float64)
    divisor = abs(b).astype(np.float64)

    def less_multiples(rest: Any, step: Any) -> Any:
        return rest - np.trunc(rest / step) * step

    def less_large_multiples() -> Any:
        rest = dividend
        for bits in reversed(range(_QUOTIENT_BITS, _FLOAT32_RANGE_BITS, _QUOTIENT_BITS)):
            rest = less_multiples(rest, divisor * 2.0**bits)
        return rest

    rest = rarely(dividend >= divisor * 2.0**_QUOTIENT_BITS, less_large_multiples, dividend)
    return np.where(dividend < divisor, a, np.copysign(less_multiples(rest, divisor).astype(np.float32), a))


def _remainder(a: Any, b: Any) -> Any:
    """The remainder with the divisor's sign."""
    rest = _fmod(a, b)
    moved = np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
    return np.copysign(moved, b) if a.dtype.kind == "f" else moved


def _power(x: Any, exponent: Any) -> Any:
    """Of integers, by squaring for each bit of the exponent."""
    if x.dtype.kind == "f":
        raise Untraceable("it needs the very bits of one of NumPy's functions")
    one = x.function.constant(1, x.dtype, x.lanes)
    with x.function.loop(0, 8 * x.dtype.itemsize, carried=[one, x, exponent]) as loop:
        product, square, bits = loop.carried
        loop.carried = [np.where(bits & 1 != 0, product * square, product), square * square, bits >> 1]
    return loop.carried[0]


def _absolute(x: Any) -> Any:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else np.where(x < 0, -x, x)


def _sign(x: Any) -> Any:
    sign = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return np.where(np.isnan(x), x, sign) if x.dtype.kind == "f" else sign


def _clip(_: Function, x: Any, low: Any, high: Any) -> Any:
    # NumPy allows whole-number bounds outside the range of the type.
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    low_is_idle = limits and type(low) is int and low <= limits.min
    high_is_idle = limits and type(high) is int and high >= limits.max
    if low is not None and not low_is_idle:
        x = np.maximum(x, low)
    if high is not None and not high_is_idle:
        x = np.minimum(x, high)
    return x


def _round(_: Function, x: Any, decimals: int = 0) -> Any:
    if decimals:
        raise Untraceable("kernels round only to whole numbers")
    return np.rint(x) if x.dtype.kind == "f" else x


def gather(table: Pointer, dtype: np.dtype[Any], index: Value) -> Value:
    """table[index] in every lane. The table must have three spare bytes at its end."""
    word = np.dtype(np.int32) if dtype.itemsize < 4 else dtype
    offsets: Value = index.astype(np.int32) * dtype.itemsize
    function = table.function
    if not index.lanes:
        return (table + offsets).load(dtype)
    addresses = function.pointer(f"getelementptr i8, {table}, {offsets}")
    blank = function.constant(0, word, index.lanes)
    everywhere = function.constant(True, bool, index.lanes)
    name = f"llvm.masked.gather.{blank.suffix}.v{index.lanes}p0"
    words = function.call(name, word, index.lanes, f"<{index.lanes} x ptr> {addresses.name}", everywhere, blank)
    function.work += _GATHER_INSTRUCTIONS * word.itemsize * index.lanes
    return words.astype(np.uint8).astype(dtype) if dtype.kind == "b" else words.astype(dtype)


@look_up.register(Value)
def _look_up(index: Any, table: Any) -> Any:
    # Unused lanes hold anything, so every index is brought into range.
    inside = np.clip(index.astype(np.int32), 0, table.size - 1)
    fits_in_32_bits = table.dtype == np.int64 and np.array_equal(table, table.astype(np.int32))
    entries = table.astype(np.int32) if fits_in_32_bits else table
    memory = index.function.table(np.append(entries, np.zeros(_SPARE_ENTRIES, entries.dtype)))
    found = None
    if entries.dtype == np.int32:
        found = index.function.select(memory, table.size, inside)
    if found is None:
        found = gather(memory, entries.dtype, inside)
    return found.astype(table.dtype)


Value.UFUNCS.update(
    {
        np.add: _add,
        np.subtract: _instruction("sub", "sub", "fsub"),
        np.multiply: _instruction("mul", "mul", "fmul"),
        np.true_divide: _instruction("", "", "fdiv"),
        np.power: _power,
        np.floor_divide: _floor_divide,
        np.remainder: _remainder,
        np.fmod: _fmod,
        np.bitwise_and: _instruction("and", "and"),
        np.bitwise_or: _instruction("or", "or"),
        np.bitwise_xor: _instruction("xor", "xor"),
        np.left_shift: _shift("shl", "shl"),
        np.right_shift: _shift("ashr", "lshr"),
        np.logical_and: _logical("and"),
        np.logical_or: _logical("or"),
        np.logical_xor: _logical("xor"),
        np.logical_not: lambda x: x.astype(bool) ^ True,
        np.invert: lambda x: x ^ x.function.constant(-1, x.dtype),
        np.equal: _instruction("icmp eq", "icmp eq", "fcmp oeq", bool),
        np.not_equal: _instruction("icmp ne", "icmp ne", "fcmp une", bool),
        np.less: _instruction("icmp slt", "icmp ult", "fcmp olt", bool),
        np.less_equal: _instruction("icmp sle", "icmp ule", "fcmp ole", bool),
        np.greater: _instruction("icmp sgt", "icmp ugt", "fcmp ogt", bool),
        np.greater_equal: _instruction("icmp sge", "icmp uge", "fcmp oge", bool),
        np.isnan: lambda x: x != x,
        np.minimum: _extreme("min", np.less),
        np.maximum: _extreme("max", np.greater),
        np.negative: lambda x: x.derive(f"fneg {x}") if x.dtype.kind == "f" else 0 - x,
        np.absolute: _absolute,
        np.sign: _sign,
        np.square: lambda x: x * x,
        np.sqrt: lambda x: x.intrinsic("sqrt"),
        np.copysign: lambda a, b: a.intrinsic("copysign", b),
        np.floor: _rounding("floor"),
        np.ceil: _rounding("ceil"),
        np.trunc: _rounding("trunc"),
        np.rint: _rounding("rint"),
    }
)
Value.FUNCTIONS.update({np.where: where, np.clip: _clip, np.round: _round})
