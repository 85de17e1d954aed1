"""What an evaluation finds, sample by sample and in all."""

import csv
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from goldnn.evaluate.classes import Classes
from goldnn.evaluate.output_errors import OutputError
from goldnn.files import PathLike, make_folder, naming

_CLASSIFIER_COLUMNS = (
    *("sample", "name", "label"),
    *("prediction", "prediction_name", "score", "top1", "top5"),
    *("against", "identical", "error"),
)
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*([=+\-@'].*|[\d\s.,:/%$()e+\-]+|true|false)|[\t\r].*", re.DOTALL | re.IGNORECASE)


class Sample(NamedTuple):
    number: int
    name: str
    """The image's path in its folder. A row of an array has none."""
    label: int | None
    top: tuple[int, ...]
    """The five best classes. Among equal scores, the lower class comes first. A model with no classes has none."""
    score: float | None
    """The best class's, as a real number."""
    other: int | None = None
    """The best class of what the model is held against."""
    identical: bool | None = None
    """Whether all the outputs of the two are equal."""
    errors: tuple[OutputError, ...] = ()
    """One for each output that is compared."""


class Unreadable(NamedTuple):
    number: int
    name: str
    reason: str


@dataclass
class Report:
    """Shares are fractions, and None where nothing was counted. Unreadable samples count toward none of them."""

    samples: int = 0
    labelled: int = 0
    top1_hits: int = 0
    top5_hits: int = 0
    compared: int = 0
    answered: int = 0
    """Those of the compared samples to which both give a best class."""
    identical: int = 0
    other_top1_hits: int = 0
    flips: list[Sample] = field(default_factory=list)
    errors: list[OutputError] = field(default_factory=list)
    """For each of `Evaluation.compared_outputs`, over all samples."""
    unreadable: list[Unreadable] = field(default_factory=list)
    seconds: float = field(default=0.0, compare=False)

    def add(self, sample: Sample | Unreadable) -> None:
        if isinstance(sample, Unreadable):
            self.unreadable.append(sample)
            return
        self.samples += 1
        if sample.label is not None:
            self.labelled += 1
            self.top1_hits += sample.label == sample.top[0]
            self.top5_hits += sample.label in sample.top
            self.other_top1_hits += sample.label == sample.other
        if sample.identical is not None:
            self.compared += 1
            self.identical += sample.identical
            self.errors = [*map(operator.add, self.errors, sample.errors)] if self.errors else [*sample.errors]
        if sample.other is not None:
            self.answered += 1
            if sample.other != sample.top[0]:
                self.flips.append(sample)

    @property
    def top1(self) -> float | None:
        return self.top1_hits / self.labelled if self.labelled else None

    @property
    def top5(self) -> float | None:
        return self.top5_hits / self.labelled if self.labelled else None

    @property
    def other_top1(self) -> float | None:
        return self.other_top1_hits / self.labelled if self.labelled and self.compared else None

    @property
    def agreement(self) -> float | None:
        """The share of samples to which the two give the same best class."""
        return (self.answered - len(self.flips)) / self.answered if self.answered else None

    @property
    def identical_share(self) -> float | None:
        return self.identical / self.compared if self.compared else None


class ResultFile:
    """A CSV that grows by whole rows. An earlier file stays until there are results to put in its place."""

    def __init__(self, path: PathLike, classes: Classes | None, compared_outputs: Iterable[int]) -> None:
        self._path = Path(path)
        self._class_names = classes.names if classes else None
        self._error_columns = [f"largest_error_{position}" for position in compared_outputs]
        self._columns = (
            _CLASSIFIER_COLUMNS if classes else ("sample", "name", "identical", *self._error_columns, "error")
        )
        self._mode = "w"

    def append(self, samples: Sequence[Sample | Unreadable]) -> None:
        with naming(self._path, "write"):
            make_folder(self._path.parent)
            with self._path.open(self._mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
                writer = csv.DictWriter(file, self._columns, quoting=csv.QUOTE_NONNUMERIC)
                if self._mode == "w":
                    writer.writeheader()
                writer.writerows(map(self._row, samples))
        self._mode = "a"

    def _row(self, sample: Sample | Unreadable) -> dict[str, object]:
        shared: dict[str, object] = {"sample": sample.number, "name": _text(sample.name)}
        if isinstance(sample, Unreadable):
            return shared | {"error": _text(sample.reason)}
        if sample.identical is not None:
            shared["identical"] = int(sample.identical)
        if not sample.top:
            return shared | {
                name: error.largest for name, error in zip(self._error_columns, sample.errors, strict=True)
            }
        best = sample.top[0]
        known = sample.label is not None
        return shared | {
            "label": sample.label,
            "prediction": best,
            "prediction_name": self._class_names and _text(self._class_names[best]),
            "score": sample.score,
            "top1": int(sample.label == best) if known else None,
            "top5": int(sample.label in sample.top) if known else None,
            "against": sample.other,
        }


def _text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
