"""The names of a model's classes."""

import re
from collections.abc import Sequence

from goldnn.errors import InputError
from goldnn.files import PathLike, read_text

_NUMBERED = re.compile(r"(\d{1,9})[\s:,;]+(.+)")


def read_labels(path: PathLike) -> list[str]:
    """One label a line, in the order of the classes. If all lines carry their class number, it decides the order."""
    lines = _lines(path)
    numbered = _numbered(lines)
    if sorted(numbered) == list(range(len(lines))):
        return [numbered[number] for number in range(len(lines))]
    return lines


def read_detector_labels(path: PathLike, classes: int) -> dict[int, str]:
    """By class. The file may count a background first, and if its lines are numbered it may have gaps, as COCO does."""
    lines = _lines(path)
    names = _numbered(lines) or dict(enumerate(lines))
    first = min(names)
    last = max(names)
    if last == classes:
        return {number - 1: name for number, name in names.items() if number}
    if first == 0 and last == classes - 1:
        return names
    raise InputError(
        f"its labels run from {first} to {last}, but the model has {classes} classes",
        fix="give one line for each class, after at most one for the background, or begin each line with its number",
    ).at(path)


def _lines(path: PathLike) -> list[str]:
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise InputError("it holds no labels", fix="write one label a line").at(path)
    return lines


def _numbered(lines: Sequence[str]) -> dict[int, str]:
    """Empty unless each line begins with a number of its own."""
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    return numbered if len(numbered) == len(lines) else {}
