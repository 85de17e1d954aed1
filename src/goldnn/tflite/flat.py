"""FlatBuffers tables by field name. The schema package gives each table's layout.

Its generated accessors check no bounds and spend microseconds on each field, so reading is done here.
"""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import flatbuffers
import numpy as np
from flatbuffers.number_types import Int32Flags, Uint32Flags, Uint64Flags, UOffsetTFlags
from numpy.typing import DTypeLike

from goldnn.arithmetic import Array
from goldnn.errors import ModelError, UnsupportedError

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
_MAX_EXPANSION = 16
_UNSIGNED = struct.Struct("<I")
_SIGNED = struct.Struct("<i")
_SHORT = struct.Struct("<H")

Item = TypeVar("Item")


class Field(NamedTuple):
    slot: int
    flags: Any
    """The number type of `flatbuffers`. A vector, string or table is an offset."""
    default: Any

    @property
    def is_offset(self) -> bool:
        return self.flags is UOffsetTFlags


def _in_order(first_slot: int = 0, /, **types: Any) -> dict[str, Field]:
    return {name: Field(slot, flags, 0) for slot, (name, flags) in enumerate(types.items(), first_slot)}


_NEWER_FIELDS = {
    "FullyConnectedOptions": _in_order(5, quant_spec=UOffsetTFlags),
    "Tensor": _in_order(10, external_buffer=Uint32Flags),
    "Model": _in_order(8, external_buffer_groups=UOffsetTFlags, external_buffers=UOffsetTFlags),
}
"""Fields that the schema package predates. Converters may write them empty, which asks for nothing new."""

_DECLARED = {
    "BlockwiseQuantization": _in_order(
        scales=Int32Flags, zero_points=Int32Flags, block_size=Int32Flags, block_shape=UOffsetTFlags
    ),
    "ExternalBufferGroup": _in_order(name=UOffsetTFlags),
    "ExternalBuffer": _in_order(
        id=Uint32Flags, group=Uint32Flags, offset=Uint64Flags, length=Uint64Flags, packing=UOffsetTFlags
    ),
}
"""Tables that the schema package lacks."""

BLOCKWISE = 2
"""In the union of a quantization's details."""


class _Spy:
    """Stands in for a builder, to learn what the schema package's `Add` functions would write."""

    def __getattr__(self, method: str) -> Any:
        number_type = method.removeprefix("Prepend").removesuffix("Slot").removesuffix("Relative")
        flags = getattr(flatbuffers.number_types, f"{number_type}Flags")
        return lambda slot, _, default: setattr(self, "field", Field(slot, flags, flags.py_type(default)))


@cache
def _schema(name: str) -> ModuleType:
    """The schema package's module for a table or an enumeration. Importing the package would load all the others."""
    package = find_spec("tflite")
    spec = package and PathFinder.find_spec(f"tflite.{name}", package.submodule_search_locations)
    if not (spec and spec.loader):
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def declare(table: str, /, **fields: Field) -> None:
    """Give the layout of a table that the schema package lacks."""
    _DECLARED[table] = fields


@cache
def layout(table: str) -> dict[str, Field]:
    """The table's fields, by their names in the schema."""
    if table in _DECLARED:
        return _DECLARED[table]
    fields = {}
    spy = _Spy()
    for name, add in vars(_schema(table)).items():
        if name.startswith(f"{table}Add"):
            add(spy, 0)
            fields[re.sub("(?<!^)(?=[A-Z])", "_", name.removeprefix(f"{table}Add")).lower()] = spy.field
    return _NEWER_FIELDS.get(table, {}) | fields


@cache
def names(enumeration: str) -> dict[int, str]:
    return {number: name for name, number in vars(getattr(_schema(enumeration), enumeration)).items() if name[0] != "_"}


def number(enumeration: str, name: str) -> int:
    return int(getattr(getattr(_schema(enumeration), enumeration), name))


def damaged(problem: str) -> ModelError:
    return ModelError(f"the file is damaged or cut short: {problem}")


@contextmanager
def within_file() -> Iterator[None]:
    """A block that reads tables."""
    try:
        yield
    except struct.error as error:
        raise damaged("a table lies outside it") from error


def pick(items: Sequence[Item], index: int, what: str) -> Item:
    """The item that an index in the file refers to."""
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class UnsupportedFileError(UnsupportedError):
    """A limit, or a form that no graph can hold. It ends the reading, where an unsupported operator does not."""


class File:
    """The bytes, and an allowance that keeps the work linear where many tables point to one large vector."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance: float = _MAX_EXPANSION * len(data) + 2**20

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            problem = f"its tables describe more than {_MAX_EXPANSION} times the data that it holds, which is the limit"
            raise UnsupportedFileError(problem, "store its constants dense and unshared")

    def trust(self) -> None:
        """Lift the allowance once the whole file has been read, so that it can be described again and again."""
        self._allowance = math.inf

    def root(self, name: str = "Model") -> "Table":
        return Table(self, _UNSIGNED.unpack_from(self.data)[0], name)

    def array(self, start: int, count: int, dtype: DTypeLike) -> Array:
        """A read-only view."""
        if start + count * np.dtype(dtype).itemsize > len(self.data):
            raise damaged(f"{count:,} elements at byte {start:,} pass its end")
        return np.frombuffer(self.data, dtype, count, start)


class Table:
    """Reads a table's fields. One that points outside the file raises `struct.error` or a ModelError."""

    __slots__ = ("_fields", "_file", "offsets", "position")

    def __init__(self, file: File, position: int, name: str) -> None:
        self._file = file
        self.position = position
        self._fields = layout(name)
        vtable = position - _SIGNED.unpack_from(file.data, position)[0]
        size = _SHORT.unpack_from(file.data, vtable)[0] if vtable >= 0 else 0
        if size < 4:
            raise damaged(f"the {name} table at byte {position:,} has no list of fields")
        file.spend(size)
        self.offsets = struct.unpack_from(f"<{size // 2 - 2}H", file.data, vtable + 4)

    @property
    def size(self) -> int:
        """The bytes that its own fields take."""
        vtable = self.position - _SIGNED.unpack_from(self._file.data, self.position)[0]
        return int(_SHORT.unpack_from(self._file.data, vtable + 2)[0])

    def place(self, field: str) -> int:
        """Where a field lies in the file, or 0 if it is absent."""
        return self._place(self._fields[field].slot)

    def _place(self, slot: int) -> int:
        offset: int = self.offsets[slot] if slot < len(self.offsets) else 0
        return offset and self.position + offset

    def target(self, field: str) -> int:
        """Where the vector or table that a field points to lies, or 0 if it is absent."""
        place = self.place(field)
        return place and place + _UNSIGNED.unpack_from(self._file.data, place)[0]

    def __getitem__(self, field: str) -> Any:
        """A number."""
        slot, flags, default = self._fields[field]
        place = self._place(slot)
        return flags.packer_type.unpack_from(self._file.data, place)[0] if place else default

    def __contains__(self, field: str) -> bool:
        return self.place(field) != 0

    def has_newer_field(self) -> bool:
        """Whether it sets a field that is not in its layout."""
        last_known = max((field.slot for field in self._fields.values()), default=-1)
        return any(self.offsets[last_known + 1 :])

    def extent(self, field: str) -> tuple[int, int]:
        """Where a vector's elements begin, and their number, which is 0 if the field is absent."""
        start = self.target(field)
        return start + 4, _UNSIGNED.unpack_from(self._file.data, start)[0] if start else 0

    def array(self, field: str, dtype: DTypeLike) -> Array:
        """A vector as a view."""
        array = self._file.array(*self.extent(field), dtype)
        self._file.spend(array.nbytes)
        return array

    def integers(self, field: str) -> list[int]:
        values: list[int] = self.array(field, "<i4").tolist()
        return values

    def text(self, field: str) -> str:
        return self.array(field, np.uint8).tobytes().decode(errors="replace")

    def table(self, field: str, name: str) -> "Table | None":
        position = self.target(field)
        return Table(self._file, position, name) if position else None

    def tables(self, field: str, name: str) -> list["Table"]:
        first = self.target(field) + 4
        offsets = self.array(field, "<u4").tolist()
        return [Table(self._file, first + 4 * index + offset, name) for index, offset in enumerate(offsets)]


@dataclass
class Record:
    """A table to write. A value is a number, string, array, record or list of records; None leaves a field out."""

    name: str
    fields: dict[str, Any]


def _written(builder: flatbuffers.Builder, value: Any) -> int:
    if isinstance(value, Record):
        fields = [(layout(value.name)[name], item) for name, item in value.fields.items() if item is not None]
        ready = [(field, _written(builder, item) if field.is_offset else item) for field, item in fields]
        builder.StartObject(max((field.slot for field, _ in ready), default=-1) + 1)
        for field, item in ready:
            if field.is_offset:
                builder.PrependUOffsetTRelativeSlot(field.slot, item, 0)
            else:
                builder.PrependSlot(field.flags, field.slot, field.flags.py_type(item), field.default)
        return int(builder.EndObject())
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, np.ndarray):
        if value.dtype == np.uint8:
            builder.Prep(16, value.size)  # runtimes use weights in place, with vector loads
        return int(builder.CreateNumpyVector(value))
    offsets = [_written(builder, item) for item in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())


def serialize(root: Record, identifier: bytes = IDENTIFIER) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, root), identifier)
    return bytes(builder.Output())


def has_identifier(content: bytes) -> bool:
    return content[4:8] == IDENTIFIER
