"""Tensors written as text: one number a line, or several with spaces, commas or semicolons between them.

The base is never guessed. Text is hex if its ending, a `0x` or an `@` address says so, and is otherwise decimal.
"""

import re
from pathlib import Path

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.encodings import one_value_a_word
from goldnn.data.hex_text import HEX_SUFFIXES, HexWords, parse_hex
from goldnn.errors import InputError, located
from goldnn.files import PathLike, read_text
from goldnn.graph import Tensor

TEXT_SUFFIXES = HEX_SUFFIXES | {".txt", ".tensor", ".csv", ".tsv"}

_SEPARATORS = str.maketrans(',;"\N{MINUS SIGN}', "   -")
_COMMENT = re.compile(r"(#|//).*")
_FIRST_ROW = re.compile(r'^[ \t,;"]*[-+\N{MINUS SIGN}]?(\.?\d|(nan|inf)\b)', re.MULTILINE | re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r'(?:^|;)[ \t"]*([-+]?\d+,\d+(?:e[-+]?\d+)?)[ \t"]*(?:$|;)', re.MULTILINE | re.IGNORECASE)
_HEX_ROW = re.compile(r'^[ \t,;"]*(0[\s,;"]+){0,64}?(0x[0-9a-fxz]|@[0-9a-f]+\s)', re.MULTILINE | re.IGNORECASE)
_HEX_WIDTHS = (2, 4, 8, 16)
_HEX_WORD = re.compile(r"[0-9a-f]+", re.IGNORECASE)
_HEAD_LENGTH = 1000
_HEX_FIX = "name the file .hex if it is hex"


def read_numbers(path: PathLike, tensor: Tensor | None = None) -> Array:
    """All the numbers in a row, as int64 if they are written as integers. A title and comments are passed over.

    Hex has no sign and no decimal point, so it is read only as the values of a `tensor`.
    """
    if tensor is None:
        if Path(path).suffix.lower() in HEX_SUFFIXES:
            raise InputError("hex is not read here", fix="write decimal numbers in a .txt file").at(path)
        return _parse_decimal(read_text(path), path)
    written = read_tensor_text(path)
    with located(path):
        return one_value_a_word(written, tensor) if isinstance(written, HexWords) else written


def read_tensor_text(path: PathLike) -> Array | HexWords:
    """A row of decimal numbers, or hex words."""
    text = read_text(path)
    with located(path):
        if Path(path).suffix.lower() in HEX_SUFFIXES:
            return parse_hex(text)
        if start := _start_of_hex(text):
            title_lines = "\n" * start.string.count("\n", 0, start.start())
            return parse_hex(title_lines + start.string[start.start() :], needs_prefix="@" not in start[0])
        _require_no_bare_hex(text)
    return _parse_decimal(text, path)


def _start_of_hex(text: str) -> re.Match[str] | None:
    """The first row of hex, unless a decimal number other than 0 comes before it."""
    if not any(mark in text for mark in "xX@"):
        return None
    text = _COMMENT.sub("", text)
    row = _HEX_ROW.search(text)
    first = _FIRST_ROW.search(text)
    if row is None or first is None or first.start() >= row.start():
        return row
    is_zeros = not text[first.start() : row.start()].translate(_SEPARATORS).replace("0", "").strip()
    return _FIRST_ROW.match(text, first.start()) if is_zeros else None


def _require_no_bare_hex(text: str) -> None:
    """Words that are all as long as some type's hex, and are filled with zeros or have letters, may be hex."""
    text = _COMMENT.sub("", text)
    first = _FIRST_ROW.search(text)
    start = first.start() if first else len(text)
    head = text[start : start + _HEAD_LENGTH].translate(_SEPARATORS).split()[:-1]
    if len(set(map(len, head))) > 1:  # as is usual, and quickly seen
        return
    words = text[start:].translate(_SEPARATORS).split()
    # A row that begins with a letter would otherwise pass for a title.
    last_of_title = text[:start].rstrip().rpartition("\n")[2].translate(_SEPARATORS).split()
    if _look_like_hex(last_of_title + words[:1]):
        words = last_of_title + words
    if not _look_like_hex(words) or all(int(word, 16) <= 9 for word in words):
        return
    if word := next((word for word in words if word.startswith("0") or not word.isdecimal()), None):
        fix = f"{_HEX_FIX}, or else write decimal numbers without leading zeros"
        raise InputError(f"{word!r} may be hex", fix=fix).at(_line(text, text.index(word)))


def _look_like_hex(words: list[str]) -> bool:
    widths = set(map(len, words))
    return len(widths) == 1 and widths.pop() in _HEX_WIDTHS and bool(_HEX_WORD.fullmatch("".join(words)))


def _parse_decimal(text: str, path: PathLike) -> Array:
    text = _COMMENT.sub("", text)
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
        fix = _HEX_FIX if _HEX_WORD.fullmatch(word) and not word.isdecimal() else ""
        raise InputError(f"{word[:40]!r} is no decimal number of 64 bits", fix=fix).at(place).at(path) from None


def _is_number(word: str) -> bool:
    try:
        np.array([word], np.int64 if word.lstrip("+-").isdecimal() else np.float64)
    except (ValueError, OverflowError):
        return False
    return True


def _line(text: str, position: int) -> str:
    return "line " + str(text.count("\n", 0, position) + 1)
