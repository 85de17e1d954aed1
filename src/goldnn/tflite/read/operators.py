"""Decoding an operator's code and options."""

from typing import Any

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.tflite.flat import File, Table, layout, names
from goldnn.tflite.table import VECTOR_OPTIONS, OperatorCode, Options

COMPILED_FOR = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "Ethos-U", "DISPATCH_OP": "an NPU"}
"""The custom operators that hold a model which was compiled for a device."""
NEWER_BUILTINS = {209: "STABLEHLO_CASE"}


def is_builtin(name: str) -> bool:
    return name in names("BuiltinOperator").values() or name in NEWER_BUILTINS.values()


def read_operator_code(code: Table) -> OperatorCode:
    # Old files set only the narrow field, which the schema package always prefers.
    number = max(code["builtin_code"], code["deprecated_builtin_code"])
    name = names("BuiltinOperator").get(number) or NEWER_BUILTINS.get(number, f"built-in {number}")
    is_custom = name == "CUSTOM"
    return OperatorCode(code.text("custom_code") if is_custom else name, is_custom, code["version"])


def read_options(operator: Table, name: str | None) -> Options:
    """A built-in's options, given the name of the table that its kind has for them."""
    if name is None:
        return {}
    table = _options_table(operator, name)
    if table is None:  # runtimes then take zeros, not the schema's defaults
        return {key: () if entry.is_offset else entry.flags.py_type() for key, entry in layout(name).items()}
    if table.has_newer_field():
        raise UnsupportedError("an option newer than the schema package")
    return {key: _vector(table, key) if entry.is_offset else table[key] for key, entry in layout(name).items()}


def _options_table(operator: Table, name: str) -> Table | None:
    """The schema has two unions of options tables, since one can have only so many members."""
    if name in names("BuiltinOptions").values():
        members = names("BuiltinOptions")
        field = "builtin_options"
    else:
        members = names("BuiltinOptions2")
        field = "builtin_options2"
    return operator.table(field, name) if members.get(operator[f"{field}_type"]) == name else None


def _vector(table: Table, key: str) -> Any:
    return tuple(table.array(key, VECTOR_OPTIONS[key]).tolist()) if key in VECTOR_OPTIONS else table.text(key)


def read_custom_options(file: File, operator: Table) -> bytes:
    """In a file of over 2 GB, they lie after the flatbuffer."""
    start = operator["large_custom_options_offset"]
    size = operator["large_custom_options_size"]
    stored = file.array(start, size, np.uint8) if start > 1 else operator.array("custom_options", np.uint8)
    file.spend(stored.size)
    return stored.tobytes()
