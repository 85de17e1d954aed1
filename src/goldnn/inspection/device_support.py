"""Which of a model's operators a device takes, by giving it each as a model of its own."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from goldnn.arithmetic import Array
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device, DeviceError
from goldnn.backends.protocol import Mishap
from goldnn.diagnose.arguments import open_device
from goldnn.diagnose.user_operators import UserOperator, user_operators
from goldnn.errors import Error, UnsupportedError
from goldnn.formats import Model
from goldnn.graph import Origin, Tensor
from goldnn.inspection.single_operators import SingleOperators
from goldnn.inspection.survey import Inspection
from goldnn.inspection.trial_key import trial_key

Outcome = Literal["taken", "untried"] | Mishap


class Trial(NamedTuple):
    outcome: Outcome
    reason: str = ""
    """The device's own words, or why goldnn could not ask."""
    like: Origin | None = None
    """The operator that was tried in its place."""

    @property
    def is_refused(self) -> bool:
        return self.outcome not in ("taken", "untried")


class Partition(NamedTuple):
    on_device: bool
    operators: list[Origin]


@dataclass(frozen=True)
class Support:
    backend: str
    whole: Trial
    """Of the model as it is."""
    trials: Mapping[Origin, Trial]
    partitions: Sequence[Partition]
    """In an order that can run. An operator that was not tried counts as off the device."""


def device_support(
    inspection: Inspection,
    backend: Device | Backend | str,
    *,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    seed: int = 0,
    advance: Callable[[], object] = lambda: None,
) -> Support:
    """Results are not compared, which is `diff`'s job. `advance` is called after each operator."""
    operators = user_operators(inspection.graph)
    with open_device(backend, timeout) as device:
        if inspection.file and not inspection.file.is_among(device.formats):
            raise UnsupportedError(f"it takes no {inspection.file.format.suffix} models").at(device)
        examiner = _Examiner(inspection, device, seed)
        whole = examiner.whole()
        trials = {}
        for operator in operators:
            trials[operator.origin] = examiner.like_or_alone(operator)
            advance()
        if whole.is_refused and not any(trial.is_refused for trial in trials.values()):
            # The cause may lie in scales or weights, in which like operators differ.
            trials |= {each.origin: examiner.alone(each) for each in operators if trials[each.origin].like}
    constants = examiner.singles.constants
    computing = [each for each in operators if not (each.outputs and constants.issuperset(each.outputs))]
    return Support(device.name, whole, trials, _partitions(computing, trials))


class _Examiner:
    def __init__(self, inspection: Inspection, device: Device, seed: int) -> None:
        self._inspection = inspection
        self._device = device
        self.singles = SingleOperators(inspection.graph, inspection.file, inspection.profile, seed)
        self._hazards = defaultdict(list)
        for hazard in inspection.warnings:
            self._hazards[hazard.operator].append(hazard.kind)
        self._tried: dict[Hashable, Trial] = {}

    def whole(self) -> Trial:
        graph = self._inspection.graph
        values = self.singles.values
        if any(tensor.index not in values for tensor in graph.inputs):
            return Trial("untried", "its inputs' shapes are open")
        inputs = [values[tensor.index] for tensor in graph.inputs]
        try:
            return self._run(self._inspection.file or replace(graph, signatures={}), inputs)
        except UnsupportedError as error:  # the graph cannot be written
            return Trial("untried", str(error))

    def like_or_alone(self, operator: UserOperator) -> Trial:
        key = trial_key(operator, self.singles.values, self.singles.constants), *self._hazards[operator.origin]
        if key in self._tried:
            return self._tried[key]
        trial = self.alone(operator)
        if trial.outcome in ("taken", "refused", "hung"):  # any other mishap may be due to this one's values
            self._tried[key] = trial._replace(like=operator.origin)
        return trial

    def alone(self, operator: UserOperator) -> Trial:
        try:
            file, inputs = self.singles.alone(operator, self._device.formats)
        except Error as error:
            return Trial("untried", error.problem)
        return self._run(file, inputs)

    def _run(self, model: Model, inputs: Sequence[Array]) -> Trial:
        try:
            self._device.run(model, inputs)
        except DeviceError as error:
            return Trial(error.kind, error.problem.removeprefix("it refused the model: ").removeprefix("it failed: "))
        return Trial("taken")


def _partitions(operators: Sequence[UserOperator], trials: Mapping[Origin, Trial]) -> list[Partition]:
    """The two sides take turns, and each takes all of its operators that are ready, as under a delegate."""
    partitions: list[Partition] = []
    written_in: dict[Tensor, int] = {}
    for operator in operators:
        on_device = trials[operator.origin].outcome == "taken"
        operands = (tensor for node in operator.nodes for tensor in node.operands)
        turn = max((written_in.get(tensor, 0) for tensor in operands), default=0)
        if partitions and partitions[turn].on_device != on_device:
            turn += 1
        if turn == len(partitions):
            partitions.append(Partition(on_device, []))
        partitions[turn].operators.append(operator.origin)
        written_in |= {tensor: turn for node in operator.nodes for tensor in node.outputs}
    return partitions
