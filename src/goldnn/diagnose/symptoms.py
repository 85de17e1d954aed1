"""Recognizing common faults by the pattern of the wrong values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.measures import errors
from goldnn.graph import Tensor

_NEARLY_ALL = 0.97


@dataclass(frozen=True)
class Symptom:
    kind: str
    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Evidence:
    tensor: Tensor
    actual: Array
    expected: Array
    slack: Array
    """The error that rounding explains."""
    channel_axis: int = -1

    @cached_property
    def wrong(self) -> Array:
        return np.asarray(abs(errors(self.actual, self.expected)) > self.slack)

    @cached_property
    def unclamped(self) -> Array:
        """Where neither value sits at an end of its range, so that their difference means something."""
        if self.tensor.is_float:
            return np.asarray(np.isfinite(self.actual) & np.isfinite(self.expected) & (self.expected != 0))
        inside = [(values > values.min()) & (values < values.max()) for values in (self.actual, self.expected)]
        return np.asarray(inside[0] & inside[1])

    def explained_by(self, guess: Array, where: Array | None = None, extra: float = 0) -> bool:
        """Whether `guess` accounts for nearly all values, and for nearly all of the wrong ones."""
        fits = abs(errors(self.actual, guess)) <= self.slack + extra
        among = [fits, fits[self.wrong]] if where is None else [fits[where], fits[where & self.wrong]]
        return all(part.size and part.mean() >= _NEARLY_ALL for part in among)


def _not_finite(seen: Evidence) -> str | None:
    count = np.count_nonzero(seen.wrong & ~np.isfinite(seen.actual))
    return f"{count:,} values are NaN or infinite" if count else None


def _stuck(seen: Evidence) -> bool:
    return bool(seen.actual.min() == seen.actual.max() and seen.expected.min() < seen.expected.max())


def _stuck_at_a_limit(seen: Evidence) -> str | None:
    value = seen.actual.flat[0]
    is_limit = seen.tensor.is_quantized and value in seen.tensor.limits and value not in (0, seen.tensor.zero_point)
    return f"saturated: every value is {value}" if is_limit and _stuck(seen) else None


def _constant(seen: Evidence) -> str | None:
    return f"constant: every value is {seen.actual.flat[0]!s}, as if it never ran" if _stuck(seen) else None


def _sign_confusion(seen: Evidence) -> str | None:
    if seen.tensor.dtype in (np.int8, np.uint8):
        wide, (low, high) = seen.expected.astype(np.int32), seen.tensor.limits
        # Rounding may carry a value across the point where it wraps.
        wrapped = seen.actual - ((seen.actual - wide) % 256 - 128)
        if any(map(seen.explained_by, [wrapped, np.clip(wide + 128, low, high), np.clip(wide - 128, low, high)])):
            return "128 off: int8 taken for uint8, or the reverse"
    return None


def _rearrangements(expected: Array) -> Iterator[tuple[str, Array]]:
    yield "channels first where they should be last", np.moveaxis(expected, -1, 1)
    yield "channels last where they should be first", np.moveaxis(expected, 1, -1)
    first, *middle, last = expected.shape
    yield "read as channels first", np.moveaxis(expected.reshape(first, last, *middle), 1, -1)
    yield "the channels are reversed", expected[..., ::-1]
    for order in permutations(range(expected.ndim)) if expected.ndim <= 4 else ():
        yield f"the axes are in the order {list(order)}", expected.transpose(order)


def _layout(seen: Evidence) -> str | None:
    for words, moved in _rearrangements(seen.expected) if seen.expected.ndim > 1 else ():
        if seen.explained_by(moved.reshape(seen.expected.shape)):
            return f"swapped layout: {words}"
    return None


def _wrong_along(seen: Evidence, axis: int) -> Array:
    """The indexes along an axis at which anything is wrong."""
    return np.flatnonzero(np.moveaxis(seen.wrong, axis, 0).reshape(seen.wrong.shape[axis], -1).any(axis=1))


def _channel(seen: Evidence) -> str | None:
    if not seen.wrong.ndim:
        return None
    bad, channels = _wrong_along(seen, seen.channel_axis), seen.wrong.shape[seen.channel_axis]
    is_lone_value = np.count_nonzero(seen.wrong) == 1 and seen.wrong.size > channels
    if len(bad) == 1 < channels and not is_lone_value:
        return f"one bad channel: {bad[0]} of {channels}"
    if 1 < len(bad) <= channels // 4 and bad[0] == channels - len(bad):
        return f"bad channels: the last {len(bad)} of {channels}, as in the tail of a vector loop"
    return None


def _border(seen: Evidence) -> str | None:
    if seen.wrong.ndim != 4:
        return None
    places = np.count_nonzero(np.moveaxis(seen.wrong, seen.channel_axis, -1), axis=(0, 3))
    for width in range(1, min(places.shape) // 6 + 2):
        inside = places[width:-width, width:-width]
        if inside.size and not inside.any() and np.count_nonzero(seen.wrong) > 1:
            return f"a bad border, {width} wide: look at the padding and its value"
    return None


def _zero_point(seen: Evidence) -> str | None:
    where = seen.unclamped
    if np.count_nonzero(where) < 3:
        return None
    offset = float(np.median(errors(seen.actual, seen.expected)[where]))
    if not seen.explained_by(seen.expected + offset, where):
        return None
    if not seen.tensor.is_quantized:
        return f"every value is off by {offset:+.4g}"
    zero_point = seen.tensor.zero_point
    return f"a wrong zero point: {zero_point + round(offset)} in place of {zero_point}"


def _scale(seen: Evidence) -> str | None:
    where, zero_point = seen.unclamped, seen.tensor.zero_point
    actual, expected = (values.astype(float) - zero_point for values in (seen.actual, seen.expected))
    if np.count_nonzero(where) < 3 or not expected[where].any():
        return None
    factor = float(actual[where] @ expected[where] / (expected[where] @ expected[where]))
    if seen.explained_by(expected * factor + zero_point, where, extra=abs(factor) * seen.tensor.is_quantized):
        return f"a wrong scale: the values are {factor:.3g} times what they should be"
    return None


def _clamp(seen: Evidence) -> str | None:
    at_ends = np.isin(seen.expected[seen.wrong], [seen.expected.min(), seen.expected.max()])
    if at_ends.size > 2 and at_ends.all():
        return "only values that should be clamped are wrong: a missing activation, or wrapping around"
    return None


def _saturated(seen: Evidence) -> str | None:
    if not seen.tensor.is_quantized or np.count_nonzero(seen.wrong) < 3:
        return None
    actual, expected = (np.isin(values, seen.tensor.limits) for values in (seen.actual, seen.expected))
    if actual[seen.wrong].mean() >= 0.8:
        return f"saturated: {actual.mean():.0%} of the values are at the type's limits, not {expected.mean():.0%}"
    return None


def _bias(seen: Evidence) -> str | None:
    if seen.wrong.ndim < 2 or seen.wrong.size < 8 * seen.wrong.shape[seen.channel_axis]:
        return None
    others = tuple(axis for axis in range(seen.wrong.ndim) if axis != seen.channel_axis % seen.wrong.ndim)
    where = seen.unclamped
    sums = np.where(where, errors(seen.actual, seen.expected), 0).sum(others, keepdims=True)
    if seen.explained_by(seen.expected + sums / np.maximum(where.sum(others, keepdims=True), 1), where):
        return "each channel is off by its own constant: a wrong bias, or a wrong zero point for the input"
    return None


# The narrower explanations come first.
_RECOGNIZERS: list[tuple[str, Callable[[Evidence], str | None]]] = [
    ("not finite", _not_finite),
    ("saturated", _stuck_at_a_limit),
    ("constant", _constant),
    ("128 off", _sign_confusion),
    ("channel", _channel),
    ("layout", _layout),
    ("border", _border),
    ("zero point", _zero_point),
    ("scale", _scale),
    ("saturated", _saturated),
    ("clamp", _clamp),
    ("bias", _bias),
]


def recognize(seen: Evidence) -> Symptom:
    if seen.actual.shape != seen.expected.shape:
        return Symptom("shape", f"the shape is {list(seen.actual.shape)}, not {list(seen.expected.shape)}")
    if not seen.wrong.any():
        return Symptom("unknown", "the values are further off, on average, than rounding explains")
    quantization = seen.tensor.quantization
    if seen.tensor.dtype.kind in "iuf" and not (quantization and quantization.per_channel):
        with np.errstate(all="ignore"):
            for kind, recognizer in _RECOGNIZERS:
                if description := recognizer(seen):
                    return Symptom(kind, description)
    return Symptom(
        "unknown", f"{np.count_nonzero(seen.wrong):,} of {seen.wrong.size:,} values are wrong, in no known pattern"
    )
