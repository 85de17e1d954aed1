"""Running generated cases on the device, classifying their failures, and shrinking those that fail."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from goldnn.arithmetic import Array
from goldnn.backends import Device, DeviceError
from goldnn.cases import Case, Verdict, judge_runs
from goldnn.cases.generator import golden_case
from goldnn.cases.shrink import DEFAULT_ATTEMPTS, Runs, shrink_sequence
from goldnn.errors import UnsupportedError
from goldnn.fuzz.plan import Plan, Trial, tolerant
from goldnn.graph import Graph, Tensor
from goldnn.reference_faults import ReferenceFault, known_reference_fault, reference_faults_met

REFUSED = "refused"
UNWRITABLE = "unwritable"
"""The format cannot hold the case."""
TOLERATED = "tolerated"
"""The case passed, though some of its integers differ."""
_ATTEMPTS_ON_A_HANG = 5  # each that succeeds costs the whole time limit


class Outcome(NamedTuple):
    """How a case did not simply pass. Those that agree in all but their details are taken for one fault."""

    symptom: str
    """off by one, wrong values, wrong outputs (number, type or shape), reference, refused, failed, crashed or hung."""
    operators: tuple[str, ...]
    details: str
    run: int | None = None
    """The first bad run of a sequence, where that is known."""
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
    outcome: Outcome
    """What goes wrong in the reproducer."""
    reproducer: Case
    """Its last run is the first bad one."""
    is_shrunk: bool = False

    @property
    def symptom(self) -> str:
        return self.outcome.symptom

    @property
    def operators(self) -> tuple[str, ...]:
        """Of a graph, the fewest that fail without the others."""
        return self.outcome.operators

    @property
    def details(self) -> str:
        return self.outcome.details

    @property
    def run(self) -> int | None:
        return self.outcome.run


def up_to_failure(case: Case, outcome: Outcome) -> Case:
    return case if outcome.run is None else Case.of_runs(case.runs[: outcome.run + 1])


@dataclass(frozen=True)
class Examiner:
    device: Device
    plan: Plan

    def examine(self, trials: Sequence[Trial]) -> list[tuple[Trial, Outcome | None]]:
        return [(trial, self._tried(trial)) for trial in trials]

    def _tried(self, trial: Trial) -> Outcome | None:
        try:
            case = self.plan.case(trial)
        except UnsupportedError as error:
            return Outcome(UNWRITABLE, (trial.operator,), error.problem)
        return self._outcome(case)

    def isolate(self, finding: Finding) -> Finding:
        """Cut a graph down to the fewest operators that fail."""
        return self._reduced(finding, time.monotonic() + self.plan.shrink_time, crops=False)

    def shrink(self, finding: Finding) -> Finding:
        deadline = time.monotonic() + self.plan.shrink_time
        if self._failure(finding.reproducer) is None:
            details = f"{finding.details}\nit did not happen again on a second try"
            return replace(finding, outcome=finding.outcome._replace(details=details))
        smallest = self._reduced(finding, deadline, crops=True)
        return replace(smallest, is_shrunk=time.monotonic() < deadline)

    def _reduced(self, finding: Finding, deadline: float, crops: bool) -> Finding:
        """The smallest case that shows the finding's symptom."""
        case = finding.reproducer
        profile = self.plan.profile
        already_met = self._reference_faults(case)
        smallest = finding

        def fails(graph: Graph, runs: Runs) -> bool:
            nonlocal smallest
            golden = golden_case(case.name, graph, runs, profile, self.plan.engine, self.plan.format)
            candidate = tolerant(golden, self.plan.tolerance)
            if not self._reference_faults(candidate) <= already_met:
                return False
            if (outcome := self._failure(candidate)) is None or not outcome.is_like(smallest.outcome):
                return False
            smallest = replace(finding, outcome=outcome, reproducer=up_to_failure(candidate, outcome))
            return True

        attempts = _ATTEMPTS_ON_A_HANG if finding.symptom == "hung" else DEFAULT_ATTEMPTS
        generated = case.generated or case.to_graph()
        runs = [run.inputs[: len(generated.inputs)] for run in case.runs]
        shrink_sequence(generated, runs, fails, arithmetic=profile, attempts=attempts, deadline=deadline, crops=crops)
        return smallest

    def _reference_faults(self, case: Case) -> set[ReferenceFault]:
        return set(reference_faults_met(case.to_graph().nodes, _first_arguments(case), self.plan.profile))

    def _failure(self, case: Case) -> Outcome | None:
        outcome = self._outcome(case)
        return None if outcome and outcome.symptom == TOLERATED else outcome

    def _outcome(self, case: Case) -> Outcome | None:
        graph = case.to_graph()
        origins = dict.fromkeys(node.origin for node in (case.generated or graph).nodes)
        operators = tuple(origin.kind for origin in origins if origin)
        try:
            outputs = self.device.run_sequence(case.model, [run.inputs for run in case.runs])
        except DeviceError as error:
            # One that cannot take a sequence may still fail in the first run. To pass that is not to pass the case.
            if error.kind == REFUSED and case.later and (of_first_run := self._failure(case.runs[0])):
                return of_first_run._replace(run=0)
            run = error.run if case.later else None
            outcome = Outcome(error.kind, operators, Verdict(case.name, "failed", error.problem, run=run).details, run)
            return outcome if error.kind in (REFUSED, "hung") else self._with_known_cause(outcome, case, None)
        if (verdict := judge_runs(case, outputs.__getitem__)).passed:
            return Outcome(TOLERATED, operators, "") if verdict.is_tolerated else None
        if verdict.reason or not all(mismatch.elements for mismatch in verdict.mismatches.values()):
            return Outcome("wrong outputs", operators, verdict.details, verdict.run)
        bad = verdict.run or 0
        symptom = "wrong values" if tolerant(case.runs[bad], 1).mismatches(outputs[bad]) else "off by one"
        is_saturated = all(
            graph.outputs[position].is_quantized and element.expected in graph.outputs[position].limits
            for position, mismatch in verdict.mismatches.items()
            for element in mismatch.elements
        )
        outcome = Outcome(symptom, operators, verdict.details, verdict.run, is_saturated)
        return self._with_known_cause(outcome, case, dict(zip(graph.outputs, outputs[bad], strict=True)))

    def _with_known_cause(self, outcome: Outcome, case: Case, actual: Mapping[Tensor, Array] | None) -> Outcome:
        """A known fault of LiteRT's reference shows from the first run on."""
        if outcome.run or self.plan.format != "tflite":
            return outcome
        nodes = case.to_graph().nodes
        fault = known_reference_fault(nodes, _first_arguments(case), actual, self.plan.profile, self.device.name)
        if fault is None:
            return outcome
        return outcome._replace(symptom="reference", details=f"{outcome.details}\n{fault.explanation}")


def _first_arguments(case: Case) -> dict[Tensor, Array]:
    graph = case.to_graph()
    return dict(zip(graph.arguments, [*case.inputs, *(entry.initial for entry in graph.state)], strict=True))
