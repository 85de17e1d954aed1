"""Running the definitions on a device's own values, which tells an operator's own error from what it inherits.

Errors grow from layer to layer, so a tensor that is far from the golden one says little about the operator that wrote
it. Each operator is therefore given the operands that the device had:

    golden     x --A--> a  --B--> b
    device     x --A--> a' --B--> b'      B's own error is b' - B(a')
    replay              a' --B--> B(a')   what it inherits is B(a') - b

The tensors that the device lets us see, as dumps or as outputs, are called *shown*.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.diagnose.dataflow import Dataflow
from goldnn.diagnose.known_shapes import for_shapes
from goldnn.diagnose.user_operators import UserOperator, user_operators
from goldnn.errors import Error, InputError
from goldnn.graph import Graph, Node, State, Tensor
from goldnn.graph.limits import DEFAULT_DEADLINE_SECONDS
from goldnn.ops import attributes_of
from goldnn.passes import bind, rule_key
from goldnn.reference import ReferenceProgram, run_node
from goldnn.reference.runner import Run, Runner
from goldnn.session import Session

Values: TypeAlias = Mapping[Tensor, Array]
Perturbation: TypeAlias = Callable[[Node, Tensor, Array], Array]

_OUTPUT_IS_STATE = ("rnn", "gru", "lstm")
"""These layers' second result, which they keep, is the last step of their first."""


class Replayed(NamedTuple):
    expected: dict[Tensor, Array]
    """What the definitions give for each result."""
    operands: dict[Tensor, Array]
    """What they read: the device's values where it showed them, and their own elsewhere."""


class Replay:
    """One run of a model, to be held against what a device made of it. It is the first, unless it comes from `then`."""

    def __init__(self, session: Session, inputs: Sequence[Array]) -> None:
        self.profile = session.profile
        self.inputs = inputs
        session.reset()
        self.golden = _golden_values(session, inputs)
        arguments = [*inputs, *(entry.initial for entry in session.graph.state)]
        self.graph = for_shapes(session.graph, [array.shape for array in arguments], self.profile)
        self.operators = user_operators(self.graph)
        self.dataflow = Dataflow(self.graph)
        self.writers = self._writers()
        """The tensors that a device can be judged by, with their operators, in the order in which they are computed."""
        self.given = self._given()
        """What a run starts from: inputs, state and prepared constants."""

    def then(self, session: Session, inputs: Sequence[Array]) -> "Replay":
        """The next run. The session must have made this one last."""
        following = copy(self)
        following.inputs = inputs
        arguments = [*inputs, *session.state.values()]
        golden = _golden_values(session, inputs)
        constants = {tensor: self.golden[tensor] for tensor in golden if tensor in self.dataflow.constants}
        following.golden = golden | constants  # one copy of the weights serves all runs
        following.given = self.given | dict(zip(self.graph.arguments, arguments, strict=True))
        return following

    def starting_from(self, state: Values) -> "Replay":
        """The same run, but replayed from this state. Its golden values stay."""
        changed = copy(self)
        changed.given = {**self.given, **state}
        return changed

    def run_on(self, shown: Values, on_result: Callable[[Tensor, Array], None] | None = None) -> Replayed:
        """Compute each tensor from what the device showed before it.

        `on_result` may add the tensor to `shown`. The run ends where it cannot go on from the device's values.
        """
        expected: dict[Tensor, Array] = {}
        operands = dict(self.given)
        for operator in self.operators:
            try:
                values = run_nodes(operator.nodes, operands, self.profile)
            except Error:
                break
            results = {tensor: values[tensor] for node in operator.nodes for tensor in node.outputs}
            expected.update(results)
            if on_result:
                for tensor in operator.outputs:
                    on_result(tensor, results[tensor])
            theirs = {tensor: shown[tensor] for tensor in results if tensor in shown}
            if any(array.shape != results[tensor].shape for tensor, array in theirs.items()):
                break
            operands.update(results)
            operands.update({tensor: as_stored(array, tensor) for tensor, array in theirs.items()})
        return Replayed(expected, operands)

    def require_computed(self, tensor: Tensor) -> None:
        if tensor not in self.writers:
            raise InputError(f"no operator computes {tensor.label} from the inputs").at(self.graph.name)

    def _writers(self) -> dict[Tensor, UserOperator]:
        variables = {entry.read.index for entry in self.graph.state}
        writers = {}
        for operator in self.operators:
            for tensor in operator.outputs:
                if tensor not in self.dataflow.constants and tensor.index not in variables:
                    writers[tensor] = operator
        return writers

    def _given(self) -> dict[Tensor, Array]:
        given = run_nodes(self.dataflow.constant_nodes, {}, self.profile)
        initial_state = [entry.initial for entry in self.graph.state]
        given.update(zip(self.graph.arguments, [*self.inputs, *initial_state], strict=True))
        return given


def replays_of(session: Session, runs: Iterable[Sequence[Array]]) -> list[Replay]:
    """One for each run of a sequence."""
    first, *later = runs
    replays = [Replay(session, first)]
    for inputs in later:
        replays.append(replays[-1].then(session, inputs))
    return replays


def state_after(state: Sequence[State], nodes: Sequence[Node], values: Values, shown: Values) -> dict[Tensor, Array]:
    """What the next run reads, from a run's `values`, in which the device's own stand wherever they are `shown`."""
    written = {entry.write: with_value(entry.write, values).data for entry in state}
    for node in nodes:
        if node.op in _OUTPUT_IS_STATE and len(node.outputs) > 1:
            output, kept = node.outputs[:2]
            if kept in written and kept not in shown and kept.has_type_of(output):
                written[kept] = _last_step(node, values[output]).reshape(written[kept].shape)
    return {entry.read: written[entry.write] for entry in state}


def _last_step(node: Node, outputs: Array) -> Array:
    if outputs.ndim < 3:
        return outputs
    attributes = attributes_of(node)
    time_axis = 0 if attributes["time_major"] else 1
    return np.asarray(outputs.take(0 if attributes.get("reverse") else -1, time_axis))


def _golden_values(session: Session, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    trace = session.trace(*inputs)
    return {tensor: trace[index] for index, tensor in trace.tensors.items()}


def run_nodes(
    nodes: Sequence[Node], known: Values, profile: Profile, perturb: Perturbation | None = None
) -> dict[Tensor, Array]:
    """The operands and results of these nodes. `perturb` may change each result before others read it."""
    values = {tensor: known[tensor] for node in nodes for tensor in node.operands if tensor in known}
    context = Run(Runner(ReferenceProgram, profile, DEFAULT_DEADLINE_SECONDS))
    for node in bind(Graph([], [], nodes), profile).nodes:
        run_node(node, values, context)
        if perturb:
            values.update({tensor: perturb(node, tensor, values[tensor]) for tensor in node.outputs})
    return values


def rounding_key(node: Node) -> str | None:
    """The node's key in a profile, if a profile has a say in its result."""
    is_float = all(tensor.is_float for tensor in (*node.operands[:2], *node.outputs))
    return None if node.rule or is_float else rule_key(node)


def with_value(tensor: Tensor, values: Values) -> Tensor:
    """The tensor with its data in it. A constant has its own already."""
    return tensor.holding(values[tensor]) if tensor in values else tensor


def as_stored(array: Array, tensor: Tensor) -> Array:
    """In the tensor's own type. A dump may hold values that its tensor cannot."""
    if array.dtype == tensor.dtype:
        return array
    with np.errstate(all="ignore"):
        if tensor.dtype.kind in "iu":
            array = np.clip(array, *tensor.limits)
        return array.astype(tensor.dtype)
