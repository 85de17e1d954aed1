"""Running generated cases on the device, classifying their failures, and shrinking those that fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from goldnn.arithmetic import Array
from goldnn.backends import Device, DeviceError
from goldnn.cases import Case, judge
from goldnn.cases.generator import golden_case
from goldnn.cases.shrink import DEFAULT_ATTEMPTS, shrink
from goldnn.fuzz.plan import Plan, Trial, tolerant
from goldnn.graph import Graph

REFUSED = "refused"
_ATTEMPTS_ON_A_HANG = 5  # each that succeeds costs the whole time limit


class Outcome(NamedTuple):
    """How a case did not pass. Those that agree in all but their details are taken for one fault."""

    symptom: str
    """off by one, wrong values, wrong outputs (their number, type or shape), refused, failed, crashed or hung."""
    operators: tuple[str, ...]
    details: str
    is_saturated: bool = False
    """The wrong values that it shows should all have been at a limit of their type."""

    def is_like(self, larger: "Outcome") -> bool:
        """Whether this can be taken for the fault that a larger case showed."""
        if len(self.operators) < len(larger.operators):
            # Depth turns a difference of one into a larger one, so a part of a graph may show the milder symptom.
            return self.symptom == larger.symptom or (self.symptom, larger.symptom) == ("off by one", "wrong values")
        # A crop can unbalance a sum so far that the device overflows, which is another matter.
        return self.symptom == larger.symptom and self.is_saturated <= larger.is_saturated


@dataclass(frozen=True)
class Finding:
    trial: Trial
    """The first that showed it, and no graph if one operator did."""
    count: int
    symptom: str
    operators: tuple[str, ...]
    """Of a graph, the fewest that fail without the others."""
    details: str
    """What goes wrong in the reproducer."""
    reproducer: Case


@dataclass(frozen=True)
class Examiner:
    device: Device
    plan: Plan

    def examine(self, trials: Sequence[Trial]) -> list[tuple[Trial, Outcome | None]]:
        return [(trial, self._reduced(trial, crops=False)[1]) for trial in trials]

    def investigate(self, group: tuple[Trial, Outcome, int]) -> Finding:
        trial, first, count = group
        case, outcome = self._reduced(trial, crops=True)
        if outcome is None:
            outcome = first._replace(details=f"{first.details}\nit did not happen again on a second try")
        return Finding(trial, count, outcome.symptom, outcome.operators, outcome.details, case)

    def _reduced(self, trial: Trial, crops: bool) -> tuple[Case, Outcome | None]:
        """The smallest case that shows the trial's symptom."""
        case = self.plan.case(trial)
        if (first := self._outcome(case)) is None or first.symptom == REFUSED:
            return case, first
        smallest = [(case, first)]

        def fails(graph: Graph, inputs: Sequence[Array]) -> bool:
            golden = golden_case(case.name, graph, inputs, self.plan.profile, self.plan.engine)
            candidate = tolerant(golden, self.plan.tolerance)
            if (outcome := self._outcome(candidate)) is None or not outcome.is_like(smallest[-1][1]):
                return False
            smallest.append((candidate, outcome))
            return True

        attempts = _ATTEMPTS_ON_A_HANG if first.symptom == "hung" else DEFAULT_ATTEMPTS
        shrink(case.to_graph(), case.inputs, fails, arithmetic=self.plan.profile, attempts=attempts, crops=crops)
        return smallest[-1]

    def _outcome(self, case: Case) -> Outcome | None:
        operators = tuple(node.origin.kind for node in case.to_graph().nodes if node.origin)
        try:
            outputs = self.device.run(case, case.inputs)
        except DeviceError as error:
            return Outcome(error.kind, operators, error.problem)
        if (verdict := judge(case, lambda: outputs)).passed:
            return None
        if verdict.reason or not all(mismatch.elements for mismatch in verdict.mismatches.values()):
            return Outcome("wrong outputs", operators, verdict.details)
        symptom = "wrong values" if tolerant(case, 1).mismatches(outputs) else "off by one"
        results = case.to_graph().outputs
        is_saturated = all(
            results[position].is_quantized and element.expected in results[position].limits
            for position, mismatch in verdict.mismatches.items()
            for element in mismatch.elements
        )
        return Outcome(symptom, operators, verdict.details, is_saturated)
