"""The entries of a report: what was found for each operator, and what became of each dump."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison import Difference, signed_errors
from goldnn.graph import Origin, Tensor

Verdict: TypeAlias = Literal["identical", "rounding", "fault"]

SEVERITY = {"not compared": 0, "identical": 1, "rounding": 2, "fault": 3}

_NAME_LENGTH = 48  # converters join the names of all the layers that they fuse
_MOST_SPANS = 12


@dataclass(frozen=True, eq=False)
class TensorComparison:
    """One result of an operator, in its three versions."""

    tensor: Tensor
    actual: Array
    """The device's values."""
    expected: Array
    """The definition, applied to the device's own operands."""
    golden: Array
    channel_axis: int

    @cached_property
    def worst(self) -> dict[str, Any] | None:
        """The value with the largest own error."""
        if self.actual.shape != self.expected.shape:
            return None
        errors = abs(signed_errors(self.actual, self.expected))
        if not errors.any():
            return None
        at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        return {"at": list(at), "device": self.actual[at].item(), "expected": self.expected[at].item()}

    @property
    def worst_in_words(self) -> str:
        label = replace(self.tensor, name=shortened(self.tensor.name)).label
        return "At {at} of {label}, the device has {device}, not {expected}.".format(label=label, **self.worst or {})


@dataclass(frozen=True, eq=False)
class Finding:
    """The verdict on one operator."""

    operator: Origin
    verdict: Verdict | Literal["not compared"]
    comparisons: Sequence[TensorComparison] = ()
    """One for each result that the device showed. A faulty one comes first."""
    suspects: tuple[int, ...] = ()
    """The operators that the verdict is about: this one, and any before it whose results were not shown."""
    reason: str = ""
    rules: Mapping[str, str] = field(default_factory=dict)
    """The rules that reproduce the device here, where they are not the golden ones."""
    symptom: str | None = None
    is_estimate: bool = False
    """The verdict is `rounding` only because rounding could grow to this much over the suspects."""
    is_noise: bool = False
    """The golden rules give the device's values, but for the order of float sums."""
    is_in_floats: bool = False
    """The device has the values of a group that runs in floats, where the golden profile folds it."""
    other_symptoms: tuple[str, ...] = ()
    """Those that give the device's values too."""
    cleared: tuple[int, ...] = ()
    """The operators of the segment that are no suspects, since a fault in another gives the device's values."""
    by_run: Sequence["Finding"] = ()
    """Of a sequence, the finding in each run. This one is then the worst of them, with the errors of all."""

    @property
    def is_explained(self) -> bool:
        """Of a `rounding`: whether some rules reproduce the device."""
        return bool(self.rules) or self.is_noise

    @property
    def run(self) -> int | None:
        """The first run of a sequence that has this verdict, if that is a difference."""
        if self.verdict not in ("rounding", "fault"):
            return None
        return next((run for run, finding in enumerate(self.by_run) if finding.verdict == self.verdict), None)

    @property
    def first_differing_run(self) -> int | None:
        return next((run for run, each in enumerate(self.by_run) if each.verdict in ("rounding", "fault")), None)

    @property
    def differing_runs(self) -> str:
        """Those with its verdict, such as "3-7, 9"."""
        if self.run is None:
            return ""
        return spans([run for run, finding in enumerate(self.by_run) if finding.verdict == self.verdict])

    @property
    def _all_comparisons(self) -> list[TensorComparison]:
        return [comparison for finding in self.by_run or [self] for comparison in finding.comparisons]

    @cached_property
    def own(self) -> Difference:
        return Difference.between((result.actual, result.expected) for result in self._all_comparisons)

    @cached_property
    def inherited(self) -> Difference:
        """What a faultless operator would be off by, given the device's operands."""
        return Difference.between((result.expected, result.golden) for result in self._all_comparisons)

    @cached_property
    def total(self) -> Difference:
        return Difference.between((result.actual, result.golden) for result in self._all_comparisons)

    @property
    def place(self) -> str:
        brief = replace(self.operator, name="")
        when = "" if self.run is None else f" in run {self.run}"
        if len(self.suspects) > 1:
            return f"the operators {spans(self.suspects)}, seen at {brief}{when}"
        if self.cleared and self.suspects != (brief.index,):
            return f"operator {self.suspects[0]}, seen at {brief}{when}"
        return f"{brief}{when}"

    def to_json(self) -> dict[str, Any]:
        is_measured = bool(self.comparisons)
        return {
            **asdict(self.operator),
            "verdict": self.verdict,
            "run": self.run,
            "runs": [finding.verdict for finding in self.by_run or [self]],
            "reason": self.reason,
            "symptom": self.symptom,
            "other_symptoms": list(self.other_symptoms),
            "estimate": self.is_estimate,
            "in_floats": self.is_in_floats,
            "rules": dict(self.rules),
            "suspects": list(self.suspects),
            "tensors": [result.tensor.index for result in self.comparisons],
            "tensor_names": [result.tensor.name for result in self.comparisons],
            "own": asdict(self.own) if is_measured else None,
            "inherited": asdict(self.inherited) if is_measured else None,
            "total": asdict(self.total) if is_measured else None,
            "worst": self.comparisons[0].worst if is_measured else None,
        }


def over_runs(by_run: Sequence[Finding]) -> Finding:
    """One operator's finding for a whole sequence: that of its first run with the worst verdict."""
    if len(by_run) == 1:
        return by_run[0]
    worst = max(by_run, key=lambda finding: SEVERITY[finding.verdict])
    if worst.verdict == "rounding":  # it is explained only as well as the run that is explained least
        rounded = [finding for finding in by_run if finding.verdict == "rounding"]
        weakest = max(rounded, key=lambda finding: (finding.is_estimate, not finding.is_explained))
        worst = replace(weakest, comparisons=worst.comparisons)
    return replace(worst, by_run=by_run)


@dataclass(frozen=True)
class Match:
    """What became of one dump."""

    dump: str
    tensor: Tensor | None
    by: str
    """What it was matched by, or why it was not used."""
    reading: str = ""
    doubt: str = ""
    """Why the match is ambiguous, if it is."""

    def to_json(self) -> dict[str, Any]:
        tensor = {"tensor": self.tensor and self.tensor.index, "tensor_name": self.tensor and self.tensor.name}
        return {**vars(self), **tensor, "ambiguous": bool(self.doubt)}


def shortened(name: str) -> str:
    return f"{name[:_NAME_LENGTH]}..." if len(name) > _NAME_LENGTH else name


def spans(indexes: Sequence[int]) -> str:
    """Such as "3-7, 9"."""
    ordered = np.unique(indexes)
    after_gaps = np.flatnonzero(np.diff(ordered) > 1) + 1
    words = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in np.split(ordered, after_gaps)]
    if len(words) > _MOST_SPANS:
        words = [*words[: _MOST_SPANS - 2], "...", words[-1]]
    return ", ".join(words)
