"""Operand types as specs write them, and values as those types hold them."""

import difflib
import re
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import ModelError
from goldnn.graph import Shape
from goldnn.specs.record import DTYPES, ChannelScales, Operand

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SHAPE_STRING = re.compile(
    rf"\s*\{{\s*(?P<dims>(?:\d+\s*,\s*)*\d*)\s*\}}\s*(?:,\s*(?P<scale>{_NUMBER})f?\s*(?:,\s*(?P<zero>[-+]?\d+)\s*)?)?"
)
_ASYMMETRIC = ("TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED", "TENSOR_QUANT16_ASYMM")


class SymmPerChannelQuantParams(NamedTuple):
    """A scale for each index along `channelDim`. Hidden scales convert values, but stay off the operand."""

    channelDim: int
    scales: Sequence[float]
    hide: bool = False


class Encoding(NamedTuple):
    """A type without its shape."""

    type: str
    scale: float = 0.0
    zero_point: int = 0
    channels: SymmPerChannelQuantParams | None = None

    @classmethod
    def checked(
        cls, type_: str, scale: float = 0.0, zero_point: int = 0, channels: SymmPerChannelQuantParams | None = None
    ) -> "Encoding":
        if not isinstance(scale, Real) or not isinstance(zero_point, Real) or zero_point % 1:
            raise ModelError(f"{scale!r} and {zero_point!r} are not a scale and a zero point")
        if not isinstance(channels, SymmPerChannelQuantParams | None):
            raise ModelError(f"{channels!r} is not a SymmPerChannelQuantParams")
        return cls(known(type_, DTYPES, "operand type"), float(scale), int(zero_point), channels)

    def applied_to(self, operand: Operand, data: Array | None) -> Operand:
        channels = None
        if self.channels and not self.channels.hide:
            channels = ChannelScales(self.channels.channelDim, tuple(np.array(self.channels.scales, "f4").tolist()))
        return operand._replace(
            type=self.type,
            scale=float(np.float32(self.scale)),
            zero_point=self.zero_point,
            channel_quant=channels,
            data=data,
        )


def known(word: Any, words: Collection[str], kind: str) -> str:
    if isinstance(word, str) and word in words:
        return word
    by_folded = {known_word.casefold(): known_word for known_word in words}
    close = difflib.get_close_matches(str(word).casefold(), by_folded, 1)
    raise ModelError(f"there is no {kind} {word!r}", fix=f"did you mean {by_folded[close[0]]!r}?" if close else "")


def parse_type(description: Sequence[Any], channels: SymmPerChannelQuantParams | None) -> tuple[Encoding, Shape]:
    """A type's name and a shape string, or one sequence of its name, dims, scale and zero point."""
    match description:
        case [str(name), str(text)]:
            if not (found := _SHAPE_STRING.fullmatch(text)):
                raise ModelError(f"{text!r} is not a shape string", fix='write "{2, 3}" or "{2, 3}, 0.5f, 128"')
            shape = tuple(map(int, re.findall(r"\d+", found["dims"])))
            return Encoding.checked(name, float(found["scale"] or 0), int(found["zero"] or 0), channels), shape
        # One of Android's specs has a stray list after the type, which means nothing.
        case [[str(name), dims, *quantization]] | [[str(name), dims, *quantization], list()] if (
            len(quantization) <= 2 and np.ndim(dims) == 1
        ):
            if not all(isinstance(size, int | np.integer) and size >= 0 for size in dims):
                raise ModelError(f"the shape {list(dims)} must have whole numbers that are not negative")
            scale, zero_point = [*quantization, 0, 0][:2]
            return Encoding.checked(name, scale, zero_point, channels), tuple(map(int, dims))
    raise ModelError(
        f"{', '.join(map(repr, description))[:80] or 'nothing'} is not a type",
        fix='write ("TENSOR_FLOAT32", [2, 3]), or the two arguments "TENSOR_FLOAT32", "{2, 3}"',
    )


def held(values: Any, type_: str) -> Array:
    """Values in the type's own dtype, flat. Float16 stays float32 for now, so that a conversion rounds only once."""
    try:
        given = np.asarray(values).ravel()
    except ValueError as error:
        raise ModelError("its values are lists of unequal lengths", fix="give one flat list") from error
    if given.dtype.kind not in "biuf":
        raise ModelError(f"its values must be numbers, not {values!r:.60}")
    dtype = DTYPES[type_]
    with np.errstate(all="ignore"):
        stored = given.astype(np.float32 if dtype.kind == "f" else dtype)
    if dtype.kind != "f" and (changed := stored != given).any():
        raise ModelError(f"its value {given[changed][0]} at index {changed.argmax()} does not fit {type_}")
    return stored


def converted(operand: Operand, target: Encoding) -> Operand:
    """The operand's real values in another encoding. The arithmetic is float32, and ties round to even."""
    if operand.data is None:
        return target.applied_to(operand, None)
    values = operand.data.astype(np.float32) - np.float32(operand.zero_point)
    if operand.scale:
        values *= np.float32(operand.scale)
    if operand.channel_quant:
        values = values * _spread(operand.channel_quant.channel_dim, operand.channel_quant.scales, operand.dims)
    return target.applied_to(operand, encoded(values, target, operand.dims))


def encoded(values: Array, target: Encoding, dims: Shape) -> Array:
    if target.scale:
        values = values / np.float32(target.scale)
    if target.channels:
        values = values / _spread(target.channels.channelDim, target.channels.scales, dims)
    values = values + np.float32(target.zero_point)
    dtype = DTYPES[target.type]
    if dtype.kind in "iu":
        values = np.rint(values)
    if target.type in _ASYMMETRIC:
        values = values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif target.type == "TENSOR_QUANT8_SYMM_PER_CHANNEL":
        values = values.clip(-127, 127)
    return held(values, target.type)


def _spread(axis: int, scales: Sequence[float], dims: Shape) -> Array:
    """Each element's own scale, in float64."""
    if not 0 <= axis < len(dims) or dims[axis] != len(scales):
        raise ModelError(f"{len(scales)} scales along axis {axis} do not fit its shape {list(dims)}")
    return np.broadcast_to(np.array(scales, np.float64).reshape(-1, *[1] * (len(dims) - axis - 1)), dims).ravel()
