"""Faults that are the reference's own. They stay faults, and get the explanation of `goldnn.reference_faults`."""

from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.diagnose.replay import Replay, Values
from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.segments import Segment
from goldnn.reference_faults import known_reference_fault

_BACK_END = "back end "


def with_known_cause(finding: Finding, segment: Segment, profile: Profile, source: str) -> Finding:
    """`profile` holds the device's own rules, and `source` names it as a report does."""
    if finding.verdict != "fault":
        return finding
    fault = known_reference_fault(segment.nodes, segment.operands, segment.actual, profile, _runtime(source))
    return replace(finding, symptom="reference", reason=fault.explanation) if fault else finding


def known_cause_of_failure(finding: Finding, replay: Replay, shown: Values, source: str) -> Finding | None:
    """For the operator at which a back end gave no result. `shown` is what it gave before."""
    nodes = next(operator.nodes for operator in replay.operators if operator.origin == finding.operator)
    operands = replay.golden | replay.run_on(shown).operands
    fault = known_reference_fault(nodes, operands, None, replay.profile, _runtime(source))
    if fault is None or finding.symptom == "hung":
        return None
    return replace(finding, symptom="reference", reason=f"{finding.reason}; {fault.explanation}")


def _runtime(source: str) -> str:
    return source.removeprefix(_BACK_END) if source.startswith(_BACK_END) else ""
