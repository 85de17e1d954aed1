"""The JSON files in which TensorRT's Polygraphy saves inputs and results.

results     {"lst": [[runner, [{"outputs": {name: {"values": array}}}, ...]], ...]}
inputs      [{name: array}, ...]
an array    {"array": the base64 of a .npy file}
"""

import base64
import io
import json
from pathlib import Path
from typing import Any, TypeAlias

from goldnn.arithmetic import Array
from goldnn.data.arrays import parse_array, reading
from goldnn.errors import InputError
from goldnn.files import read_bytes, read_text

Iteration: TypeAlias = dict[str, Array]

SUFFIX = ".json"
_MARK = b'"polygraphy_class"'
_REFERENCE_RUNNER = "onnxrt-"
"""It is usually run beside the device, for Polygraphy's own comparison."""


def is_saved_by_polygraphy(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX and _MARK in read_bytes(path)


def read_iterations(path: Path) -> list[Iteration]:
    text = read_text(path)
    with reading(path, "Polygraphy"):
        saved = json.loads(text)
        try:
            return [{name: _array(name, each) for name, each in tensors.items()} for tensors in _iterations(saved)]
        except (KeyError, AttributeError) as error:
            raise InputError("it holds neither Polygraphy's results nor its inputs") from error


def _iterations(saved: Any) -> list[Any]:
    if isinstance(saved, list):
        return saved
    if "lst" not in saved:  # a file of one iteration's inputs
        return [saved]
    runners = [(name, results) for name, results in saved["lst"]]
    devices = [runner for runner in runners if not runner[0].startswith(_REFERENCE_RUNNER)] or runners
    if len(devices) != 1:
        names = ", ".join(name for name, _ in devices) or "none"
        raise InputError(f"it must hold the results of one device, but its runners are {names}", fix="save one alone")
    return [result["outputs"] for result in devices[0][1]]


def _array(name: str, saved: Any) -> Array:
    saved = saved.get("values", saved)
    if "tensor" in saved:
        raise InputError(f"{name!r} is a pickled PyTorch tensor, which is not read", fix="have Polygraphy use NumPy")
    return parse_array(io.BytesIO(base64.b64decode(saved["array"], validate=True)))
