"""`explain_numbers`: what each rounding makes of one accumulator and one multiplier."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from goldnn.arithmetic import Profile, Rescale, Rule, names
from goldnn.arithmetic.fixed_point import MANTISSA_BITS
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FixedPoint, FloatingPoint, Offset, Rounding
from goldnn.arithmetic.roundings.fixed import MANTISSA_WIDTHS
from goldnn.errors import InputError

_CONV_KEY = "conv.int8.per-channel"
_ACCUMULATORS = range(-(2**63) + 1, 2**63)
_ZERO_POINTS = range(-(2**16), 2**16 + 1)
_LEAST_SHIFT = -MANTISSA_BITS
_MOST_STEPS = 2**28
"""Up to here, every rounding gives its result unclipped."""


@dataclass(frozen=True)
class Variant:
    """Roundings that differ only in their last mode."""

    rule: str
    """Their name, with `*` for that mode."""
    results: dict[str, int]
    """By mode."""
    is_plain: bool
    """Its mantissa is rounded to the nearest, and its zero point added last."""


@dataclass(frozen=True)
class Roundings:
    """Each result has the zero point added, and is not clamped."""

    accumulator: int
    real_multiplier: float
    multiplier: int
    """The mantissa: real_multiplier is multiplier * 2^(shift - bits), or is rounded to that."""
    shift: int
    bits: int
    zero_point: int
    exact: float
    named: dict[str, int]
    """By the name of each built-in or registered rounding."""
    variants: Sequence[Variant]
    arithmetic: str
    rule: str
    """That profile's, for an int8 convolution."""
    value: int
    """The result under that rule."""

    @property
    def results(self) -> dict[str, int]:
        """By the name of each rule, as a profile takes it."""
        results = {self.rule: self.value, **self.named}
        for variant in self.variants:
            results |= {variant.rule.replace("*", mode): value for mode, value in variant.results.items()}
        return results

    def giving(self, value: int) -> list[str]:
        """The rules whose result this is."""
        return [rule for rule, result in self.results.items() if result == value]

    def to_json(self) -> dict[str, Any]:
        facts = {name: value for name, value in asdict(self).items() if name not in ("named", "variants")}
        return {**facts, "results": self.results}


@dataclass(frozen=True)
class _Multiplier:
    """One that is not negative."""

    real: float
    bits: int
    parts: tuple[int, int] | None
    """The mantissa and the shift, if it was given so."""

    def rescale(self, rounding: Rounding) -> Rescale:
        rule = Rule(rounding)
        if self.parts is None:
            return Rescale.by(self.real, rule)
        mantissa, shift = map(np.asarray, self.parts)
        # The mantissa need not be normalized, and the shift decides where the first of two roundings falls.
        if isinstance(rounding, FixedPoint) and rounding.bits == self.bits:
            return Rescale(rule, rounding.from_parts(mantissa, shift))
        return Rescale.exactly(mantissa << (MANTISSA_BITS - self.bits), shift, rule)


def explain_numbers(
    accumulator: int,
    multiplier: int | float,
    shift: int | None = None,
    zero_point: int = 0,
    *,
    bits: int = MANTISSA_BITS,
    arithmetic: Profile | str | None = None,
) -> Roundings:
    """The result under every rounding.

    With a `shift`, the multiplier is a whole mantissa that stands for multiplier * 2^(shift - bits). Without one it is
    a real number, of which the fixed-point roundings make a mantissa of `bits` bits.
    """
    accumulator = _whole(accumulator, _ACCUMULATORS, "the accumulator")
    zero_point = _whole(zero_point, _ZERO_POINTS, "the zero point")
    bits = _whole(bits, MANTISSA_WIDTHS, "the mantissa's width")
    factor = _real_multiplier(multiplier, bits) if shift is None else _whole_multiplier(multiplier, shift, bits)
    sign = -1 if multiplier < 0 else 1
    product = accumulator * sign * factor.real
    if abs(product) >= _MOST_STEPS:
        fix = "" if shift is None else _shift_convention(int(shift), bits)
        raise InputError(f"the product is {product:.6g}, far outside every quantized type", fix)

    def result(rounding: Rounding, x: int = accumulator) -> int:
        rescale = factor.rescale(rounding)
        return int(rescale(rescale.widened(np.array([sign * x])), zero_point)[0])

    profile = Profile.of(arithmetic or "litert")
    rule = profile.rule(_CONV_KEY)
    held = int(rule.accumulator.limited(np.array([accumulator]))[0])
    methods = {**names.METHODS, **names.all_registered()}
    mantissa, right_shift = factor.rescale(FixedPoint(bits=bits)).constants[:2]
    return Roundings(
        accumulator=accumulator,
        real_multiplier=sign * factor.real,
        multiplier=sign * int(mantissa),
        shift=bits - int(right_shift),
        bits=bits,
        zero_point=zero_point,
        exact=product + zero_point,
        named={name: result(method) for name, method in methods.items() if isinstance(method, Rounding)},
        variants=[
            Variant(name, {_word(mode): result(replace(rounding, mode=mode)) for mode in Mode}, is_plain)
            for name, rounding, is_plain in _variants(factor, zero_point)
        ],
        arithmetic=profile.name,
        rule=str(rule),
        value=result(rule.rounding, held),
    )


def _whole(number: object, allowed: range, what: str, fix: str = "") -> int:
    if not isinstance(number, Integral):
        raise InputError(f"{what} is {number!r}, which is no whole number", fix)
    if int(number) not in allowed:
        raise InputError(f"{what} is {number}, which is outside {allowed[0]}..{allowed[-1]}", fix)
    return int(number)


def _shift_convention(shift: int, bits: int) -> str:
    convention = f"the shift is a signed exponent, as in multiplier * 2^(shift - {bits})"
    return f"{convention}, so for product >> {shift} give {bits - shift}" if shift > 0 else convention


def _real_multiplier(multiplier: object, bits: int) -> _Multiplier:
    if isinstance(multiplier, Integral) and abs(int(multiplier)) > 1:
        fix = f"give one, or write {multiplier}.0 for a real multiplier"
        raise InputError(f"the multiplier {multiplier} is a whole mantissa, and has no shift", fix)
    if not isinstance(multiplier, Real) or not math.fabs(multiplier) < 2**bits:
        raise InputError(f"the multiplier is {multiplier!r}, which is no real number under 2^{bits}")
    return _Multiplier(math.fabs(multiplier), bits, None)


def _whole_multiplier(multiplier: object, shift: object, bits: int) -> _Multiplier:
    fix = f"with a shift it is a mantissa of {bits} bits; a real multiplier takes no shift"
    mantissa = abs(_whole(multiplier, range(-(2**bits), 2**bits + 1), "the multiplier", fix))
    fix = _shift_convention(int(shift), bits) if isinstance(shift, Integral) else ""
    exponent = _whole(shift, range(_LEAST_SHIFT, bits + 1), "the shift", fix)
    return _Multiplier(math.ldexp(mantissa, exponent - bits), bits, (mantissa, exponent))


def _word(choice: Mode | Offset) -> str:
    return choice.name.lower().replace("_", "-")


def _variants(factor: _Multiplier, zero_point: int) -> Iterator[tuple[str, FixedPoint | FloatingPoint, bool]]:
    """The name of each, one of its roundings, and whether it is plain."""
    width = [] if factor.bits == MANTISSA_BITS else [f"bits={factor.bits}"]
    for offset in Offset if zero_point else [Offset.AFTER]:
        is_after = offset is Offset.AFTER
        last = ["mode=*"] if is_after else ["mode=*", f"zero-point={_word(offset)}"]
        for mantissa in [Mode.AWAY] if factor.parts else [Mode.AWAY, Mode.FLOOR]:
            cut = ["mantissa=floor"] if mantissa is Mode.FLOOR else []
            for first in (None, *Mode):
                settings = [*width, *cut, *([f"first={_word(first)}"] if first else []), *last]
                rounding = FixedPoint(first=first, bits=factor.bits, mantissa=mantissa, zero_point=offset)
                yield f"fixed({', '.join(settings)})", rounding, is_after and not cut
        for precision in (np.float32, np.float64):
            yield f"{np.dtype(precision)}({', '.join(last)})", FloatingPoint(precision, zero_point=offset), is_after
