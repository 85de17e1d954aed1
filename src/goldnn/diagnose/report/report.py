"""The result of `diff`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from goldnn.arithmetic import PROFILES, Profile
from goldnn.diagnose.report.findings import Finding, Match, Verdict
from goldnn.diagnose.report.summary import summary_lines
from goldnn.diagnose.rules.fit import RuleFit
from goldnn.files import PathLike, write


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
    runs: int = 1
    """How many the sequence has."""

    @property
    def compared(self) -> list[Finding]:
        return [finding for finding in self.operators if finding.verdict != "not compared"]

    @property
    def faults(self) -> list[Finding]:
        """In the order in which they appear: by run, and then by operator."""
        faults = [finding for finding in self.operators if finding.verdict == "fault"]
        return sorted(faults, key=lambda finding: finding.run or 0)

    @property
    def differences(self) -> list[Finding]:
        differences = [finding for finding in self.compared if finding.verdict != "identical"]
        return sorted(differences, key=lambda finding: finding.first_differing_run or 0)

    @property
    def verdict(self) -> Verdict:
        """Of the operators that were compared."""
        if self.faults:
            return "fault"
        return "rounding" if self.differences else "identical"

    @property
    def first_difference(self) -> int | None:
        return next((finding.operator.index for finding in self.differences), None)

    @property
    def first_fault(self) -> int | None:
        return next((finding.operator.index for finding in self.faults), None)

    @property
    def first_difference_run(self) -> int | None:
        """Of a sequence."""
        return next((finding.first_differing_run for finding in self.differences), None)

    @property
    def first_fault_run(self) -> int | None:
        """Of a sequence."""
        return next((finding.run for finding in self.faults), None)

    @property
    def resembles(self) -> list[str]:
        """The built-in profiles that reproduce every operator that is not at fault."""
        found = [fit for fit in self.rules if fit.rule]
        if not found or any(fit.unexplained for fit in self.rules):
            return []

        def has_all_rules(profile: Profile) -> bool:
            return all(str(profile.rule(fit.key)) in (fit.rule, *fit.also) for fit in found)

        return [name for name, profile in PROFILES.items() if has_all_rules(profile)]

    def summary(self) -> Iterator[str]:
        """The verdict in a line, then what qualifies it."""
        return summary_lines(self)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "first_difference": self.first_difference,
            "first_fault": self.first_fault,
            "runs": self.runs,
            "first_difference_run": self.first_difference_run,
            "first_fault_run": self.first_fault_run,
            "summary": list(self.summary()),
            "model": self.model,
            "source": self.source,
            "arithmetic": self.arithmetic.name,
            "compared": len(self.compared),
            "rules": [asdict(fit) for fit in self.rules],
            "resembles": self.resembles,
            "operators": [finding.to_json() for finding in self.operators],
            "matches": [match.to_json() for match in self.matches],
        }

    def save_html(self, path: PathLike) -> None:
        from goldnn.diagnose.report.page import render  # its libraries are slow to import

        write(path, render(self))

    def __str__(self) -> str:
        return "\n".join(self.summary())

    def __repr__(self) -> str:
        return f"<Report: {next(self.summary())}>"
