"""A self-contained C header of cases, for a test on bare metal."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from goldnn.arithmetic import Array
from goldnn.c_text import identifier, numbers, template
from goldnn.cases.case import Case
from goldnn.cases.formats.stacking import stacked
from goldnn.comparison import Tolerance
from goldnn.errors import UnsupportedError
from goldnn.formats import ModelFile
from goldnn.nnapi import OperandCode, OperationCode
from goldnn.specs.record import LIFETIMES, Record

# Each element type with the C type that stores it. Float16 is kept as its bits, since few compilers have the type.
_ELEMENTS = {
    "bool": "uint8_t",
    "float16": "uint16_t",
    "float32": "float",
    "float64": "double",
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")},
}


@dataclass
class _Arrays:
    """The header's arrays. Variations of an example have most of theirs in common, and each is written once."""

    prefix: str
    names: dict[tuple[str, bytes], str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    needs_math: bool = False

    def __call__(self, values: Array | Sequence[float] | None, dtype: str | None = None, aligned: bool = False) -> str:
        """The name of an array with these values, or NULL for none."""
        if values is None or not (array := np.asarray(values, dtype)).size:
            return "NULL"
        key = (array.dtype.name, array.tobytes())
        if key not in self.names:
            self.names[key] = name = f"{self.prefix}_data{len(self.names)}"
            stored = array.view(np.uint16) if array.dtype == np.float16 else array
            self.needs_math |= not np.isfinite(stored).all()
            kind = ("GOLDNN_ALIGNED " if aligned else "") + f"static const {_ELEMENTS[array.dtype.name]}"
            self.definitions.append(f"{kind} {name}[] = {{{numbers(stored)}}};")
        return self.names[key]


def _tflite_file(case: Case) -> bytes:
    file = ModelFile.of(case.model, ["tflite"])
    if not file.is_among(["tflite"]):
        raise UnsupportedError(f"a C header cannot hold an {file.format.suffix} model")
    return file.content


def c_header(name: str, cases: Sequence[Case]) -> str:
    """An NNAPI example's model is written as tables of operands and operations, and any other as a .tflite file."""
    run_counts = [len(case.runs) for case in cases]
    cases = [*map(stacked, cases)]
    for array in (array for case in cases for array in (*case.inputs, *case.expected) if array is not None):
        if array.dtype.name not in _ELEMENTS:
            raise UnsupportedError(f"a C header cannot hold {array.dtype} tensors")
    arrays = _Arrays(prefix := f"goldnn_{identifier(name)}")
    tables = template(__package__, "tables.h.jinja").render(
        prefix=prefix,
        cases=cases,
        run_counts=run_counts,
        array=arrays,
        records={case: case.model for case in cases if isinstance(case.model, Record)},
        tflite=lambda case: np.frombuffer(_tflite_file(case), np.uint8),
        is_tolerance=lambda criterion: isinstance(criterion, Tolerance),
        OperandCode=OperandCode.__members__,
        OperationCode=OperationCode.__members__,
    )
    return template(__package__, "cases.h.jinja").render(
        prefix=prefix, elements=_ELEMENTS, lifetimes=LIFETIMES, arrays=arrays, tables=tables
    )
