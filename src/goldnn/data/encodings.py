"""From the bytes or hex words that hold a tensor's values to numbers."""

from typing import Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.hex_text import HexWords
from goldnn.errors import InputError
from goldnn.graph import Tensor

WordOrder: TypeAlias = Literal["low-first", "high-first", "bytes"]
"""Of the values in a hex word: the first is in its low bits, or in its high bits; or it lists little-endian bytes."""

WIDEST_VALUE = 8
"""In bytes."""
_FLOAT_WIDTHS = (2, 4, 8)
_SUBNORMAL_BITS = 23
"""The bits of a normal float32 are those of an integer beyond 2^23."""


def can_hold(width: int, tensor: Tensor) -> bool:
    """Whether a word of this many bytes may be one value of the tensor."""
    return width in _FLOAT_WIDTHS if tensor.is_float else width <= WIDEST_VALUE


def in_order(words: Array, width: int, order: WordOrder) -> Array:
    """A row of little-endian bytes for each value of this width. `words` has the bytes as they are written."""
    if order == "low-first":
        words = words[:, ::-1]
    values = words.reshape(-1)[: words.size // width * width].reshape(-1, width)
    return np.ascontiguousarray(values[:, ::-1] if order == "high-first" else values)


def as_scalars(rows: Array) -> Array:
    """Each row of bytes as one element, so that they can be moved about together."""
    width = rows.shape[1]
    return rows.view(f"<u{width}" if width in (1, 2, 4, 8) else f"V{width}").reshape(-1)


def decoded(elements: Array, tensor: Tensor, bits: int, *, zeros_are_real: bool = False) -> Array:
    """The numbers in little-endian elements of this many bits. Wider ones than the tensor's may be floats."""
    width = elements.itemsize
    if width == tensor.dtype.itemsize:
        return elements.view(tensor.dtype)
    if tensor.is_float:
        return elements.view(f"<f{width}")
    integers = _widened(elements)
    if width < tensor.dtype.itemsize:  # leading zeros were left out
        return integers
    unused_bits = 8 * WIDEST_VALUE - bits
    integers = integers << unused_bits >> unused_bits
    if width != np.dtype(np.float32).itemsize:
        return integers
    reach = max(-int(integers.min(initial=0)), int(integers.max(initial=0)))
    are_floats = reach >= 2**_SUBNORMAL_BITS or (zeros_are_real and not reach)
    return elements.view("<f4") if are_floats else integers


def _widened(elements: Array) -> Array:
    if elements.dtype.kind == "u":
        return elements.astype(np.int64)
    rows = np.frombuffer(elements.tobytes(), np.uint8).reshape(-1, elements.itemsize)
    return np.pad(rows, [(0, 0), (0, WIDEST_VALUE - elements.itemsize)]).view("<i8").reshape(elements.shape)


def with_own_sign(numbers: Array, tensor: Tensor) -> Array:
    """Values are often printed with the other sign: 255 for an int8 of -1. Then they all lie in that type's range."""
    if tensor.dtype.kind not in "iu" or numbers.dtype.kind == "c" or not numbers.size:
        return numbers
    if numbers.dtype == tensor.dtype and tensor.element.bits == 8 * tensor.dtype.itemsize:
        return numbers
    count = 2**tensor.element.bits
    low, high = tensor.limits
    other_low = 0 if low else -count // 2
    least = numbers.min().item()
    greatest = numbers.max().item()
    has_other_sign = other_low <= least and greatest < other_low + count and (least < low or greatest > high)
    if not has_other_sign or tensor.dtype.itemsize == WIDEST_VALUE or not is_whole(numbers):
        return numbers
    return np.asarray((numbers.astype(np.int64) - low) % count + low)


def is_whole(numbers: Array) -> bool:
    with np.errstate(all="ignore"):
        return numbers.dtype.kind != "f" or bool((numbers == np.rint(numbers)).all())


def one_value_a_word(words: HexWords, tensor: Tensor) -> Array:
    """The stored values of an input. Unlike a dump, it has no expected values that could tell how words are packed."""
    if words.unknown is not None:
        raise InputError(words.first_unknown, fix="an input needs every value")
    own_width = tensor.dtype.itemsize
    if words.width == own_width or (own_width < words.width <= WIDEST_VALUE and not tensor.is_float):
        elements = as_scalars(in_order(words.content, words.width, "low-first"))
        numbers = with_own_sign(decoded(elements, tensor, 4 * words.digits), tensor)
        if numbers.dtype == tensor.dtype or _are_within(numbers, tensor):
            return numbers
    raise InputError(
        f"its words of {words.digits} digits are not each one {tensor.type_name} value",
        fix=f"write each value as a word of {2 * own_width} digits",
    )


def _are_within(numbers: Array, tensor: Tensor) -> bool:
    low, high = tensor.limits if tensor.dtype.kind in "iu" else (0, 1)
    return numbers.dtype.kind == "i" and bool(low <= numbers.min() and numbers.max() <= high)
