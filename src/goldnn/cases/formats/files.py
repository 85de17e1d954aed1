"""One case, from any source, as files that a board or a delegate's test can read."""

import io
import json
from pathlib import Path
from typing import Any, Literal

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.case import Case
from goldnn.cases.comparison import Tolerance
from goldnn.cases.formats.c import c_header
from goldnn.cases.formats.literals import identifier
from goldnn.errors import UnsupportedError
from goldnn.files import PathLike, write
from goldnn.tflite import rounding_differences, to_bytes


def write_case(case: Case, form: Literal["c", "tflite"], folder: PathLike) -> list[Path]:
    """Write `NAME.h`, or a folder `NAME` with the model, its tensors and a description. Gives the files' paths."""
    name = identifier(case.name)
    if form == "c":
        contents: dict[Path, bytes] = {Path(folder, f"{name}.h"): c_header(name, [case]).encode()}
    else:
        contents = {Path(folder, name, file): content for file, content in tflite_files(case).items()}
    for path, content in contents.items():
        write(path, content)
    return list(contents)


def tflite_files(case: Case) -> dict[str, bytes]:
    """The contents by file name. The description comes last, so that its presence says that the rest is there."""
    if case.must_fail:
        raise UnsupportedError("a .tflite file cannot stand for a model that must fail")
    graph = case.to_graph()
    files = {"model.tflite": to_bytes(graph)}

    def stored(name: str, array: Array) -> dict[str, Any]:
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        files[name] = buffer.getvalue()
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
        "inputs": [stored(f"input_{position}.npy", array) for position, array in enumerate(case.inputs)],
        "outputs": outputs,
        "rounding_differences": rounding_differences(graph),
    }
    return files | {"case.json": json.dumps(description, indent=2).encode() + b"\n"}
