"""The ways to get tensors out of a back end: as outputs, all in one trace, or from a model that is cut short."""

from collections.abc import Sequence
from typing import TypeAlias

from goldnn.arithmetic import Array
from goldnn.backends import Device, DeviceError
from goldnn.diagnose.cutting import computing, submodel
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.user_operators import UserOperator
from goldnn.diagnose.verdict.open_results import unrepeatable_tensors
from goldnn.errors import located
from goldnn.formats import Model, format_for
from goldnn.graph import Graph, Tensor

ShownByRun: TypeAlias = list[dict[Tensor, Array]]


def run_whole(replays: Sequence[Replay], model: Model, device: Device) -> ShownByRun:
    """The model's own outputs."""
    outputs = device.run_sequence(model, [replay.inputs for replay in replays])
    return _by_run(replays, replays[0].graph.outputs, outputs, device)


def run_traced(replays: Sequence[Replay], model: Model, device: Device) -> ShownByRun | None:
    """The operators' results, if the back end can show them: all but those that lie inside a usual fusion."""
    if not device.shows_inner_tensors:
        return None
    graph = replays[0].graph
    fused = format_for(graph).fused_tensors(graph)
    tensors = [tensor for tensor in replays[0].writers if tensor not in fused]
    indexes = [tensor.index for tensor in tensors if tensor.index is not None]
    try:
        traces = device.trace_sequence(model, [replay.inputs for replay in replays], indexes)
        return _by_run(replays, tensors, [list(trace.values()) for trace in traces], device)
    except DeviceError:
        return None


def start_of(replay: Replay, last: UserOperator) -> Graph:
    """The model as far as this operator. Its outputs are what the rest would have read."""
    end = replay.operators.index(last) + 1
    return submodel(replay.graph, replay.operators[:end])


def run_up_to(replays: Sequence[Replay], last: UserOperator, device: Device) -> ShownByRun:
    """Run the model as far as this operator. In a sequence, later operators stay if they lead to the state."""
    part = start_of(replays[0], last)
    if len(replays) > 1 and part.state:
        part = computing(replays[0].graph, part.outputs)
    return run_part(replays, part, device)


def run_part(replays: Sequence[Replay], part: Graph, device: Device) -> ShownByRun:
    """The outputs of a part of the model that takes the model's own inputs, less those that no other run shares."""
    if not part.outputs:
        return [{} for _ in replays]
    outputs = device.run_sequence(part, [[replay.given[tensor] for tensor in part.inputs] for replay in replays])
    shown = _by_run(replays, part.outputs, outputs, device)
    unrepeatable = unrepeatable_tensors(replays[0])
    return [{tensor: array for tensor, array in of_run.items() if tensor not in unrepeatable} for of_run in shown]


def _by_run(
    replays: Sequence[Replay], tensors: Sequence[Tensor], outputs: Sequence[Sequence[Array]], device: Device
) -> ShownByRun:
    return [_by_tensor(replay, tensors, arrays, device) for replay, arrays in zip(replays, outputs, strict=True)]


def _by_tensor(
    replay: Replay, tensors: Sequence[Tensor], arrays: Sequence[Array], device: Device
) -> dict[Tensor, Array]:
    """Those that an operator computes. An array of the right size gets its tensor's shape."""
    with located(device):
        _require_types(tensors, arrays)
    shown = {}
    for tensor, array in zip(tensors, arrays, strict=True):
        if tensor in replay.writers:
            golden = replay.golden[tensor]
            shown[tensor] = array.reshape(golden.shape) if array.size == golden.size else array
    return shown


def _require_types(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
    if len(arrays) != len(tensors):
        raise DeviceError(f"it gave {len(arrays)} outputs, not {len(tensors)}")
    for tensor, array in zip(tensors, arrays, strict=True):
        if array.dtype != tensor.dtype:
            raise DeviceError(f"it gave {array.dtype} for {tensor.label}, which is {tensor.dtype}")
