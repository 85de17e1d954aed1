"""What a comparison found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Profile
from goldnn.diagnose.fitting import RuleFit
from goldnn.diagnose.measures import Difference, errors
from goldnn.files import PathLike, write
from goldnn.graph import Origin, Tensor

Verdict: TypeAlias = Literal["identical", "rounding", "fault"]

_NAME_LENGTH = 48  # converters join the names of all the layers that they fuse


@dataclass(frozen=True, eq=False)
class Comparison:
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
        if self.actual.shape != self.expected.shape or not (off := abs(errors(self.actual, self.expected))).any():
            return None
        at = tuple(map(int, np.unravel_index(off.argmax(), off.shape)))
        return {"at": list(at), "device": self.actual[at].item(), "expected": self.expected[at].item()}

    @property
    def worst_in_words(self) -> str:
        name = self.tensor.name
        label = replace(self.tensor, name=name if len(name) <= _NAME_LENGTH else f"{name[:_NAME_LENGTH]}...").label
        return "At {at} of {label}, the device has {device}, not {expected}.".format(label=label, **self.worst or {})


@dataclass(frozen=True, eq=False)
class Finding:
    operator: Origin
    verdict: Verdict | Literal["not compared"]
    comparisons: Sequence[Comparison] = ()
    """One for each result that the device showed. A faulty one comes first."""
    suspects: tuple[int, ...] = ()
    """The operators that the verdict is about: this one, and any before it whose results were not shown."""
    reason: str = ""
    rules: Mapping[str, str] = field(default_factory=dict)
    """The rules that reproduce the device here, where they are not the golden ones."""
    symptom: str | None = None
    is_estimate: bool = False
    """The verdict is `rounding` only because rounding could grow to this much over the suspects."""

    @cached_property
    def own(self) -> Difference:
        return Difference.between((seen.actual, seen.expected) for seen in self.comparisons)

    @cached_property
    def inherited(self) -> Difference:
        """What a faultless operator would be off by, given the device's operands."""
        return Difference.between((seen.expected, seen.golden) for seen in self.comparisons)

    @cached_property
    def total(self) -> Difference:
        return Difference.between((seen.actual, seen.golden) for seen in self.comparisons)

    @property
    def place(self) -> str:
        brief = replace(self.operator, name="")
        return str(brief) if len(self.suspects) < 2 else f"the operators {spans(self.suspects)}, seen at {brief}"

    def to_json(self) -> dict[str, Any]:
        measured = {"own": self.own, "inherited": self.inherited, "total": self.total}
        return {
            **asdict(self.operator),
            "verdict": self.verdict,
            "reason": self.reason,
            "symptom": self.symptom,
            "estimate": self.is_estimate,
            "rules": dict(self.rules),
            "suspects": list(self.suspects),
            "tensors": [seen.tensor.index for seen in self.comparisons],
            **{name: asdict(difference) if self.comparisons else None for name, difference in measured.items()},
            "worst": self.comparisons[0].worst if self.comparisons else None,
        }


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
        return {**vars(self), "tensor": self.tensor and self.tensor.index, "ambiguous": bool(self.doubt)}


@dataclass(eq=False, repr=False)
class Report:
    model: str
    source: str
    arithmetic: Profile
    """The golden profile."""
    operators: list[Finding]
    profile: Profile
    """The golden profile, with the rules that were found to reproduce the device."""
    rules: list[RuleFit]
    notes: list[str]
    matches: list[Match] = field(default_factory=list)

    @property
    def compared(self) -> list[Finding]:
        return [finding for finding in self.operators if finding.verdict != "not compared"]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.operators if finding.verdict == "fault"]

    @property
    def differences(self) -> list[Finding]:
        return [finding for finding in self.compared if finding.verdict != "identical"]

    @property
    def verdict(self) -> Verdict:
        """Of the operators that were compared."""
        return "fault" if self.faults else "rounding" if self.differences else "identical"

    @property
    def first_difference(self) -> int | None:
        return next((finding.operator.index for finding in self.differences), None)

    @property
    def first_fault(self) -> int | None:
        return next((finding.operator.index for finding in self.faults), None)

    @property
    def resembles(self) -> list[str]:
        """The built-in profiles that have all the rules found."""
        found = [fit for fit in self.rules if fit.rule]
        return [
            name
            for name, profile in PROFILES.items()
            if found and all(str(profile.rule(fit.key)) in (fit.rule, *fit.also) for fit in found)
        ]

    def summary(self) -> Iterator[str]:
        """The verdict in a line, then what qualifies it."""
        if faults := self.faults:
            yield f"fault in {faults[0].place}: {faults[0].reason}"
            yield from (seen.worst_in_words for seen in faults[0].comparisons[:1] if seen.worst)
            if faults[1:]:
                yield f"More faults are seen at the operators {spans([f.operator.index for f in faults[1:]])}."
        elif differences := self.differences:
            yield f"rounding: no fault found; the first difference is in {differences[0].place}"
        else:
            yield "identical: every value that was compared is the golden one"
        if changed := [fit for fit in self.rules if fit.rule and fit.rule != fit.usual]:
            like = f" Built-in profiles that agree: {', '.join(self.resembles)}." if self.resembles else ""
            yield f"The device's rules: {', '.join(f'{fit.key} = {fit.rule}' for fit in changed)}.{like}"
        inexact = [f for f in self.differences if f.verdict == "rounding" and not f.rules and not f.is_estimate]
        if unnamed := [f.operator.index for f in inexact if f.comparisons[0].tensor.is_quantized]:
            yield f"No known rule gives the device's exact values at the operators {spans(unnamed)}."
        if estimated := [index for finding in self.operators if finding.is_estimate for index in finding.suspects]:
            yield f"A small fault could hide in the rounding of the operators {spans(estimated)}: dump them to be sure."
        yield self._coverage()
        if doubts := sum(bool(match.doubt) for match in self.matches):
            yield f"The matching is ambiguous for {doubts} of the dumps; --map DUMP=TENSOR settles it."
        yield from self.notes

    def _coverage(self) -> str:
        text = f"Compared the results of {len(self.compared)} of {len(self.operators)} operators"
        covered = {index for finding in self.compared for index in finding.suspects}
        rest = [finding.operator.index for finding in self.operators if not finding.suspects and not finding.reason]
        if between := [index for index in rest if index in covered]:
            text += f"; {spans(between)} are seen only through later ones"
        if unseen := [index for index in rest if index not in covered]:
            text += f"; nothing is known of {spans(unseen)}"
        return f"{text}. The golden arithmetic is {self.arithmetic.name}."

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "first_difference": self.first_difference,
            "first_fault": self.first_fault,
            "summary": list(self.summary()),
            "model": self.model,
            "source": self.source,
            "arithmetic": self.arithmetic.name,
            "compared": len(self.compared),
            "rules": [*map(asdict, self.rules)],
            "resembles": self.resembles,
            "operators": [finding.to_json() for finding in self.operators],
            "matches": [match.to_json() for match in self.matches],
        }

    def save_html(self, path: PathLike) -> None:
        from goldnn.diagnose.page import render

        write(path, render(self))

    def __str__(self) -> str:
        return "\n".join(self.summary())

    def __repr__(self) -> str:
        return f"<Report: {next(self.summary())}>"


def spans(indexes: Sequence[int]) -> str:
    """Such as "3-7, 9"."""
    ordered = np.unique(indexes)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    words = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(words if len(words) <= 12 else [*words[:10], "...", words[-1]])
