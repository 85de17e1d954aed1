"""A layer's named arrays, and the formula that ties them together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Origin, Tensor

WORD_BITS = 32


@dataclass(frozen=True, eq=False)
class Vector:
    """An array, with the width that its elements have in hardware."""

    values: Array
    bits: int
    signed: bool
    axes: Sequence[str] = ()
    tensor: int | None = None
    """Its index in the model, if it is one of the model's tensors."""

    @staticmethod
    def typed(values: Array, axes: Sequence[str] = ()) -> "Vector":
        """With the width of its NumPy type."""
        return Vector(values, 8 * values.dtype.itemsize, values.dtype.kind in "if", axes)

    @staticmethod
    def of(tensor: Tensor, axes: Sequence[str] = ()) -> "Vector":
        """The values that a tensor holds. A complex number becomes two floats."""
        values = tensor.data
        axes = axes or numbered_axes(values.ndim)
        if values.dtype.kind == "c":
            parts = np.stack([values.real, values.imag], axis=-1)
            return Vector(parts, tensor.element.bits // 2, True, (*axes, "real_imaginary"), tensor.index)
        return Vector(values, tensor.element.bits, values.dtype.kind in "if", axes, tensor.index)

    @staticmethod
    def like(tensor: Tensor, values: Array | int, axes: Sequence[str] = ()) -> "Vector":
        """Other values of a tensor's type, such as its zero point."""
        return Vector(np.asarray(values, tensor.dtype), tensor.element.bits, tensor.dtype.kind in "if", axes)

    @staticmethod
    def integers(values: Array | int, axes: Sequence[str] = (), bits: int = WORD_BITS) -> "Vector":
        """Signed. If `bits` cannot hold them, they get a word of 32 bits or of 64."""
        wide = np.asarray(values, np.int64)
        needed = max(int(wide.max(initial=0)), ~int(wide.min(initial=0))).bit_length() + 1
        if needed > bits:
            bits = WORD_BITS if needed <= WORD_BITS else 2 * WORD_BITS
        return Vector(wide.astype(np.int32) if bits <= WORD_BITS else wide, bits, True, axes)

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def as_integers(self) -> Array:
        """The values in C order, with a float as its IEEE 754 bits and a boolean as 0 or 1."""
        flat = self.values.ravel()
        return flat.view(f"u{flat.itemsize}") if flat.dtype.kind in "fb" else flat


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    """Fit for a file and for C: op003 for operator 3, and op003_1 for one of its steps."""
    operator: Origin
    computes: str | None
    """goldnn's name for what it does, unless it has several steps."""
    rule: Rule | None
    arrays: Mapping[str, Vector]
    geometry: Mapping[str, Any] = field(default_factory=dict)
    formula: Sequence[str] = ()
    """Assignments that lead from the arrays to `output`. With none, the layer has only its inputs and outputs."""


def numbered_axes(rank: int, word: str = "axis") -> tuple[str, ...]:
    return tuple(f"{word}_{axis}" for axis in range(rank))


def image_axes(rank: int) -> tuple[str, ...]:
    """Those of a tensor with its channels last."""
    spatial = {3: ("width",), 4: ("height", "width"), 5: ("depth", "height", "width")}
    return ("batch", *spatial.get(rank, numbered_axes(rank - 2, "space")), "channel")
