"""Running the definitions on a device's own values, which tells an operator's own error from what it inherits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.diagnose.measures import Allowance
from goldnn.diagnose.steps import Step, Wiring, steps_of
from goldnn.errors import Error
from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.limits import DEFAULT_DEADLINE_SECONDS
from goldnn.passes import bind, rule_key
from goldnn.reference import ReferenceProgram, run_node
from goldnn.reference.runner import Run, Runner
from goldnn.session import Session

Values: TypeAlias = Mapping[Tensor, Array]


def run_nodes(
    nodes: Sequence[Node], known: Values, profile: Profile, nudge: Callable[[Node, Tensor, Array], Array] | None = None
) -> dict[Tensor, Array]:
    """The operands and results of these nodes. `nudge` may change each result before others read it."""
    values = {tensor: known[tensor] for node in nodes for tensor in node.operands if tensor in known}
    context = Run(Runner(ReferenceProgram, profile, DEFAULT_DEADLINE_SECONDS))
    for node in bind(Graph([], [], nodes), profile).nodes:
        run_node(node, values, context)
        if nudge:
            values.update({tensor: nudge(node, tensor, values[tensor]) for tensor in node.outputs})
    return values


def rounding_key(node: Node) -> str | None:
    """The node's key in a profile, if a profile has a say in its result."""
    is_float = all(tensor.is_float for tensor in (*node.operands[:2], *node.outputs))
    return None if node.rule or is_float else rule_key(node)


@dataclass(eq=False)
class Stretch:
    """The operators between tensors that the device showed: just one, if it showed them all."""

    steps: Sequence[Step]
    nodes: Sequence[Node]
    known: Values
    """Holds the operands, as the device had them."""
    actual: Values
    """The device's values of the last operator's results."""
    expected: Values
    """What the definitions make of the same operands."""
    _reproduced: dict[tuple[object, ...], bool] = field(default_factory=dict)

    @cached_property
    def keys(self) -> list[str]:
        called = (inner for part in Graph([], [], self.nodes).walk() for inner in part.nodes)
        return list(dict.fromkeys(filter(None, map(rounding_key, called))))

    @cached_property
    def is_identical(self) -> bool:
        return all(np.array_equal(array, self.expected[t], equal_nan=t.is_float) for t, array in self.actual.items())

    @property
    def has_right_shapes(self) -> bool:
        return all(array.shape == self.expected[tensor].shape for tensor, array in self.actual.items())

    def passes_rounding(self, tolerance: float | None) -> bool:
        """Whether a result is further off than the rounding of a single operator can take it."""
        return not self.has_right_shapes or any(
            Allowance.of_rounding(tensor, self.nodes, tolerance).exceeded(actual, self.expected[tensor]).any()
            for tensor, actual in self.actual.items()
        )

    def is_reproduced(self, profile: Profile, may_fit: Callable[[Profile], bool] = lambda _: True) -> bool:
        """Whether the profile gives the device's integers exactly, and its floats but for the order of sums.

        `may_fit` is a quick way to say no.
        """
        rules = tuple(map(profile.rule, self.keys))
        if rules not in self._reproduced:
            try:
                self.remember(profile, run_nodes(self.nodes, self.known, profile) if may_fit(profile) else None)
            except Error:
                self.remember(profile, None)
        return self._reproduced[rules]

    def remember(self, profile: Profile, results: Values | None) -> None:
        self._reproduced[tuple(map(profile.rule, self.keys))] = results is not None and all(
            array.shape == results[tensor].shape and not Allowance.exact(tensor).exceeded(array, results[tensor]).any()
            for tensor, array in self.actual.items()
        )


class Replay:
    """One run of a model from its initial state, to be held against what a device made of it."""

    def __init__(self, session: Session, inputs: Sequence[Array]) -> None:
        self.graph, self.profile, self.inputs = session.graph, session.profile, inputs
        self.steps, self.wiring = steps_of(self.graph), Wiring(self.graph)
        session.reset()
        trace = session.trace(*inputs)
        self.golden = {tensor: trace[index] for index, tensor in trace.tensors.items()}
        variables = {state.read.index for state in self.graph.state}
        self.writers = {
            tensor: step
            for step in self.steps
            for tensor in step.outputs
            if tensor not in self.wiring.constants and tensor.index not in variables
        }
        """The tensors that a device can be judged by, in the order in which they are computed."""
        self.given = run_nodes(self.wiring.folded, {}, self.profile)
        self.given.update(zip(self.graph.arguments, [*inputs, *(s.initial for s in self.graph.state)], strict=True))

    def follow(
        self, shown: Values, on_result: Callable[[Tensor, Array], None] = lambda *_: None
    ) -> tuple[dict[Tensor, Array], dict[Tensor, Array]]:
        """Compute each tensor from what the device showed before it. Gives those values, and the operands used.

        `on_result` may add the tensor to `shown`. The run ends where it cannot go on from the device's values.
        """
        computed: dict[Tensor, Array] = {}
        known = dict(self.given)
        for step in self.steps:
            try:
                values = run_nodes(step.nodes, known, self.profile)
            except Error:
                break
            results = {tensor: values[tensor] for node in step.nodes for tensor in node.outputs}
            computed.update(results)
            for tensor in step.outputs:
                on_result(tensor, results[tensor])
            if any(shown[tensor].shape != array.shape for tensor, array in results.items() if tensor in shown):
                break
            known.update({t: as_stored(shown[t], t) if t in shown else array for t, array in results.items()})
        return computed, known

    def stretches(self, shown: Values) -> list[Stretch]:
        """One for each operator of which the device showed a result."""
        computed, known = self.follow(shown)
        found = []
        for step in self.steps:
            if actual := {tensor: shown[tensor] for tensor in step.outputs if tensor in shown and tensor in computed}:
                nodes = self.wiring.leading_to(actual, lambda tensor: tensor in shown or tensor in self.given)
                crossed = (self.writers[t] for node in nodes for t in node.outputs if t in self.writers)
                steps = [*(other for other in dict.fromkeys(crossed) if other is not step), step]
                found.append(Stretch(steps, nodes, known, actual, {tensor: computed[tensor] for tensor in actual}))
                found[-1].remember(self.profile, computed)
        return found


def as_stored(array: Array, tensor: Tensor) -> Array:
    """A dump may hold values that its tensor cannot."""
    if array.dtype == tensor.dtype:
        return array
    with np.errstate(all="ignore"):
        return (np.clip(array, *tensor.limits) if tensor.dtype.kind in "iu" else array).astype(tensor.dtype)
