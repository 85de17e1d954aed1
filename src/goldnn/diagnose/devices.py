"""Getting a back end to show its tensors: all in one run if it can, and else by bisecting with cut models."""

from collections.abc import Sequence

from goldnn.arithmetic import PROFILES, Array
from goldnn.backends import Device, DeviceError
from goldnn.diagnose.cutting import section
from goldnn.diagnose.judging import judge
from goldnn.diagnose.measures import Allowance
from goldnn.diagnose.replay import Replay, Stretch, Values
from goldnn.diagnose.report import Finding, Report
from goldnn.diagnose.steps import Step
from goldnn.formats import Model
from goldnn.graph import Tensor


def examine(replay: Replay, model: Model, device: Device, tolerance: float | None) -> Report:
    """`model` is what the back end is given: the user's own file, where there is one."""
    try:
        outputs = _labelled(replay, replay.graph.outputs, device.run(model, replay.inputs), device)
    except DeviceError as error:
        if error.kind == "refused":
            raise
        return _locate_mishap(replay, device, error, tolerance)
    inner = _all_tensors(replay, model, device)
    if inner is None:
        report = judge(replay, _bisected(replay, device, outputs, tolerance), str(device), tolerance)
        report.notes.append("The back end shows only outputs, so inner tensors come from models cut short.")
        return report
    report = judge(replay, inner, str(device), tolerance)
    if all(_same(tensor, array, inner[tensor]) for tensor, array in outputs.items()):
        return report
    # Showing a tensor stops a compiler from fusing across it and from reusing its memory, which can hide a fault.
    plain = judge(replay, outputs, str(device), tolerance)
    severity = ["identical", "rounding", "fault"].index
    report = plain if severity(plain.verdict) > severity(report.verdict) else report
    report.notes.append(
        "The back end's outputs change when it has to show inner tensors: look at fusion and memory reuse."
    )
    return report


def _same(tensor: Tensor, a: Array, b: Array) -> bool:
    return a.shape == b.shape and not Allowance.exact(tensor).exceeded(a, b).any()


def _labelled(
    replay: Replay, tensors: Sequence[Tensor], arrays: Sequence[Array], device: Device
) -> dict[Tensor, Array]:
    if len(arrays) != len(tensors):
        raise DeviceError(f"it gave {len(arrays)} outputs, not {len(tensors)}").at(device)
    shown = {}
    for tensor, array in zip(tensors, arrays, strict=True):
        if array.dtype != tensor.dtype:
            raise DeviceError(f"it gave {array.dtype} for {tensor.label}, which is {tensor.dtype}").at(device)
        if tensor in replay.writers:
            shape = replay.golden[tensor].shape
            shown[tensor] = array.reshape(shape) if array.size == replay.golden[tensor].size else array
    return shown


def _all_tensors(replay: Replay, model: Model, device: Device) -> dict[Tensor, Array] | None:
    if not device.shows_inner_tensors:
        return None
    indexes = [tensor.index for tensor in replay.writers if tensor.index is not None]
    try:
        return _labelled(replay, [*replay.writers], [*device.trace(model, replay.inputs, indexes).values()], device)
    except DeviceError:
        return None


def _run_through(replay: Replay, device: Device, last: Step) -> dict[Tensor, Array]:
    """Run the model as far as this operator, and give what the rest would have read."""
    steps = replay.steps[: replay.steps.index(last) + 1]
    prefix = section(replay.graph, steps)
    if not prefix.outputs:
        return {}
    arrays = device.run(prefix, [replay.given[tensor] for tensor in prefix.inputs])
    return _labelled(replay, prefix.outputs, arrays, device)


def _bisected(replay: Replay, device: Device, outputs: Values, tolerance: float | None) -> dict[Tensor, Array]:
    """Halve the first stretch that differs, and those that no known profile explains, up to the first fault."""
    shown, tried = dict(outputs), set[Step]()
    while True:
        unsettled = _unsettled(replay, replay.stretches(shown), tolerance)
        untried = [[step for step in stretch.steps[:-1] if step not in tried] for stretch in unsettled]
        if not any(untried):
            return shown
        for middle in dict.fromkeys(steps[len(steps) // 2] for steps in untried if steps):
            tried.add(middle)
            try:
                shown = _run_through(replay, device, middle) | shown
            except DeviceError:
                continue  # the cut model is beyond it, so the stretch is halved elsewhere


def _unsettled(replay: Replay, stretches: Sequence[Stretch], tolerance: float | None) -> list[Stretch]:
    differing = [stretch for stretch in stretches if not stretch.is_identical]
    chosen, profiles = differing[:1], [replay.profile, *PROFILES.values()]
    for stretch in differing:
        if fitting := next(filter(stretch.is_reproduced, profiles), None):
            profiles.insert(0, profiles.pop(profiles.index(fitting)))
            continue
        chosen.append(stretch)
        if len(stretch.steps) == 1 and stretch.passes_rounding(tolerance):
            break
    return chosen


def _locate_mishap(replay: Replay, device: Device, error: DeviceError, tolerance: float | None) -> Report:
    """Blame the last operator of the shortest beginning of the model on which the back end fails."""
    shown: dict[Tensor, Array] = {}
    low, high = 0, len(replay.steps) - 1
    while low < high:
        middle = (low + high) // 2
        try:
            shown |= _run_through(replay, device, replay.steps[middle])
            low = middle + 1
        except DeviceError as shorter:
            high, error = middle, shorter
    if high < 0:
        raise error
    report = judge(replay, _bisected(replay, device, shown, tolerance), str(device), tolerance)
    origin = replay.steps[high].origin
    report.operators[high] = Finding(origin, "fault", (), (origin.index,), error.problem, symptom=error.kind)
    if not shown:
        report.notes.append("The back end ran no part of the model, so the cause may lie in its set-up.")
    return report
