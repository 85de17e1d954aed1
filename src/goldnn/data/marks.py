"""Recognizing goldnn's output by its content, in a folder that has lost its ledger or, as from 0.1.0, never had one."""

from pathlib import Path

from goldnn.files import read_bytes

_BANNER = b"/* Written by goldnn"
_MODEL_DESCRIPTION = b"\x06\0\0\0goldnn\0"  # as a FlatBuffers string

_MARKS = {  # by the end of a file's name
    ".h": _BANNER,
    "main.c": _BANNER,
    ".o": b"_run_kernel",
    ".finding.json": b'"command": "goldnn fuzz',
    "case.json": b'"rounding_differences"',
}


def bears_mark(path: Path) -> bool:
    """Whether goldnn plainly wrote the file, though it may have been edited since."""
    return any(_holds(path, mark) for ending, mark in _MARKS.items() if path.name.endswith(ending))


def has_witness(path: Path, command: str) -> bool:
    """The same for a model or tensor. Users save those too, so only the files beside it can tell."""
    if path.name == "model.tflite" and not _holds(path, _MODEL_DESCRIPTION):
        return False
    if command == "cut":
        return _has_twin(path.with_name("output_0.npy") if path.name == "model.tflite" else path)
    description = path.with_name("case.json")
    is_listed = path.name == "model.tflite" or _holds(description, f'"{path.name}"'.encode(errors="replace"))
    return command != "run" and is_listed and _holds(description, _MARKS["case.json"])


def _has_twin(tensor: Path) -> bool:
    """A reproducer has each tensor twice, as .npy and as raw .bin."""
    array = tensor.with_suffix(".npy")
    raw = tensor.with_suffix(".bin")
    return array.is_file() and raw.is_file() and read_bytes(array).endswith(b"\n" + read_bytes(raw))


def _holds(path: Path, mark: bytes) -> bool:
    return path.is_file() and mark in read_bytes(path)
