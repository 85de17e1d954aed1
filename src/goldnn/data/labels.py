"""The names of a classifier's classes."""

import re

from goldnn.errors import InputError
from goldnn.files import PathLike, read_text

_NUMBERED = re.compile(r"(\d{1,9})[\s:,;]+(.+)")


def read_labels(path: PathLike) -> list[str]:
    """One label a line, in the order of the classes. If all lines carry their class number, it decides the order."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise InputError("it holds no labels", fix="write one label a line").at(path)
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    if sorted(numbered) == list(range(len(lines))):
        return [numbered[number] for number in range(len(lines))]
    return lines
