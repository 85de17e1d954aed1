"""Vector files: one record on each line as JSON, optionally compressed with xz."""

import base64
import json
import lzma
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from goldnn.cases.android.record import (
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
from goldnn.errors import Error, ModelError, UnsupportedError
from goldnn.files import PathLike, naming, replacing
from goldnn.graph.limits import checked_shape

Field = TypeVar("Field")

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
            return _record(json.loads(line.decode("utf-8-sig")))
    except Error as error:
        problem = error.problem
    except json.JSONDecodeError as error:
        problem = f"it is not one whole JSON record ({error.msg}, at column {error.pos + 1})"
    except KeyError as error:
        problem = f"the key {error} is missing"
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        problem = f"it is not a record of a vector file ({error})"
    raise ModelError(problem).at(f"line {number}").at(path)


def _record(fields: dict[str, Any]) -> Record:
    if not fields["subgraphs"]:
        raise ModelError("it has no subgraphs")
    return Record(
        _typed(fields, "spec", str),
        _typed(fields, "name", str),
        _typed(fields, "relaxed", bool),
        _typed(fields, "expect_failure", bool),
        _among(fields, "min_version", (*VERSIONS, None)),
        float(fields["multinomial_tolerance"]),
        tuple(map(_subgraph, fields["subgraphs"])),
    )


def _subgraph(fields: dict[str, Any]) -> Subgraph:
    operands = tuple(map(_operand, fields["operands"]))

    def sides(owner: dict[str, Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        inputs, outputs = _naturals(owner, "inputs"), _naturals(owner, "outputs")
        if (last := max(inputs + outputs, default=-1)) >= len(operands):
            raise ModelError(f"it uses operand {last}, but has only {len(operands)}")
        return inputs, outputs

    operations = (Operation(_among(each, "name", OPERATION_NAMES), *sides(each)) for each in fields["operations"])
    return Subgraph(operands, tuple(operations), *sides(fields))


def _operand(fields: dict[str, Any]) -> Operand:
    type_, channels, data = _among(fields, "type", DTYPES), fields["channel_quant"], fields["data"]
    if channels is not None:
        channels = ChannelScales(_typed(channels, "channel_dim", int), tuple(map(float, channels["scales"])))
    if data is not None:
        raw, dtype = base64.b64decode(data, validate=True), DTYPES[type_]
        data = np.frombuffer(raw, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
    return Operand(
        _typed(fields, "name", str),
        type_,
        checked_shape(_naturals(fields, "dims")),
        float(fields["scale"]),
        _typed(fields, "zero_point", int),
        channels,
        _among(fields, "lifetime", LIFETIMES),
        _typed(fields, "ignored", bool),
        data,
    )


def _typed(fields: dict[str, Any], key: str, kind: type[Field]) -> Field:
    if not isinstance(value := fields[key], kind):
        raise ModelError(f"{key!r} must be of type {kind.__name__}, not {value!r:.60}")
    return value


def _among(fields: dict[str, Any], key: str, allowed: Collection[str | None]) -> Any:
    if fields[key] not in allowed:
        raise ModelError(f"{key!r} cannot be {fields[key]!r:.60}")
    return fields[key]


def _naturals(fields: dict[str, Any], key: str) -> tuple[int, ...]:
    numbers = tuple(fields[key])
    for number in numbers:
        if type(number) is not int or number < 0:
            raise ModelError(f"{key!r} must hold whole numbers that are not negative, not {number!r:.60}")
    return numbers


def write_vectors(records: Iterable[Record], path: PathLike) -> None:
    with replacing(path) as file:
        file.writelines(map(vector_line, records))


def vector_line(record: Record) -> bytes:
    fields = record._asdict() | {"subgraphs": [*map(_subgraph_fields, record.subgraphs)]}
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _subgraph_fields(subgraph: Subgraph) -> dict[str, Any]:
    return subgraph._asdict() | {
        "operands": [*map(_operand_fields, subgraph.operands)],
        "operations": [operation._asdict() for operation in subgraph.operations],
    }


def _operand_fields(operand: Operand) -> dict[str, Any]:
    return operand._asdict() | {
        "channel_quant": operand.channel_quant and operand.channel_quant._asdict(),
        "data": None if operand.data is None else base64.b64encode(operand.data.tobytes()).decode(),
    }
