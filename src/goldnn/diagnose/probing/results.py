"""What a probe found."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from goldnn import files
from goldnn.arithmetic import Profile, Rule
from goldnn.comparison import Difference
from goldnn.diagnose.report.report import Report

_TABULATED_FAMILIES = ("logistic", "tanh", "relu", "leaky_relu", "hard_swish")


@dataclass(frozen=True)
class FamilyResult:
    key: str
    status: Literal["learned", "refused", "unknown"]
    rule: Rule | None = None
    """It gives every value that the device gave."""
    also: tuple[Rule, ...] = ()
    """Other rules that do, and that no question could tell from it."""
    values: int = 0
    """How many values the device gave."""
    inexact: int = 0
    """How many of them are a step off after all: ties of QDQ groups that run in floats, which no rule can fix."""
    unanswered: int = 0
    """How many questions it refused."""
    reason: str = ""
    """What it said of the first."""
    closest: Rule | None = None
    error: Difference | None = None
    """For an unknown family: the best of the rules that were measured, and how far the device is from that."""

    def in_words(self) -> str:
        if self.rule:
            return self.rule.in_words()
        if self.error:
            share = f"{self.error.differing:,} of {self.error.count:,} values"
            closest = f"the closest is {self.closest}"
            return f"no rule explains it; {closest}, from which {share} differ, by up to {self.error.largest:g}"
        return self.reason

    def to_json(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "status": self.status,
            "rule": self.rule and str(self.rule),
            "description": self.in_words(),
            "also": [*map(str, self.also)],
            "values": self.values,
            "inexact": self.inexact,
            "unanswered": self.unanswered,
            "closest": self.closest and str(self.closest),
            "error": self.error and asdict(self.error),
        }


@dataclass(frozen=True)
class Probed:
    source: str
    profile: Profile
    base: Profile
    """The profile whose rules stand for all that was not learned."""
    families: Sequence[FamilyResult]
    runs: int
    report: Report | None = None
    """The comparison of the whole model under `profile`, if there was one."""

    def with_status(self, status: str) -> list[FamilyResult]:
        return [family for family in self.families if family.status == status]

    @property
    def unknown(self) -> list[FamilyResult]:
        return self.with_status("unknown")

    @property
    def refused(self) -> list[FamilyResult]:
        return self.with_status("refused")

    @property
    def is_exact(self) -> bool:
        """Whether the profile explains all that the device answered.

        For a model, a function that no rule explains is explained by its tables.
        """
        if self.report is None:
            return not self.unknown
        has_tables = all(family.key.partition(".")[0] in _TABULATED_FAMILIES for family in self.unknown)
        return has_tables and not self.report.differences

    def save(self, path: files.PathLike) -> None:
        """Write the profile, with comments that say what each rule does and what was not learned."""
        notes = {family.key: family.in_words() for family in self.with_status("learned")}
        header = [f"{family.key} is {family.status}, and keeps its base rule" for family in self.unknown + self.refused]
        files.write(path, "".join(f"# {line}\n" for line in header) + self.profile.to_toml(notes))

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "base": self.base.name,
            "runs": self.runs,
            "exact": self.is_exact,
            "families": [family.to_json() for family in self.families],
            "tables": [str(site) for site in self.profile.tables],
            "model": self.report and self.report.to_json(),
        }
