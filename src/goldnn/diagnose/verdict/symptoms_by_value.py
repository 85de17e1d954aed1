"""Symptoms that show in what the wrong values are: stuck, shifted, scaled, or at the ends of their range."""

import numpy as np

from goldnn.diagnose.verdict.evidence import Evidence

_FEWEST_VALUES = 3
"""Fewer make no pattern."""
_FEWEST_PER_CHANNEL = 8
"""With fewer, some constant for each channel would fit almost any error."""
_SATURATED_SHARE = 0.8
"""Of the wrong values."""


def not_finite(evidence: Evidence) -> str | None:
    count = np.count_nonzero(evidence.wrong & ~np.isfinite(evidence.actual))
    return f"{count:,} values are NaN or infinite" if count else None


def stuck_at_a_limit(evidence: Evidence) -> str | None:
    tensor = evidence.tensor
    value = evidence.actual.flat[0]
    # Zeros are more likely memory that was never written, even where zero is a limit.
    is_limit = tensor.is_quantized and value in tensor.limits and value not in (0, tensor.zero_point)
    if is_limit and _is_stuck(evidence):
        return f"saturated: every value is {value}"
    return None


def constant(evidence: Evidence) -> str | None:
    if _is_stuck(evidence):
        return f"constant: every value is {evidence.actual.flat[0]!s}, as if it never ran"
    return None


def _is_stuck(evidence: Evidence) -> bool:
    should_vary = evidence.expected.min() < evidence.expected.max()
    return bool(should_vary and evidence.actual.min() == evidence.actual.max())


def sign_confusion(evidence: Evidence) -> str | None:
    if evidence.tensor.dtype not in (np.int8, np.uint8):
        return None
    expected = evidence.expected.astype(np.int32)
    low, high = evidence.tensor.limits
    # Rounding may carry a value across the point where it wraps, so the distance from 128 off is taken modulo 256.
    beyond_128 = (evidence.actual - expected) % 256 - 128
    wrapped = evidence.actual - beyond_128
    guesses = [wrapped, np.clip(expected + 128, low, high), np.clip(expected - 128, low, high)]
    if any(evidence.is_explained_by(guess) for guess in guesses):
        return "128 off: int8 taken for uint8, or the reverse"
    return None


def wrong_zero_point(evidence: Evidence) -> str | None:
    where = evidence.unclamped
    if np.count_nonzero(where) < _FEWEST_VALUES:
        return None
    offset = float(np.median(evidence.errors[where]))
    if not evidence.is_explained_by(evidence.expected + offset, where):
        return None
    if not evidence.tensor.is_quantized:
        return f"every value is off by {offset:+.4g}"
    zero_point = evidence.tensor.zero_point
    return f"a wrong zero point: {zero_point + round(offset)} in place of {zero_point}"


def wrong_scale(evidence: Evidence) -> str | None:
    where = evidence.unclamped
    zero_point = evidence.tensor.zero_point
    actual = evidence.actual.astype(float) - zero_point
    expected = evidence.expected.astype(float) - zero_point
    if np.count_nonzero(where) < _FEWEST_VALUES or not expected[where].any():
        return None
    factor = float(actual[where] @ expected[where] / (expected[where] @ expected[where]))  # by least squares
    # The expected values were rounded, and the guess scales that error too.
    scaled_rounding = abs(factor) if evidence.tensor.is_quantized else 0
    if evidence.is_explained_by(expected * factor + zero_point, where, extra_slack=scaled_rounding):
        return f"a wrong scale: the values are {factor:.3g} times what they should be"
    return None


def saturated(evidence: Evidence) -> str | None:
    if not evidence.tensor.is_quantized or evidence.wrong_count < _FEWEST_VALUES:
        return None
    at_limits = np.isin(evidence.actual, evidence.tensor.limits)
    if at_limits[evidence.wrong].mean() < _SATURATED_SHARE:
        return None
    expected_share = np.isin(evidence.expected, evidence.tensor.limits).mean()
    return f"saturated: {at_limits.mean():.0%} of the values are at the type's limits, not {expected_share:.0%}"


def missing_clamp(evidence: Evidence) -> str | None:
    extremes = [evidence.expected.min(), evidence.expected.max()]
    if evidence.wrong_count >= _FEWEST_VALUES and np.isin(evidence.expected[evidence.wrong], extremes).all():
        return "only values that should be clamped are wrong: a missing activation, or wrapping around"
    return None


def wrong_bias(evidence: Evidence) -> str | None:
    rank = evidence.wrong.ndim
    if rank < 2 or evidence.wrong.size < _FEWEST_PER_CHANNEL * evidence.wrong.shape[evidence.channel_axis]:
        return None
    other_axes = tuple(axis for axis in range(rank) if axis != evidence.channel_axis % rank)
    where = evidence.unclamped
    sums = np.where(where, evidence.errors, 0).sum(other_axes, keepdims=True)
    counts = np.maximum(where.sum(other_axes, keepdims=True), 1)
    if evidence.is_explained_by(evidence.expected + sums / counts, where):
        return "each channel is off by its own constant: a wrong bias, or a wrong zero point for the input"
    return None
