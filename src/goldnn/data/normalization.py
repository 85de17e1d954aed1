"""Which real values an image's pixels become: as the user says, or the model's metadata, or its quantization."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.graph import Graph, Normalization, Tensor

Numbers: TypeAlias = str | float | Sequence[float]
"""One number, or one for each channel. They may be as typed, such as "123.7,116.3,103.5"."""

_PIXELS = np.arange(256, dtype=np.float32)
_LEAST_STD = 1e-30  # so that the quotients fit float32
# A normalization that belongs to a quantization has few pixel values clipped, and keeps many apart.
_MOST_CLIPPED_SHARE = 0.25
_FEWEST_LEVELS = 16
_USUAL_CHOICES = (
    "give the `mean` and `std` that it was trained with: usually `std=255` for 0..1, `mean=127.5` `std=127.5` for"
    " -1..1, `mean=(123.675,116.28,103.53)` `std=(58.395,57.12,57.375)` for ImageNet's statistics,"
    " or `std=1` for 0..255"
)


def normalized_pixels(normalization: Normalization, channels: int) -> Array:
    """The real value of each pixel value, as [channels, 256]."""
    mean, std = (np.array(numbers, np.float32)[:, None] for numbers in (normalization.mean, normalization.std))
    return np.broadcast_to((_PIXELS - mean) / std, (channels, len(_PIXELS)))


def listed(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def given_normalization(mean: Numbers | None, std: Numbers | None, channels: int) -> Normalization:
    """The user's, which takes nothing from the model: a missing mean is 0, and a missing std 1."""
    given = Normalization(_parsed("mean", 0 if mean is None else mean), _parsed("std", 1 if std is None else std))
    if problem := _flaw(given, channels, names=("`mean`", "`std`")):
        raise InputError(problem)
    if _is_for_unit_pixels(given):
        raise InputError("`mean` and `std` look meant for pixels in 0..1, but they are in 0..255", _rescaled(given))
    return given


def model_normalization(graph: Graph, tensor: Tensor, channels: int) -> tuple[Normalization, str]:
    """What the model tells of its input `tensor`, with a remark on the part that its metadata played."""
    quantized = _quantized_form(graph, tensor)
    stated = tensor.normalization if tensor.is_float or tensor.is_quantized else None
    if stated is None:
        if _has_unknown_range(quantized):
            takes = "floats" if tensor.is_float else f"quantized {tensor.type_name}"
            raise InputError(
                f"the input {tensor.name!r} takes {takes}, and the model does not say in what range", _USUAL_CHOICES
            )
        return _spanning(quantized), ""
    if problem := stated.damage or _flaw(stated, channels):
        raise InputError(f"the model's metadata does not tell how to normalize pixels, since {problem}", _USUAL_CHOICES)
    if _is_for_unit_pixels(stated):
        raise InputError("the model's metadata looks meant for pixels in 0..1, not 0..255", _rescaled(stated))
    if quantized.is_quantized:
        levels = _levels(stated, quantized, channels)
        if not _fit(levels, quantized):
            if _has_unknown_range(quantized):
                raise InputError(
                    f"the quantization of the input {tensor.name!r} contradicts the model's metadata", _USUAL_CHOICES
                )
            # Some writers say "mean 0, std 1" of any quantized input. The quantization was made from real data.
            return _spanning(quantized), "not by the model's metadata, which its quantization contradicts"
        # Devices feed a camera's bytes as they are, where (pixel - 127.5) / 127.5 at a scale of 1/128 would move half.
        if tensor.dtype.itemsize == 1 and np.abs(levels - _levels(_spanning(tensor), tensor, channels)).max() <= 1:
            return _spanning(tensor), ""
    return stated, "from the model's metadata"


def _parsed(option: str, numbers: Numbers) -> tuple[float, ...]:
    words = numbers.replace(",", " ").split() if isinstance(numbers, str) else np.ravel(numbers).tolist()
    try:
        return tuple(map(float, words))
    except (TypeError, ValueError):
        raise InputError(f"`{option}` is {numbers!r}", fix="give one number, or one for each channel") from None


def _flaw(normalization: Normalization, channels: int, names: tuple[str, str] = ("mean", "std")) -> str:
    for name, numbers in zip(names, (normalization.mean, normalization.std), strict=True):
        if len(numbers) not in (1, channels):
            return f"{name} has {len(numbers)} numbers, not one, or one for each of the {channels} channels"
        if not all(map(math.isfinite, numbers)):
            return f"{name} is {listed(numbers)}"
    if min(map(abs, normalization.std)) < _LEAST_STD:
        return f"{names[1]} is {listed(normalization.std)}, and pixels are divided by it"
    return ""


def _is_for_unit_pixels(normalization: Normalization) -> bool:
    return all(0 < number < 1 for number in (*normalization.mean, *normalization.std))


def _rescaled(normalization: Normalization) -> str:
    def argument(name: str, numbers: Sequence[float]) -> str:
        value = listed(255 * number for number in numbers)
        return f"`{name}={value}`" if len(numbers) == 1 else f"`{name}=({value})`"

    return f"give {argument('mean', normalization.mean)} {argument('std', normalization.std)}"


def _quantized_form(graph: Graph, tensor: Tensor) -> Tensor:
    """The input, or what a float input is quantized to at once, which tells the range that the model expects."""
    readers = [node for node in graph.nodes if tensor in node.inputs]
    if tensor.is_float and len(readers) == 1 and readers[0].op == "convert" and readers[0].outputs[0].is_quantized:
        return readers[0].outputs[0]
    return tensor


def _has_unknown_range(tensor: Tensor) -> bool:
    """A 16-bit scale is symmetric, so it is the same for pixels in 0..1 as for pixels in -1..1."""
    return tensor.is_float or (tensor.is_quantized and tensor.dtype.itemsize > 1)


def _spanning(tensor: Tensor) -> Normalization:
    """Spreads pixels over a byte's range. Wider integers, which have no quantization, take them as they are."""
    if tensor.dtype.itemsize > 1:
        return Normalization((0.0,), (1.0,))
    low, _ = tensor.limits
    return Normalization((float(tensor.zero_point - low),), (1 / tensor.scale,))


def _levels(normalization: Normalization, tensor: Tensor, channels: int) -> Array:
    """The stored value of each pixel value before clipping, as [channels, 256]."""
    return np.rint(normalized_pixels(normalization, channels).astype(np.float64) / tensor.scale) + tensor.zero_point


def _fit(levels: Array, tensor: Tensor) -> bool:
    stored = levels.clip(*tensor.limits)
    return bool((stored != levels).mean() <= _MOST_CLIPPED_SHARE and len(np.unique(stored)) >= _FEWEST_LEVELS)
