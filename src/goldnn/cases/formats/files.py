"""One case, from any source, as files that a board or a delegate's test can read."""

import json
from pathlib import Path
from typing import Any, Literal, TypeAlias

from goldnn.arithmetic import Array
from goldnn.c_text import identifier
from goldnn.cases.case import Case
from goldnn.cases.formats.c import c_header
from goldnn.cases.formats.stacking import stacked
from goldnn.cases.formats.timvx import timvx_tests
from goldnn.comparison import Tolerance
from goldnn.data import npy_bytes, write_outputs
from goldnn.errors import UnsupportedError
from goldnn.files import PathLike
from goldnn.formats import DEFAULT_FORMAT, ModelFile, format_among
from goldnn.graph.file_format import Written
from goldnn.vx.program import program_of

CaseFormat: TypeAlias = Literal["c", "tflite", "onnx", "timvx"]


def case_files(case: Case, form: CaseFormat, folder: PathLike) -> dict[Path, bytes]:
    """The contents of `NAME.h`, of `NAME.cc`, or of a folder `NAME` with the model, its tensors and a description."""
    name = identifier(case.name)
    if form == "c":
        return {Path(folder, f"{name}.h"): c_header(name, [case]).encode()}
    if form == "timvx":
        return {Path(folder, f"{name}.cc"): program_of(timvx_tests(case)).encode()}
    return {Path(folder, name, file): content for file, content in model_files(case, form).items()}


def write_case(case: Case, form: CaseFormat, folder: PathLike) -> list[Path]:
    """Write a case as `goldnn fuzz` does. Gives the files' paths."""
    return write_outputs("fuzz", case_files(case, form, folder).items())


def model_files(case: Case, format: str = DEFAULT_FORMAT) -> dict[str, bytes]:
    """The contents by file name. The description comes last, so that its presence says that the rest is there.

    A model that is a file already stays as it is, since that is what its outputs are expected of.
    """
    if case.must_fail:
        raise UnsupportedError("a model's file cannot stand for a model that must fail")
    sequence = {"runs": len(case.runs)} if case.later else {}
    case = stacked(case)
    if isinstance(case.model, ModelFile):
        file_format = case.model.format
        written = Written(case.model.content, [], [])
    else:
        file_format = format_among([format])
        written = file_format.write(case.to_graph())
    files = {f"model{file_format.suffix}": written.content}

    def stored(name: str, array: Array) -> dict[str, Any]:
        files[name] = npy_bytes(array)
        return {"file": name, "dtype": array.dtype.name, "shape": array.shape}

    outputs: list[dict[str, Any] | None] = []
    for position, (expected, criterion) in enumerate(zip(case.expected, case.criteria, strict=True)):
        if expected is None or not isinstance(criterion, Tolerance):
            outputs.append(None)
        else:
            atol, rtol = criterion.bounds(expected.dtype)
            outputs.append(stored(f"expected_{position}.npy", expected) | {"atol": atol, "rtol": rtol})
    description = {
        "name": case.name,
        **sequence,
        "inputs": [stored(f"input_{position}.npy", array) for position, array in enumerate(case.inputs)],
        "outputs": outputs,
        "rounding_differences": written.rounding_differences,
    }
    return files | {"case.json": json.dumps(description, indent=2).encode() + b"\n"}
