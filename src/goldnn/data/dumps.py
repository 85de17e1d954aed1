"""Tensors as devices dump them: in any file format, layout and encoding."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data import encodings
from goldnn.data.encodings import WordOrder
from goldnn.data.layouts import IMAGE_RANK, Coordinates, MemoryLayout, Order, Placed, dense_shape, place
from goldnn.errors import InputError
from goldnn.graph import Shape, Tensor
from goldnn.sizes import ceil_div, round_up

Layout: TypeAlias = str
"""As the user states it, such as `nchw` or `nc1hwc0,channels=16,file=4096`."""

_USUAL_WIDE_VALUE = 4
_SIGN_BIT = np.int8(-128)
_TRANSPOSES = (MemoryLayout("nhwc"), MemoryLayout("nchw"), MemoryLayout("nhwc", model_order="nchw"))
"""The model's own order; its last axis moved to second place; and its second moved to last."""


@dataclass(frozen=True)
class Convention:
    """How a device writes all its dumps. It decides only what a dump does not say itself."""

    layout: MemoryLayout = field(default_factory=MemoryLayout)
    file: int = 1
    """Each file is padded to a multiple of this many bytes; or values, if it is decimal text or an array."""
    word_order: WordOrder = "low-first"
    prefers_wide: bool = False
    """Whether values are wider than their tensor's type, where padding gives both the same size."""
    dequantized: bool = False
    unsigned: bool = False
    """Native files hold an int8 tensor as uint8, with a zero point that is 128 higher."""
    images: frozenset[Tensor] | None = None
    """The tensors whose channels a layout moves, where the model tells. By default, all with four axes or more."""

    def is_image(self, tensor: Tensor, shape: Shape) -> bool:
        return len(shape) >= IMAGE_RANK if self.images is None else tensor in self.images

    @property
    def is_padded(self) -> bool:
        return max(self.layout.channels, self.layout.row, self.file) > 1


UNPADDED = Convention()


class Reading(NamedTuple):
    """How one dump is taken as one tensor."""

    width: int
    """Of a value, in bytes; 1 for decimal text and arrays."""
    placed: Placed
    word_order: WordOrder = "low-first"
    unsigned: bool = False


@dataclass(frozen=True, eq=False)
class Dump:
    name: str
    """Its key, or its path within the folder."""
    stem: str
    form: Literal["array", "raw", "hex", "text", "unreadable"]
    values: Array
    """Bytes for a raw or hex file, masked where they are unknown; or a row of numbers for decimal text."""
    error: InputError | None = None
    word_digits: int = 2
    """Of a hex file."""
    first_unknown: str = ""
    is_index: bool = False
    """Its key is an integer, which can only be a tensor's index."""
    tensor_name: str = ""
    """Where a toolchain states it."""
    is_native: bool = False
    """It is in the type in which QNN computes, and not in floats."""
    is_unrounded: bool = False
    """It holds the floats that are still to be quantized, and so to be saturated."""
    why_unused: str = ""

    @cached_property
    def numbers_in_name(self) -> list[int]:
        return [int(digits[:18]) for digits in re.findall(r"[0-9]+", self.stem)]

    @cached_property
    def is_whole(self) -> bool:
        return encodings.is_whole(self.values)

    @cached_property
    def size_key(self) -> tuple[object, ...]:
        """Dumps with the same key fit the same tensors."""
        return self.form, self.values.shape, self.word_width, self.is_native

    @property
    def word_width(self) -> int:
        """In bytes."""
        return ceil_div(self.word_digits, 2)

    @property
    def is_binary(self) -> bool:
        """Whether it has bits with no type."""
        return self.form in ("raw", "hex")

    def states(self, shape: Shape) -> bool:
        """Whether it has these dimensions, or its name lists them, in any order."""
        sizes = sorted(_without_ones(shape))
        if self.values.ndim > 1:
            return sorted(_without_ones(self.values.shape)) == sizes
        listed = _without_ones(tuple(self.numbers_in_name))
        return any(sorted(listed[start : start + len(sizes)]) == sizes for start in range(len(listed)))

    def fits(self, tensor: Tensor, shape: Shape, convention: Convention = UNPADDED) -> bool:
        return self.reading(tensor, shape, convention) is not None

    def reading(self, tensor: Tensor, shape: Shape, convention: Convention) -> Reading | None:
        """None if it has the wrong size."""
        if self.form == "unreadable" or self.values.size < math.prod(shape) * min(self._widths(tensor, convention)):
            return None
        file_unit = math.lcm(convention.file, self.word_width)
        unsigned = convention.unsigned and self.is_native and tensor.dtype == np.int8
        for width in self._widths(tensor, convention):
            for layout in self._layouts(shape, convention.layout, convention.is_image(tensor, shape)):
                placed = place(layout, shape, width)
                if self.values.size == round_up(placed.size * width, file_unit):
                    return Reading(width, placed, self._word_order(width, convention), unsigned and width == 1)
        return None

    def read(self, tensor: Tensor, shape: Shape, convention: Convention) -> Array:
        """As the tensor stores its values. What its type cannot hold comes in a wider one."""
        self.require_known(tensor, shape, convention)
        return self.decode(tensor, shape, convention)

    def decode(self, tensor: Tensor, shape: Shape, convention: Convention, at: Coordinates | None = None) -> Array:
        """As `read`, for trying a convention: all values or those `at` some places, with 0 for unknown digits."""
        numbers, is_real = self.numbers(tensor, shape, convention, at)
        with np.errstate(all="ignore"):
            if not (is_real and tensor.quantization):
                return _narrowed(encodings.with_own_sign(numbers, tensor), tensor)
            scales, zero_points = tensor.quantization.spread(shape)
            if at is not None and scales.ndim:
                scales = np.broadcast_to(scales, shape)[at]
                zero_points = np.broadcast_to(zero_points, shape)[at]
            if self.is_unrounded:  # in float32, as QuantizeLinear does
                steps = np.rint(numbers.astype(np.float32) / scales.astype(np.float32))
                return _narrowed((steps + zero_points).clip(*tensor.limits), tensor)
            return _narrowed(np.rint(numbers.astype(np.float64) / scales) + zero_points, tensor)

    def numbers(
        self, tensor: Tensor, shape: Shape, convention: Convention, at: Coordinates | None = None
    ) -> tuple[Array, bool]:
        """As they are written, but in the tensor's layout; and whether they are dequantized. Padding has no say."""
        reading = self._fitting_reading(tensor, shape, convention)
        elements = reading.placed.placement.gather(self._elements(reading), at)
        if self.is_binary:
            bits = 4 * self.word_digits if self.word_width == reading.width else 8 * reading.width
            numbers = encodings.decoded(elements, tensor, bits, zeros_are_real=convention.dequantized)
            if reading.unsigned:
                return numbers ^ _SIGN_BIT, False
            return numbers, tensor.is_quantized and numbers.dtype.kind == "f"
        may_be_real = tensor.is_quantized and (self.form == "text" or elements.dtype.kind == "f")
        return elements, may_be_real and (convention.dequantized or not encodings.is_whole(elements))

    def require_known(self, tensor: Tensor, shape: Shape, convention: Convention) -> None:
        """Only padding may have an x or z digit, or be skipped."""
        if not self.first_unknown:
            return
        reading = self._fitting_reading(tensor, shape, convention)
        by_word = np.ma.getmaskarray(self.values).reshape(-1, self.word_width)
        by_value = encodings.in_order(by_word, reading.width, reading.word_order).any(axis=1)
        unknown = reading.placed.placement.gather(np.asarray(by_value))
        if unknown.any():
            count = f"{np.count_nonzero(unknown):,} of {unknown.size:,}"
            first = np.argwhere(unknown)[0].tolist()
            raise InputError(
                f"{count} values of {tensor.label} are unknown, the first at {first}: {self.first_unknown}",
                fix="mapping it to nothing leaves it out",
            ).at(self.name)

    def description(self, tensor: Tensor, shape: Shape, convention: Convention) -> str:
        """In words, how `read` takes it."""
        reading = self._fitting_reading(tensor, shape, convention)
        numbers, is_real = self.numbers(tensor, shape, convention)
        is_widened = self.is_binary and numbers.itemsize != reading.width
        type_name = f"int{8 * reading.width}" if is_widened else numbers.dtype.name
        phrases = ["text" if self.form == "text" else f"{self.form} {type_name}"]
        if self.form == "hex" and (self.word_width != reading.width or reading.word_order != "low-first"):
            phrases.append(f"{8 * self.word_width}-bit words, {reading.word_order}")
        if is_real:
            phrases.append("not yet quantized" if self.is_unrounded else "dequantized")
        if reading.unsigned:
            phrases.append("held as uint8, 128 higher")
        phrases += reading.placed.description
        if rest := self.values.size - reading.placed.size * reading.width:
            phrases.append(f"the last {rest:,} {'bytes' if self.is_binary else 'values'} are padding")
        return ", ".join(phrases)

    def _fitting_reading(self, tensor: Tensor, shape: Shape, convention: Convention) -> Reading:
        reading = self.reading(tensor, shape, convention)
        assert reading is not None
        return reading

    def _widths(self, tensor: Tensor, convention: Convention) -> list[int]:
        """A binary value has the tensor's own type, or fills a hex word, or has 32 bits."""
        if not self.is_binary:
            return [1]
        widths = [tensor.dtype.itemsize, _USUAL_WIDE_VALUE]
        if self.form == "hex" and encodings.can_hold(self.word_width, tensor):
            widths.insert(1, self.word_width)
        return sorted(widths, key=lambda width: width == widths[0]) if convention.prefers_wide else widths

    def _word_order(self, width: int, convention: Convention) -> WordOrder:
        """The first of the word orders that read values of this width as the convention's does."""
        order = "high-first" if convention.word_order == "bytes" and width == 1 else convention.word_order
        is_as_low_first = self.word_width == (width if order == "high-first" else 1)
        return "low-first" if self.form != "hex" or is_as_low_first else order

    def _layouts(self, shape: Shape, layout: MemoryLayout, is_image: bool) -> Iterator[MemoryLayout]:
        """An array's shape may state its own. Only images are transposed, and the rest need not be padded."""
        if not is_image and layout.order != "nc1hwc0":
            layout = replace(layout, order=layout.model_order)
        may_state_it = len(shape) > 2 and self.values.ndim > 1
        if may_state_it and (own := _layout_with_shape(self.values.shape, shape, layout.order, layout.model_order)):
            yield own
            return
        yield layout
        if not is_image:
            yield _TRANSPOSES[0]

    def _elements(self, reading: Reading) -> Array:
        if not self.is_binary:
            return self._flat
        key = (reading.width, reading.word_order)
        if key not in self._elements_by_width:
            rows = np.asarray(self.values).reshape(-1, self.word_width)
            self._elements_by_width[key] = encodings.as_scalars(encodings.in_order(rows, *key))
        return self._elements_by_width[key]

    @cached_property
    def _flat(self) -> Array:
        return self.values.reshape(-1)

    @cached_property
    def _elements_by_width(self) -> dict[tuple[int, WordOrder], Array]:
        return {}


@lru_cache(2**14)
def _layout_with_shape(stated: Shape, shape: Shape, order: Order, model_order: Order) -> MemoryLayout | None:
    """The unpadded one that gives a tensor of this shape the stated dimensions, if possible in this order."""
    preferred = [] if order == "nc1hwc0" else [MemoryLayout(order, model_order=model_order)]
    sizes = _without_ones(stated)
    return next((each for each in (*preferred, *_TRANSPOSES) if _without_ones(dense_shape(each, shape)) == sizes), None)


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _narrowed(numbers: Array, tensor: Tensor) -> Array:
    if numbers.dtype == tensor.dtype:
        return numbers
    if numbers.dtype.kind == "c" and tensor.dtype.kind != "c":
        raise InputError(f"a dump holds complex numbers, but {tensor.label} is {tensor.type_name}")
    narrow = np.asarray(numbers).astype(tensor.dtype, order="C")
    return narrow if tensor.dtype.kind in "fc" or (narrow == numbers).all() else np.asarray(numbers, np.float64)
