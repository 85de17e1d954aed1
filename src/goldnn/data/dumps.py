"""Tensors as devices dump them: in any file format, layout and encoding."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.data.arrays import read_archive, read_array
from goldnn.data.folders import files_under
from goldnn.data.text import TEXT_SUFFIXES, read_numbers
from goldnn.errors import InputError
from goldnn.files import PathLike, read_bytes
from goldnn.graph import Shape, Tensor

RAW_SUFFIXES = frozenset({".bin", ".raw", ".dat"})
DUMP_SUFFIXES = RAW_SUFFIXES | TEXT_SUFFIXES | {".npy"}

Layout: TypeAlias = Literal["model", "nchw", "nhwc"]
"""The model's own; or with the model's last axis moved to second place; or its second moved to last."""
Dumps: TypeAlias = PathLike | Mapping[int, ArrayLike] | Mapping[str, ArrayLike] | Mapping[int | str, ArrayLike]


@dataclass(frozen=True)
class Convention:
    """How a device writes all its dumps. It decides only what a dump does not say itself."""

    layout: Layout = "model"
    dequantized: bool = False


@dataclass(frozen=True, eq=False)
class Dump:
    name: str
    """Its key, or its path within the folder."""
    stem: str
    form: Literal["array", "raw", "text", "unreadable"]
    values: Array
    """Bytes for a raw file, and a row of numbers for text."""
    error: InputError | None = None

    @cached_property
    def numbers_in_name(self) -> list[int]:
        return [int(digits[:18]) for digits in re.findall(r"[0-9]+", self.stem)]

    @cached_property
    def is_whole(self) -> bool:
        return self.values.dtype.kind != "f" or bool((self.values == np.rint(self.values)).all())

    @cached_property
    def _reach_as_int32(self) -> int:
        integers = self.values.view("<i4")
        return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))

    def fits(self, tensor: Tensor, shape: Shape) -> bool:
        """Whether it has the right size. Raw values have the tensor's own type, or 32 bits."""
        widths = (tensor.dtype.itemsize, 4) if self.form == "raw" else (1,)
        return self.form != "unreadable" and any(self.values.size == math.prod(shape) * width for width in widths)

    def states(self, shape: Shape) -> bool:
        """Whether it has these dimensions, or its name lists them, in any order."""
        sizes = sorted(_without_ones(shape))
        if self.values.ndim > 1:
            return sorted(_without_ones(self.values.shape)) == sizes
        listed = _without_ones(tuple(self.numbers_in_name))
        return any(sorted(listed[start : start + len(sizes)]) == sizes for start in range(len(listed)))

    def read(self, tensor: Tensor, shape: Shape, convention: Convention) -> Array:
        """As the tensor stores its values. What its type cannot hold comes in a wider one."""
        numbers, is_real = self._numbers(tensor, shape, convention)
        order = _axes(self.layout(shape, convention), len(shape))
        arranged = numbers.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        with np.errstate(all="ignore"):
            if is_real and tensor.quantization:
                scales, zero_points = tensor.quantization.spread(shape)
                return _narrowed(np.rint(arranged.astype(np.float64) / scales) + zero_points, tensor)
            return _narrowed(_as_bytes(arranged, tensor), tensor)

    def layout(self, shape: Shape, convention: Convention) -> Layout:
        layouts: list[Layout] = [convention.layout] if len(shape) > 3 else []
        layouts += ["model", "nchw", "nhwc"] if len(shape) > 2 else ["model"]
        stated = _without_ones(self.values.shape)
        orders = {layout: _axes(layout, len(shape)) for layout in layouts}
        fitting = (layout for layout in layouts if _without_ones(tuple(shape[a] for a in orders[layout])) == stated)
        chosen = next(fitting, layouts[0])
        moved = [axis for axis in orders[chosen] if shape[axis] > 1]
        return "model" if moved == sorted(moved) else chosen

    def is_real(self, tensor: Tensor, shape: Shape, convention: Convention) -> bool:
        """Whether it is taken as dequantized."""
        return self._numbers(tensor, shape, convention)[1]

    def strain(self, tensor: Tensor, shape: Shape, convention: Convention) -> float:
        """0 if it holds the tensor's stored values; else 1, plus how far its real ones lie from whole steps."""
        numbers, is_real = self._numbers(tensor, shape, convention)
        if not (is_real and tensor.quantization) or tensor.has_several_scales:
            return float(is_real)
        with np.errstate(all="ignore"):
            steps = numbers.astype(np.float64) / tensor.scale
            return 1 + float(np.nan_to_num(abs(steps - np.rint(steps)), nan=0.5).mean())

    def reading(self, tensor: Tensor, shape: Shape, convention: Convention) -> str:
        """In words, how `read` takes it."""
        numbers, is_real = self._numbers(tensor, shape, convention)
        words = ["text" if self.form == "text" else f"{self.form} {numbers.dtype}"]
        if is_real:
            words.append("dequantized")
        if (layout := self.layout(shape, convention)) != "model":
            words.append(layout.upper())
        return ", ".join(words)

    def _numbers(self, tensor: Tensor, shape: Shape, convention: Convention) -> tuple[Array, bool]:
        """The numbers as written, and whether they are dequantized."""
        if self.form != "raw":
            may_be_real = self.form == "text" or self.values.dtype.kind == "f"
            return self.values, tensor.is_quantized and may_be_real and (convention.dequantized or not self.is_whole)
        if self.values.size == math.prod(shape) * tensor.dtype.itemsize:
            return self.values.view(tensor.dtype), False
        # The bits of a float32 that is not zero are those of an integer beyond 2^23.
        reach = self._reach_as_int32
        if not tensor.is_float and reach < 2**23 and (reach or not convention.dequantized):
            return self.values.view("<i4"), False
        return self.values.view("<f4"), tensor.is_quantized


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _axes(layout: Layout, rank: int) -> list[int]:
    """The model's axes, in the dump's order."""
    return {"nchw": [0, rank - 1, *range(1, rank - 1)], "nhwc": [0, *range(2, rank), 1]}.get(layout, [*range(rank)])


def _as_bytes(numbers: Array, tensor: Tensor) -> Array:
    """Bytes are often printed with the other sign: 255 for an int8 of -1."""
    if tensor.dtype in (np.int8, np.uint8) and numbers.size and numbers.dtype.kind != "c":
        other = np.iinfo(np.uint8 if tensor.dtype == np.int8 else np.int8)
        if other.min <= numbers.min() and numbers.max() <= other.max:
            return numbers.astype(np.int16).astype(tensor.dtype)
    return numbers


def _narrowed(numbers: Array, tensor: Tensor) -> Array:
    if numbers.dtype.kind == "c" and tensor.dtype.kind != "c":
        raise InputError(f"a dump holds complex numbers, but {tensor.label} is {tensor.type_name}")
    narrow = numbers.astype(tensor.dtype, order="C")
    return narrow if tensor.dtype.kind in "fc" or (narrow == numbers).all() else numbers.astype(np.float64)


def dump_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder and below it that are named like dumps and not hidden."""
    if not path.is_dir():
        return [path]
    if not (files := files_under(path, DUMP_SUFFIXES)):
        raise InputError(f"it holds no {', '.join(sorted(DUMP_SUFFIXES))} files").at(path)
    return files


def read_dumps(source: Dumps) -> list[Dump]:
    """From a mapping, a .npz file, one dump file, or a folder of them."""
    if isinstance(source, Mapping):
        return [Dump(str(key), str(key), "array", _numeric(key, array)) for key, array in source.items()]
    path = Path(source)
    if path.is_dir():
        shown = [file.relative_to(path) for file in dump_files(path)]
        return sorted((_read_file(path, name) for name in shown), key=lambda dump: (dump.numbers_in_name, dump.name))
    if path.suffix.lower() == ".npz":
        return read_dumps(read_archive(path))
    dump = _read_file(path.parent, Path(path.name))
    if dump.error:
        raise dump.error
    return [dump]


def _numeric(key: object, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biufc":
        raise InputError(f"the dump {key!r} holds {array.dtype} values, not numbers")
    return array


def _read_file(folder: Path, name: Path) -> Dump:
    """A folder may hold logs too, so whether an unreadable file matters is decided when it is matched."""
    path = folder / name
    suffix = name.suffix.lower()
    names = (name.as_posix(), name.with_suffix("").as_posix())
    try:
        if suffix == ".npy":
            return Dump(*names, "array", read_array(path))
        if suffix in TEXT_SUFFIXES:
            return Dump(*names, "text", read_numbers(path))
        return Dump(*names, "raw", np.frombuffer(read_bytes(path), np.uint8))
    except InputError as error:
        return Dump(*names, "unreadable", np.empty(0), error)
