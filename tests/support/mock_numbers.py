"""A mock device's roundings and multipliers. Integers are int64, or Python's own where that might overflow."""

import numpy as np

LONGEST_SHIFT = 62
FAR_PAST_ANY_CLAMP = 2**59

# Given the whole number below a tie, whether the tie goes up.
TIES = {
    "up": lambda below: True,
    "down": lambda below: False,
    "away": lambda below: below >= 0,
    "toward_zero": lambda below: below < 0,
    "even": lambda below: below & 1 == 1,
    "odd": lambda below: below & 1 == 0,
}


def divide(numerator, denominator, rounding, plus=0):
    """numerator/denominator + plus, rounded to a whole number."""
    below = numerator // denominator
    rest = numerator - below * denominator
    below = below + plus
    if rounding == "floor":
        return below
    if rounding == "truncate":
        return below + ((rest > 0) & (below < 0))
    lack = denominator - rest
    return below + ((rest > lack) | ((rest == lack) & TIES[rounding](below)))


def whole(real, rounding):
    """Floats, rounded to int64."""
    halves = np.clip(2 * np.asarray(real, np.float64), -FAR_PAST_ANY_CLAMP, FAR_PAST_ANY_CLAMP)
    # An even number of quarters is exact, and an odd one stands for all that lies between its neighbours.
    quarters = np.floor(halves).astype(np.int64) + np.ceil(halves).astype(np.int64)
    return divide(quarters, 4, rounding)


def weight(real, cut):
    """A positive constant, as a compiler stores it."""
    return whole(real, "floor" if cut else "up")


def narrow(sums, rule):
    """What the accumulator holds of an exact sum."""
    if rule.accumulator > LONGEST_SHIFT:  # no sum of 8-bit products and a 32-bit bias comes near
        return sums
    half = 1 << (rule.accumulator - 1)
    if rule.wraps:
        return ((sums + half) & (2 * half - 1)) - half
    return np.clip(sums, -half, half - 1)


def ratio(rule, first, second, output):
    """The real multiplier first·second/output, for each channel."""
    kind = np.float32 if rule.stepwise else np.float64
    return np.atleast_1d(np.asarray(first, kind) * np.asarray(second, kind) / kind(output)).astype(np.float64)


def split(real, rule):
    """(mantissa, shift) for each channel, such that real is about mantissa/2^shift."""
    exponent = np.frexp(real)[1].astype(np.int64)
    if rule.shared_shift:
        exponent = np.full_like(exponent, np.frexp(real.max())[1])
    mantissa = weight(np.ldexp(real, rule.bits - exponent), rule.cut)
    carry = mantissa >> rule.bits
    if rule.mantissa_saturates:
        return mantissa - carry, rule.bits - exponent
    if rule.shared_shift and carry.any():
        exponent = exponent + 1
        return weight(np.ldexp(real, rule.bits - exponent), rule.cut), rule.bits - exponent
    return mantissa >> carry, rule.bits - exponent - carry


def round_once(numerator, denominator, rule, zero):
    """numerator/denominator by the rule's last rounding, with the zero point."""
    if rule.zero_point == "after":
        return divide(numerator, denominator, rule.rounding) + zero
    return divide(numerator, denominator, rule.rounding, zero)


def multiply(values, mantissa, shift, rule, zero=0):
    """values·mantissa/2^shift + zero, by the rule's one or two roundings. Channels lie along the last axis."""
    peak = int(np.abs(values).max(initial=1)) * int(mantissa.max()) << max(-int(shift.min()), 0)
    if peak < 2 ** (LONGEST_SHIFT - 2):
        shift = np.minimum(shift, LONGEST_SHIFT)  # under a quarter is left, and then only its sign counts
    elif peak >= 2**LONGEST_SHIFT or shift.max() > LONGEST_SHIFT:
        values, mantissa, shift = (array.astype(object) for array in (values, mantissa, shift))
    product = values * (mantissa << np.maximum(-shift, 0))
    shift = np.maximum(shift, 0)
    if rule.first_rounding is None:
        result = round_once(product, 1 << shift, rule, zero)
    else:
        first = np.minimum(shift, rule.bits)
        second = shift - first
        early = zero if rule.zero_point == "before" else 0
        high = divide(product, 1 << first, rule.first_rounding, early << second)
        result = round_once(high, 1 << second, rule, zero - early)
    if result.dtype == object:
        return np.clip(result, -FAR_PAST_ANY_CLAMP, FAR_PAST_ANY_CLAMP).astype(np.int64)
    return result


def scale(values, real, rule, zero=0):
    """values·real + zero, by the rule's multiplier."""
    real = np.atleast_1d(real)
    if rule.multiplier == "fixed":
        return multiply(values, *split(real, rule), rule, zero)
    kind = np.float32 if rule.multiplier == "float32" else np.float64
    product = values.astype(kind) * real.astype(kind)
    if rule.zero_point == "after":
        return whole(product, rule.rounding) + zero
    return whole(product + kind(zero), rule.rounding)
