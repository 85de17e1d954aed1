"""What an analysis has found. Errors are in decibels, so that more is better."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from goldnn.analysis.ranges import Interval
from goldnn.analysis.remedies import Kind
from goldnn.analysis.report.summary import summary_lines
from goldnn.analysis.report.units import HEADINGS, in_db, in_percent
from goldnn.evaluate import Unreadable
from goldnn.files import PathLike, write


@dataclass(frozen=True)
class Advice:
    kind: Kind
    text: str
    sensitivity: float | None = None
    """The operator's with this remedy, if that was tried."""

    def __str__(self) -> str:
        return self.text if self.sensitivity is None else f"{self.text}: {in_db(self.sensitivity)}"


@dataclass(frozen=True)
class RangeFault:
    """A range that is far too wide or too narrow."""

    text: str
    penalty: float
    """Its operator ranks as if its sensitivity were lower by this."""


@dataclass(frozen=True)
class TensorReport:
    index: int | None
    name: str
    type: str
    own_sqnr: float | None
    own_cosine: float | None
    accumulated_sqnr: float | None
    accumulated_cosine: float | None
    clipped: float | None
    """The share of the baseline's values that lie outside its range."""
    range_used: float | None
    """The share of its type's integers from the least that the quantized model stored to the greatest."""
    range: Interval | None
    values: Interval | None
    """The baseline's."""
    paired_with: str | None = None
    paired_by: str | None = None


@dataclass(frozen=True)
class Histogram:
    """Of the baseline's values, in bins of one width."""

    interval: Interval
    counts: Sequence[int]


@dataclass
class OperatorReport:
    index: int
    kind: str
    name: str
    tensors: Sequence[TensorReport] = ()
    """Its real results, the one with the worst own error first."""
    sensitivity: float | None = None
    """The outputs' SQNR when it alone is quantized."""
    weights_sqnr: float | None = None
    weights_cosine: float | None = None
    weights_range_used: float | None = None
    range_fault: RangeFault | None = None
    accumulator_bits: int | None = None
    advice: Sequence[Advice] = ()
    is_checked: bool = False
    """Whether its advice was tried."""
    histogram: Histogram | None = None

    @property
    def result(self) -> TensorReport | None:
        return self.tensors[0] if self.tensors else None

    def __str__(self) -> str:
        return f"operator {self.index} ({self.kind})"

    def cells(self) -> list[str]:
        """Its measures as text, under the `HEADINGS`."""
        result = self.result
        if result is None:
            return [""] * len(HEADINGS)
        cosine = "" if result.accumulated_cosine is None else f"{result.accumulated_cosine:.4f}"
        errors = map(in_db, (self.sensitivity, result.own_sqnr, result.accumulated_sqnr))
        shares = map(in_percent, (result.clipped, result.range_used))
        return [*errors, cosine, *shares, in_db(self.weights_sqnr), str(self.accumulator_bits or "")]

    def to_json(self) -> dict[str, Any]:
        """The first result's measures stand beside the operator's."""
        facts = asdict(self)
        measures = ("own_sqnr", "own_cosine", "accumulated_sqnr", "accumulated_cosine", "clipped", "range_used")
        first = {name: facts.pop(name) for name in ("index", "kind", "name", "sensitivity")}
        return first | {name: getattr(self.result, name, None) for name in measures} | facts


@dataclass(frozen=True)
class Mixture:
    """The model with these operators left in float."""

    operators: Sequence[int]
    sqnr: float


@dataclass
class Report:
    model: str
    float_model: str | None
    arithmetic: str
    preprocessing: str
    samples: int
    sqnr: float
    """Of the quantized model's outputs."""
    baseline_sqnr: float | None
    """Of the experiments' baseline, against the float model."""
    input_sensitivity: float
    """The outputs' SQNR when only the inputs are rounded."""
    inputs: Sequence[TensorReport]
    outputs: Sequence[TensorReport]
    """Or for one that holds classes or boxes, the tensors that they are chosen from."""
    operators: Sequence[OperatorReport]
    ranking: Sequence[int]
    """The quantized operators' indexes, worst first."""
    left_in_float: Sequence[Mixture] = ()
    unreadable: Sequence[Unreadable] = field(default=(), repr=False)
    seconds: float = 0.0

    @property
    def ranked(self) -> list[OperatorReport]:
        by_index = {operator.index: operator for operator in self.operators if operator.sensitivity is not None}
        return [by_index[index] for index in self.ranking]

    @property
    def checked(self) -> list[OperatorReport]:
        """The worst, whose advice was tried."""
        return [operator for operator in self.ranked if operator.is_checked]

    @property
    def unpaired(self) -> list[TensorReport]:
        """The model's own tensors for which none of the float model's was found."""
        tensors = (tensor for operator in self.operators for tensor in operator.tensors if tensor.index is not None)
        return [tensor for tensor in tensors if self.float_model is not None and tensor.paired_by is None]

    def summary(self) -> Iterator[str]:
        """The result in a line, then what qualifies it."""
        return summary_lines(self)

    def to_json(self) -> dict[str, Any]:
        plain = ("model", "float_model", "arithmetic", "preprocessing", "samples", "seconds", "sqnr", "baseline_sqnr")
        return {name: getattr(self, name) for name in plain} | {
            "input_sensitivity": self.input_sensitivity,
            "summary": list(self.summary()),
            "ranking": list(self.ranking),
            "left_in_float": [*map(asdict, self.left_in_float)],
            "inputs": [*map(asdict, self.inputs)],
            "outputs": [*map(asdict, self.outputs)],
            "unpaired": [{"index": tensor.index, "name": tensor.name} for tensor in self.unpaired],
            "unreadable": [{"sample": number, "name": name, "reason": why} for number, name, why in self.unreadable],
            "operators": [operator.to_json() for operator in self.operators],
        }

    def save_html(self, path: PathLike) -> None:
        from goldnn.analysis.report.page import render  # its libraries are slow to import

        write(path, render(self))

    def __str__(self) -> str:
        return "\n".join(self.summary())

    def __repr__(self) -> str:
        return f"<Report: {next(self.summary())}>"
