"""Words written in hex: Verilog's memory files, as `$writememh` writes them, and lists of `0x` numbers.

A layer has millions of words, so the text is parsed as one array of character codes.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.sizes import ceil_div

HEX_SUFFIXES = frozenset({".hex", ".mem", ".memh", ".vmem"})

_COMMENT = re.compile(r"//.*|#.*|/\*[\s\S]*?(?:\*/|\Z)")

# A hex digit's code is its value. The other characters follow.
_X, _Z, _ADDRESS, _FOREIGN, _SEPARATOR = range(16, 21)
_CODE_OF = {
    **{digit: int(digit, 16) for digit in "0123456789abcdef"},
    "x": _X,
    "z": _Z,
    "@": _ADDRESS,
    **dict.fromkeys(' \t\r\n\f\v,;"', _SEPARATOR),
}
_CODES = bytes(_CODE_OF.get(chr(byte).lower(), _FOREIGN) for byte in range(256))

_MOST_DIGITS = 2048
_MOST_ADDRESS_DIGITS = 16
_MOST_GROWTH = 64
"""Filling in leading zeros and skipped addresses may multiply the size of the text by this much."""
_GROWTH_ALLOWANCE = 2**20
_TELLING_COUNT = 16
"""Among this many words of hex, some have a letter."""
_BYTE_BITS = 8


@dataclass(frozen=True, eq=False)
class HexWords:
    """A row for each word, from the lowest address on, and a column for each byte, the most significant first."""

    content: Array
    digits: int
    """Of the longest word."""
    unknown: Array | None = None
    """Which bytes have an x or z digit, or no word at their address. Their content is 0."""
    first_unknown: str = ""

    @property
    def width(self) -> int:
        """Of a word, in bytes."""
        return int(self.content.shape[1])


class _Spans(NamedTuple):
    """Where each word's digits lie in the text."""

    starts: Array
    ends: Array

    def only(self, chosen: Array) -> "_Spans":
        return _Spans(self.starts[chosen], self.ends[chosen])


def parse_hex(text: str, *, needs_prefix: bool = False) -> HexWords:
    """With `needs_prefix`, nothing else says that the text is hex, so each word but 0 must begin with 0x."""
    source = _Source(text)
    spans = source.words()
    is_address = source.codes[spans.starts] == _ADDRESS
    has_addresses = bool(is_address.any())
    data = spans.only(~is_address) if has_addresses else spans
    if not data.starts.size:
        raise InputError("it holds no numbers", fix="write one word a line")

    data, is_prefixed = source.without_prefixes(data, needs_prefix)
    digits = source.digits(data)
    if not is_prefixed:
        _require_no_other_base(digits, data)
    places = source.places(spans, is_address, digits.shape[1]) if has_addresses else None
    return _words(source, data, digits, places)


class _Source:
    """The text without its comments and underscores, but with all its lines."""

    def __init__(self, text: str) -> None:
        if "/" in text or "#" in text:
            text = _COMMENT.sub(_blank, text)
        self.text = f" {text.replace('_', '')}  "
        self.codes = np.frombuffer(self.text.encode("ascii", "replace").translate(_CODES), np.uint8)

    def error(self, position: int, problem: str, fix: str = "") -> InputError:
        return InputError(f"{self.word_at(position)} {problem}", fix=fix).at(self.line_at(position))

    def line_at(self, position: int) -> str:
        return "line " + str(self.text.count("\n", 0, position) + 1)

    def word_at(self, position: int) -> str:
        start = np.flatnonzero(self.codes[:position] == _SEPARATOR)[-1] + 1
        end = position + (self.codes[position:] == _SEPARATOR).argmax()
        return repr(self.text[start:end][:40])

    def words(self) -> _Spans:
        is_foreign = self.codes == _FOREIGN
        if is_foreign.any():
            position = int(is_foreign.argmax())
            fix = "write hex digits in two's complement, and put // before any other text"
            if self.text.lstrip().startswith(":"):
                fix = "Intel HEX records are not read, so convert them to raw bytes"
            raise self.error(position, "is no hex word", fix)
        is_separator = self.codes == _SEPARATOR
        edges = np.flatnonzero(is_separator[1:] != is_separator[:-1]) + 1
        return _Spans(edges[0::2], edges[1::2])

    def without_prefixes(self, data: _Spans, needs_prefix: bool) -> tuple[_Spans, bool]:
        """Unless all words have it, 0x is a digit and an unknown one. C's `%#x` prints 0 bare."""
        if not needs_prefix and "x" not in self.text and "X" not in self.text:
            return data, False
        lengths = data.ends - data.starts
        starts_with_zero = self.codes[data.starts] == 0
        has_prefix = starts_with_zero & (self.codes[data.starts + 1] == _X) & (lengths > len("0x"))
        is_zero = starts_with_zero & (self.codes[data.starts + 1] == _SEPARATOR)
        is_bare = ~(has_prefix | is_zero)
        if not is_bare.any():
            return _Spans(data.starts + len("0x") * has_prefix, data.ends), True
        if needs_prefix:
            raise self.error(data.starts[is_bare.argmax()], "has no 0x, unlike other words", "write them all alike")
        return data, False

    def digits(self, spans: _Spans, limit: int = _MOST_DIGITS) -> Array:
        """A row of codes for each word, with zeros before the shorter ones."""
        lengths = spans.ends - spans.starts
        count = int(lengths.max())
        if count > limit or self._is_too_many(count * lengths.size):
            raise self.error(spans.starts[lengths.argmax()], f"has {count:,} digits, which is too many")
        padded = np.concatenate([np.zeros(count, np.uint8), self.codes])
        digits = np.lib.stride_tricks.sliding_window_view(padded, count)[spans.ends]
        if lengths.min() < count:
            digits[np.arange(count) < (count - lengths)[:, None]] = 0
        if digits.max(initial=0) == _ADDRESS:
            raise self.error(spans.starts[digits.max(axis=1).argmax()], "is no hex word")
        return digits

    def places(self, spans: _Spans, is_address: Array, digit_count: int) -> Array:
        """Each word's address, less the lowest. Words count on from the last @ before them, or from 0."""
        marks = spans.only(is_address)
        digits = self.digits(marks._replace(starts=marks.starts + 1), _MOST_ADDRESS_DIGITS)
        is_bad = (digits >= _X).any(axis=1) | (marks.ends - marks.starts == len("@"))
        if is_bad.any():
            raise self.error(marks.starts[is_bad.argmax()], "is no address")
        shifts = 4 * np.arange(digits.shape[1], dtype=np.uint64)[::-1]
        addresses = (digits.astype(np.uint64) << shifts).sum(axis=1)

        # Entry 0 stands for the start of the file.
        first_addresses = np.insert(addresses, 0, 0)
        first_words = np.insert(np.flatnonzero(is_address) + 1, 0, 0)
        words = np.flatnonzero(~is_address)
        run = np.cumsum(is_address)[words]
        places = first_addresses[run] + (words - first_words[run]).astype(np.uint64)
        lowest = places.min()
        places -= lowest
        if self._is_too_many(int(places.max()) * digit_count):
            raise InputError("its addresses lie far apart", fix="write each tensor to a file of its own")
        counts = np.bincount(places.astype(np.intp))
        if counts.max() > 1:
            address = int(lowest) + int(counts.argmax())
            raise InputError(f"it has several words for the address @{address:x}", fix="write one run to a file")
        return np.asarray(places, np.intp)

    def _is_too_many(self, digit_count: int) -> bool:
        return digit_count > _MOST_GROWTH * self.codes.size + _GROWTH_ALLOWANCE


def _blank(comment: re.Match[str]) -> str:
    return " " + "\n" * comment[0].count("\n")


def _require_no_other_base(digits: Array, data: _Spans) -> None:
    """Decimal numbers and `$writememb`'s bits are hex digits too, but would give other values."""
    greatest = digits.max()
    if greatest > 9 or len(digits) < _TELLING_COUNT:
        return
    lengths = data.ends - data.starts
    if lengths.min() < lengths.max():
        raise InputError(
            "its words have no letters and differ in length, as decimal numbers do",
            fix="name it .txt if they are decimal, or else write 0x before each",
        )
    # Bytes that are all 0 or 1, such as packed truth values, have no 1 in their high digits.
    if greatest == 1 and digits.shape[1] >= _BYTE_BITS and digits[:, -2::-2].any():
        raise InputError("its words have only the digits 0 and 1, as binary ones do", fix="write it with $writememh")


def _words(source: _Source, data: _Spans, digits: Array, places: Array | None) -> HexWords:
    count = digits.shape[1]
    if count % 2:
        digits = np.pad(digits, [(0, 0), (1, 0)])
    unknown = None
    first_unknown = ""
    if digits.max() >= _X:
        is_unknown = digits >= _X
        position = data.starts[is_unknown.any(axis=1).argmax()]
        first_unknown = f"{source.word_at(position)} in {source.line_at(position)} has an x or z digit"
        unknown = is_unknown[:, 0::2] | is_unknown[:, 1::2]
        digits[is_unknown] = 0
    content = digits[:, 0::2] << 4 | digits[:, 1::2]
    if places is None:
        return HexWords(content, count, unknown, first_unknown)

    shape = (int(places.max()) + 1, ceil_div(count, 2))
    placed = np.zeros(shape, np.uint8)
    placed[places] = content
    missing = np.ones(shape, bool)
    missing[places] = False if unknown is None else unknown
    if not missing.any():
        return HexWords(placed, count)
    return HexWords(placed, count, missing, first_unknown or "its addresses skip words")
