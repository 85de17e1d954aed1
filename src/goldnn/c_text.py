"""Names, text and numbers as C and C++ spell them. Nothing of a user's can become code."""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from goldnn.arithmetic import Array

_VALUES_PER_LINE = 12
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
    if flat.dtype.kind == "f":
        wide = flat.dtype == np.float64
        digits = (flat if wide else flat.astype(np.float32)).astype(str).tolist()
        words = [_NOT_FINITE.get(text, text if wide else f"{text}f") for text in digits]
    else:
        # The least int64 has no literal: its magnitude overflows before the sign applies.
        words = [f"({value + 1} - 1)" if value == -(2**63) else f"{value:d}" for value in flat.tolist()]
    lines = (", ".join(words[start : start + _VALUES_PER_LINE]) for start in range(0, len(words), _VALUES_PER_LINE))
    return ",\n    ".join(lines)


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
