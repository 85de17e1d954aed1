"""Judging a device that we can run ourselves, and so can ask for the tensors that we need."""

from goldnn.backends import Device, DeviceError
from goldnn.comparison import Leeway, for_same_rule
from goldnn.diagnose.replay import Replay, Values
from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.verdict.bisection import bisect_differences, bisect_failed_run
from goldnn.diagnose.verdict.device_runs import run_traced, run_whole
from goldnn.diagnose.verdict.judge import judge
from goldnn.diagnose.verdict.known_causes import known_cause_of_failure
from goldnn.formats import Model

_SEVERITY = {"identical": 0, "rounding": 1, "fault": 2}


def judge_backend(replay: Replay, model: Model, device: Device, leeway: Leeway) -> Report:
    """`model` is what the back end is given: the user's own file, where there is one."""
    try:
        outputs = run_whole(replay, model, device)
    except DeviceError as error:
        if error.kind == "refused" or not replay.operators:
            raise
        return _judge_failed_run(replay, device, error, leeway)
    trace = run_traced(replay, model, device)
    if trace is not None:
        return _judge_trace(replay, trace, outputs, str(device), leeway)
    shown = bisect_differences(replay, device, outputs, leeway)
    report = judge(replay, shown, str(device), leeway)
    report.notes.append("The back end shows only outputs, so inner tensors come from models cut short.")
    return report


def _judge_trace(replay: Replay, trace: Values, outputs: Values, source: str, leeway: Leeway) -> Report:
    """Showing a tensor stops a compiler from fusing across it and from reusing its memory, which can hide a fault.

    So where the `outputs` of a plain run are not the trace's, they are judged too, and the worse report counts.
    """
    report = judge(replay, trace, source, leeway)
    if all(for_same_rule(tensor).accepts(array, trace[tensor]) for tensor, array in outputs.items()):
        return report
    if any(finding.symptom == "reference" for finding in report.faults):
        return report  # what it reads outside its operands changes from run to run
    of_plain_run = judge(replay, outputs, source, leeway)
    if _SEVERITY[of_plain_run.verdict] > _SEVERITY[report.verdict]:
        report = of_plain_run
    report.notes.append(
        "The back end's outputs change when it has to show inner tensors: look at fusion and memory reuse."
    )
    return report


def _judge_failed_run(replay: Replay, device: Device, error: DeviceError, leeway: Leeway) -> Report:
    """Blame the operator at which the back end crashes, hangs or fails, and judge those before it."""
    failed = bisect_failed_run(replay, device, error)
    shown = bisect_differences(replay, device, failed.shown, leeway)
    report = judge(replay, shown, str(device), leeway)
    origin = replay.operators[failed.position].origin
    report.operators[failed.position] = Finding(
        origin, "fault", suspects=(origin.index,), reason=failed.error.problem, symptom=failed.error.kind
    )
    if known := known_cause_of_failure(report.operators[failed.position], replay, shown, str(device)):
        report.operators[failed.position] = known
    elif not failed.shown:
        report.notes.append("The back end ran no part of the model, so the cause may lie in its set-up.")
    return report
