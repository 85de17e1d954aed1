"""The ways to get tensors out of a back end: as outputs, all in one trace, or from a model that is cut short."""

from collections.abc import Sequence

from goldnn.arithmetic import Array
from goldnn.backends import Device, DeviceError
from goldnn.diagnose.cutting import section
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.user_operators import UserOperator
from goldnn.errors import located
from goldnn.formats import Model
from goldnn.graph import Tensor


def run_whole(replay: Replay, model: Model, device: Device) -> dict[Tensor, Array]:
    """The model's own outputs."""
    return _by_tensor(replay, replay.graph.outputs, device.run(model, replay.inputs), device)


def run_traced(replay: Replay, model: Model, device: Device) -> dict[Tensor, Array] | None:
    """Every operator's results, if the back end can show them."""
    if not device.shows_inner_tensors:
        return None
    tensors = list(replay.writers)
    indexes = [tensor.index for tensor in tensors if tensor.index is not None]
    try:
        trace = device.trace(model, replay.inputs, indexes)
        return _by_tensor(replay, tensors, list(trace.values()), device)
    except DeviceError:
        return None


def run_up_to(replay: Replay, last: UserOperator, device: Device) -> dict[Tensor, Array]:
    """Run the model as far as this operator, and give what the rest would have read."""
    end = replay.operators.index(last) + 1
    prefix = section(replay.graph, replay.operators[:end])
    if not prefix.outputs:
        return {}
    arrays = device.run(prefix, [replay.given[tensor] for tensor in prefix.inputs])
    return _by_tensor(replay, prefix.outputs, arrays, device)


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
