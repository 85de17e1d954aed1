"""Names, text and numbers as C and C++ spell them. Nothing of a user's can become code."""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from goldnn.arithmetic import Array

_VALUES_PER_LINE = 12
_LINE_BREAK = ",\n    "
_NOT_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}


def identifier(text: str) -> str:
    """Safe after a prefix in C, and as a file's name."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)[:200] or "_"


def string(text: str) -> str:
    escaped = re.sub(rb"[^A-Za-z0-9_ .,:/+-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def real(value: float) -> str:
    with np.errstate(over="ignore"):
        return numbers(np.array([value], np.float32))


def numbers(values: Array | Iterable[int]) -> str:
    """An initializer's contents. Floats have the fewest digits that give back the same float32."""
    flat = values.ravel() if isinstance(values, np.ndarray) else np.array(list(values), object)
    if flat.dtype.kind in "iu" and flat.itemsize <= 4 and flat.size:
        return _short_integers(flat)
    if flat.dtype.kind == "f":
        wide = flat.dtype == np.float64
        digits = (flat if wide else flat.astype(np.float32)).astype(str).tolist()
        words = [_NOT_FINITE.get(text, text if wide else f"{text}f") for text in digits]
    else:
        words = [*map(_integer, flat.tolist())]
    lines = (", ".join(words[start : start + _VALUES_PER_LINE]) for start in range(0, len(words), _VALUES_PER_LINE))
    return _LINE_BREAK.join(lines)


def _integer(value: int) -> str:
    if value == -(2**63):  # it has no literal: its magnitude overflows before the sign applies
        return f"({value + 1} - 1)"
    return f"{value:d}u" if value >= 2**63 else f"{value:d}"


def _short_integers(flat: Array) -> str:
    """The same text for integers of up to 32 bits, of which a model has millions.

    Each value gets a cell of one width, filled up with NULs that are deleted at the end.
    """
    low = int(flat.min())
    high = int(flat.max())
    if high - low < flat.size:
        cells = _decimal_cells(np.arange(low, high + 1)).take(flat.astype(np.intp) - low, axis=0)
    else:
        cells = _decimal_cells(flat.astype(np.int64))
    ending = np.frombuffer(_LINE_BREAK[1:].encode(), np.uint8)
    whole_lines = (flat.size - 1) // _VALUES_PER_LINE
    before_last = whole_lines * _VALUES_PER_LINE
    rows = cells[:before_last].reshape(whole_lines, _VALUES_PER_LINE * cells.shape[1])
    lines = np.hstack([rows[:, :-1], np.broadcast_to(ending, (whole_lines, ending.size))])
    text = lines.tobytes() + cells[before_last:].tobytes().removesuffix(b", ")
    return text.translate(None, b"\0").decode()


def _decimal_cells(values: Array) -> Array:
    """For each value a row of characters: its sign, its digits, a comma and a space."""
    rest = np.abs(values).astype(np.uint32)
    digits = len(str(rest.max()))
    cells = np.empty((len(values), digits + 3), np.uint8)
    cells[:, 0] = (values < 0) * np.uint8(ord("-"))
    for column in range(digits, 0, -1):
        higher = rest // 10
        character = (rest - 10 * higher).astype(np.uint8) + ord("0")
        cells[:, column] = character if column == digits else character * (rest > 0)
        rest = higher
    cells[:, -2] = ord(",")
    cells[:, -1] = ord(" ")
    return cells


@cache
def template(package: str, name: str) -> Template:
    """One of those in a package's folder `templates`."""
    environment = Environment(
        loader=PackageLoader(package),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"identifier": identifier, "string": string, "real": real, "numbers": numbers}
    return environment.get_template(name)
