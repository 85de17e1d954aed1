"""Tensors written as text: one number a line, or several with spaces, commas or semicolons between them."""

import re

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.files import PathLike, read_text

TEXT_SUFFIXES = frozenset({".txt", ".tensor", ".csv", ".tsv"})

_SEPARATORS = str.maketrans(',;"\N{MINUS SIGN}', "   -")
_COMMENT = re.compile(r"(#|//).*")
_FIRST_ROW = re.compile(r'^[ \t,;"]*[-+\N{MINUS SIGN}]?(\.?\d|(nan|inf)\b)', re.MULTILINE | re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r'(?:^|;)[ \t"]*([-+]?\d+,\d+(?:e[-+]?\d+)?)[ \t"]*(?:$|;)', re.MULTILINE | re.IGNORECASE)


def read_numbers(path: PathLike) -> Array:
    """All the numbers in a row, as int64 if they are written as integers. A title and comments are passed over."""
    text = _COMMENT.sub("", read_text(path))
    first = _FIRST_ROW.search(text)
    if first is None:
        raise InputError("it holds no numbers", fix="write one number a line").at(path)
    if "," in text and (doubt := _DECIMAL_COMMA.search(text, first.start())) and "." not in text[first.start() :]:
        raise (
            InputError(f"{doubt[1]} may be one number or two", fix="write one number a line, with a decimal point")
            .at(_line(text, doubt.start(1)))
            .at(path)
        )
    body = text[first.start() :].translate(_SEPARATORS)
    words = body.split()
    try:
        return np.array(words, np.float64 if re.search("[.eEnN]", body) else np.int64)
    except (ValueError, OverflowError):
        word = next(word for word in words if not _is_number(word))
        place = _line(text, first.start() + body.index(word))
        raise InputError(f"{word[:40]!r} is no decimal number of 64 bits").at(place).at(path) from None


def _is_number(word: str) -> bool:
    try:
        np.array([word], np.int64 if word.lstrip("+-").isdecimal() else np.float64)
    except (ValueError, OverflowError):
        return False
    return True


def _line(text: str, position: int) -> str:
    return "line " + str(text.count("\n", 0, position) + 1)
