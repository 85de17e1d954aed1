"""Vector files: one record on each line as JSON, optionally compressed with xz."""

import base64
import json
import lzma
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import Error, ModelError, UnsupportedError
from goldnn.files import PathLike, naming, replacing
from goldnn.graph.limits import checked_shape
from goldnn.specs.record import (
    DTYPES,
    LIFETIMES,
    OPERATION_NAMES,
    VERSIONS,
    ChannelScales,
    Operand,
    Operation,
    Record,
    Subgraph,
)

Field = TypeVar("Field")
Fields: TypeAlias = dict[str, Any]

MAX_LINE_BYTES = 2**30
SUFFIXES = (".jsonl", ".jsonl.xz")
_XZ_MAGIC = b"\xfd7zXZ\0"
_BLANK = b"\xef\xbb\xbf \t\r\n"


def is_vector_file(path: Path) -> bool:
    """By its name, or else by starting as no Python program would."""
    return path.name.lower().endswith(SUFFIXES) or _head(path).lstrip(_BLANK).startswith((_XZ_MAGIC, b'{"'))


def _head(path: PathLike) -> bytes:
    with naming(path), Path(path).open("rb") as file:
        return file.read(64)


def read_vectors(path: PathLike) -> Iterator[Record]:
    return (parse_line(path, *numbered) for numbered in numbered_lines(path))


def numbered_lines(path: PathLike) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    is_empty = True
    try:
        with naming(path), lzma.open(path) if _head(path).startswith(_XZ_MAGIC) else Path(path).open("rb") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise UnsupportedError(f"line {number} passes the limit of {MAX_LINE_BYTES:,} bytes").at(path)
                if line.lstrip(_BLANK):
                    is_empty = False
                    yield number, line
    except (lzma.LZMAError, EOFError) as error:
        raise ModelError(f"its xz compression is damaged: {error}").at(path) from error
    if is_empty:
        raise ModelError("it has no records").at(path)


def parse_line(path: PathLike, number: int, line: bytes) -> Record:
    try:
        with naming(path):
            return _record(_decoded(line.decode("utf-8-sig")))
    except Error as error:
        raise ModelError(error.problem).at(f"line {number}").at(path) from None


def _decoded(text: str) -> Fields:
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        raise ModelError(f"it is not one whole JSON record ({error.msg}, at column {error.pos + 1})") from error
    except (ValueError, RecursionError) as error:  # the decoder's limits on digits and on nesting
        raise ModelError(f"it is not a record of a vector file ({error})") from error
    if not isinstance(fields, dict):
        raise ModelError("it is not a record of a vector file, but another JSON value")
    return fields


def _record(fields: Fields) -> Record:
    if not (subgraphs := _listed(fields, "subgraphs", dict)):
        raise ModelError("it has no subgraphs")
    return Record(
        _typed(fields, "spec", str),
        _typed(fields, "name", str),
        _typed(fields, "relaxed", bool),
        _typed(fields, "expect_failure", bool),
        _among(fields, "min_version", (*VERSIONS, None)),
        _real("multinomial_tolerance", _field(fields, "multinomial_tolerance")),
        tuple(map(_subgraph, subgraphs)),
        "exact" in fields and _typed(fields, "exact", bool),
    )


def _subgraph(fields: Fields) -> Subgraph:
    operands = tuple(map(_operand, _listed(fields, "operands", dict)))

    def sides(owner: Fields) -> tuple[tuple[int, ...], tuple[int, ...]]:
        inputs = _naturals(owner, "inputs")
        outputs = _naturals(owner, "outputs")
        if (last := max(inputs + outputs, default=-1)) >= len(operands):
            raise ModelError(f"it uses operand {last}, but has only {len(operands)}")
        return inputs, outputs

    listed = _listed(fields, "operations", dict)
    operations = (Operation(_among(each, "name", OPERATION_NAMES), *sides(each)) for each in listed)
    return Subgraph(operands, tuple(operations), *sides(fields))


def _operand(fields: Fields) -> Operand:
    type_ = _among(fields, "type", DTYPES)
    return Operand(
        _typed(fields, "name", str),
        type_,
        checked_shape(_naturals(fields, "dims")),
        _real("scale", _field(fields, "scale")),
        _typed(fields, "zero_point", int),
        None if _field(fields, "channel_quant") is None else _channel_scales(_typed(fields, "channel_quant", dict)),
        _among(fields, "lifetime", LIFETIMES),
        _typed(fields, "ignored", bool),
        None if _field(fields, "data") is None else _elements(_typed(fields, "data", str), DTYPES[type_]),
    )


def _channel_scales(fields: Fields) -> ChannelScales:
    scales = tuple(_real("scales", scale) for scale in _typed(fields, "scales", list))
    return ChannelScales(_typed(fields, "channel_dim", int), scales)


def _elements(encoded: str, dtype: np.dtype[Any]) -> Array:
    try:
        raw = base64.b64decode(encoded, validate=True)
    except ValueError as error:
        raise ModelError(f"'data' is not base64 ({error})") from error
    if len(raw) % dtype.itemsize:
        raise ModelError(f"'data' has {len(raw)} bytes, which are no whole number of {dtype} elements")
    return np.frombuffer(raw, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)


def _field(fields: Fields, key: str) -> Any:
    if key not in fields:
        raise ModelError(f"the key {key!r} is missing")
    return fields[key]


def _typed(fields: Fields, key: str, kind: type[Field]) -> Field:
    if not isinstance(value := _field(fields, key), kind):
        raise ModelError(f"{key!r} must be of type {kind.__name__}, not {value!r:.60}")
    return value


def _listed(fields: Fields, key: str, kind: type[Field]) -> tuple[Field, ...]:
    items = tuple(_typed(fields, key, list))
    for item in items:
        if type(item) is not kind:
            raise ModelError(f"{key!r} must hold values of type {kind.__name__}, not {item!r:.60}")
    return items


def _real(key: str, value: object) -> float:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= sys.float_info.max):
        return float(value)
    raise ModelError(f"{key!r} must be a real number, not {value!r:.60}")


def _among(fields: Fields, key: str, allowed: Collection[str | None]) -> Any:
    value = _field(fields, key)
    if not isinstance(value, str | None) or value not in allowed:
        raise ModelError(f"{key!r} cannot be {value!r:.60}")
    return value


def _naturals(fields: Fields, key: str) -> tuple[int, ...]:
    numbers = _listed(fields, key, int)
    if min(numbers, default=0) < 0:
        raise ModelError(f"{key!r} cannot hold the negative number {min(numbers)}")
    return numbers


def write_vectors(records: Iterable[Record], path: PathLike) -> None:
    with replacing(path) as file:
        file.writelines(map(vector_line, records))


def vector_line(record: Record) -> bytes:
    fields = record._asdict() | {"subgraphs": [*map(_subgraph_fields, record.subgraphs)]}
    if not record.exact:
        del fields["exact"]
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _subgraph_fields(subgraph: Subgraph) -> Fields:
    return subgraph._asdict() | {
        "operands": [*map(_operand_fields, subgraph.operands)],
        "operations": [operation._asdict() for operation in subgraph.operations],
    }


def _operand_fields(operand: Operand) -> Fields:
    return operand._asdict() | {
        "channel_quant": operand.channel_quant and operand.channel_quant._asdict(),
        "data": None if operand.data is None else base64.b64encode(operand.data.tobytes()).decode(),
    }
