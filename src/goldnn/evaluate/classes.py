"""From samples' labels, as names or numbers, to the model's classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError

_NUMBER = re.compile(r"\+?\d{1,15}([.,]\d+)?(e\+?\d{1,2})?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")


def folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _whole_number(word: str) -> int | None:
    """As people, spreadsheets and `np.savetxt` write one: 2, 2.0 or 2.00e+00."""
    if not _NUMBER.fullmatch(word) or _MAYBE_THOUSANDS.fullmatch(word):
        return None
    number = float(word.replace(",", "."))
    return int(number) if number.is_integer() else None


@dataclass(frozen=True)
class Classes:
    """The model's classes."""

    count: int
    names: Sequence[str] | None = None
    offset: int = 0
    """Added to a label that is a number, as for a model with a background class at 0."""

    def numbered(self, words: Collection[str]) -> tuple[dict[str, int], str]:
        """The class of each word that serves as a label, and how that was decided."""
        numbers = {word: number for word in words if (number := _whole_number(word)) is not None}
        if self.names and (named := self._by_name(words, required=len(numbers) < len(words))):
            return named, "class names"
        if len(numbers) == len(words):
            return {word: self.checked(number) for word, number in numbers.items()}, "class numbers"
        example = min(set(words) - numbers.keys())
        fix = "give the model's class names with `labels`, or use class numbers throughout"
        if numbers:
            raise InputError(f"some labels are class numbers, but {example!r} is not", fix)
        if all(map(_NUMBER.fullmatch, words)):
            raise InputError(f"its labels, such as {example!r}, are not plainly whole numbers", fix)
        if not len(words) == len(set(map(folded, words))) == self.count - self.offset:
            raise InputError(f"its labels, such as {example!r}, are not one name for each of {self.count} classes", fix)
        return {word: self.offset + number for number, word in enumerate(sorted(words))}, "names in sorted order"

    def _by_name(self, words: Collection[str], required: bool) -> dict[str, int] | None:
        classes = defaultdict(list)
        for number, name in enumerate(self.names or ()):
            classes[folded(name)].append(number)
        for word in sorted(words):
            found = classes[folded(word)]
            if len(found) != 1 and not required:
                return None
            if not found:
                raise InputError(f"the label {word!r} is not among the model's class names")
            if len(found) > 1:
                raise InputError(f"the label {word!r} names each of the classes {found}", fix="use class numbers")
        return {word: classes[folded(word)][0] for word in words}

    def checked(self, label: int) -> int:
        if not 0 <= label + self.offset < self.count:
            shifted = f" + {self.offset}" if self.offset else ""
            raise InputError(
                f"the label {label}{shifted} is not among the model's classes, 0 to {self.count - 1}",
                fix="`offset` shifts labels that count from elsewhere",
            )
        return label + self.offset

    def from_array(self, labels: Array, samples: int) -> Array:
        """From class numbers, or from one-hot rows."""
        if labels.ndim == 2 and labels.shape[1] > 1:
            if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
                raise InputError(f"its labels have the shape {list(labels.shape)}, but are not one-hot rows")
            labels = labels.argmax(axis=1)
        if labels.size != samples or labels.shape[:1] != (samples,):
            raise InputError(f"it has labels of shape {list(labels.shape)} for {samples:,} samples")
        if labels.dtype.kind == "c" or not (np.isfinite(labels).all() and (labels % 1 == 0).all()):
            raise InputError("its labels are not whole numbers")
        for extreme in (labels.min(), labels.max()):
            self.checked(int(extreme))
        return labels.ravel().astype(np.int64) + self.offset
