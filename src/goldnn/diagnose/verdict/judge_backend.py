"""Judging a device that we can run ourselves, and so can ask for the tensors that we need."""

from collections.abc import Sequence

from goldnn.backends import Device, DeviceError
from goldnn.comparison import Leeway, for_same_rule
from goldnn.diagnose.replay import Replay, Values
from goldnn.diagnose.report.findings import SEVERITY, Finding, over_runs
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.verdict.bisection import bisect_differences, bisect_failed_run
from goldnn.diagnose.verdict.device_runs import ShownByRun, run_traced, run_whole
from goldnn.diagnose.verdict.judge import judge
from goldnn.diagnose.verdict.known_causes import known_cause_of_failure
from goldnn.diagnose.verdict.open_results import unrepeatable_tensors
from goldnn.formats import Model
from goldnn.graph import Tensor


def judge_backend(replays: Sequence[Replay], model: Model, device: Device, leeway: Leeway) -> Report:
    """There is a replay for each run. `model` is what the back end is given: the user's file, where there is one."""
    try:
        outputs = run_whole(replays, model, device)
    except DeviceError as error:
        if error.kind == "refused" or not replays[0].operators:
            raise
        return _judge_failed_run(replays, model, device, error, leeway)
    traces = run_traced(replays, model, device)
    if traces is not None:
        return _judge_trace(replays, traces, outputs, str(device), leeway)
    shown = bisect_differences(replays, device, outputs, leeway)
    report = judge(replays, shown, str(device), leeway)
    report.notes.append("The back end shows only outputs, so inner tensors come from models cut short.")
    return report


def _judge_trace(
    replays: Sequence[Replay], traces: ShownByRun, outputs: ShownByRun, source: str, leeway: Leeway
) -> Report:
    """Showing a tensor stops a compiler from fusing across it and from reusing its memory, which can hide a fault.

    So where the `outputs` of a plain run are not the trace's, they are judged too, and the worse report counts.
    """
    report = judge(replays, traces, source, leeway)
    unrepeatable = unrepeatable_tensors(replays[0])
    if all(_agree(of_run, trace, unrepeatable) for of_run, trace in zip(outputs, traces, strict=True)):
        return report
    if any(finding.symptom == "reference" for finding in report.faults):
        return report  # what it reads outside its operands changes from run to run
    of_plain_run = judge(replays, outputs, source, leeway)
    if SEVERITY[of_plain_run.verdict] > SEVERITY[report.verdict]:
        report = of_plain_run
    report.notes.append(
        "The back end's outputs change when it has to show inner tensors: look at fusion and memory reuse."
    )
    return report


def _agree(outputs: Values, trace: Values, unrepeatable: set[Tensor]) -> bool:
    tensors = outputs.keys() - unrepeatable
    return all(for_same_rule(tensor).accepts(outputs[tensor], trace[tensor]) for tensor in tensors)


def _judge_failed_run(
    replays: Sequence[Replay], model: Model, device: Device, error: DeviceError, leeway: Leeway
) -> Report:
    """Blame the operator at which the back end crashes, hangs or fails, and judge what came before."""
    run = error.run
    failed = bisect_failed_run(replays if run is None else replays[: run + 1], device, error)
    origin = replays[0].operators[failed.position].origin
    mishap = Finding(origin, "fault", suspects=(origin.index,), reason=failed.error.problem, symptom=failed.error.kind)
    if run:
        known = known_cause_of_failure(mishap, replays[run], {}, str(device))
        report = judge_backend(replays[:run], model, device, leeway)
        _add_failed_run(report, known or mishap)
        return report

    shown = bisect_differences(replays[:1], device, [failed.shown], leeway)
    report = judge(replays[:1], shown, str(device), leeway)
    known = known_cause_of_failure(mishap, replays[0], shown[0], str(device))
    report.operators[failed.position] = known or mishap
    if run is None and len(replays) > 1:
        report.notes.append(f"The back end was given {len(replays):,} runs at once, and may have failed in any.")
    if not known and not failed.shown:
        report.notes.append("The back end ran no part of the model, so the cause may lie in its set-up.")
    return report


def _add_failed_run(report: Report, mishap: Finding) -> None:
    report.runs += 1
    for position, finding in enumerate(report.operators):
        in_last_run = mishap if finding.operator == mishap.operator else Finding(finding.operator, "not compared")
        report.operators[position] = over_runs([*(finding.by_run or [finding]), in_last_run])
