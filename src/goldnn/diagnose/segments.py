"""The operators between two shown tensors, which can only be judged together.

    x --A--> [a] --B--> b --C--> [c] --D--> d      [ ] marks what the device showed

Here A is one segment, B and C are another, and nothing is known of D.

A segment leaves out the transposes with which its operators begin and end. So a convolution in NCHW is a lone node with
channels last, like any other, and only what is reported goes back to the layout in which the device showed it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.comparison import Leeway, Tolerance, for_one_rounding, for_same_rule
from goldnn.diagnose.channels import order_of, own_views
from goldnn.diagnose.float_noise import differs_by_noise
from goldnn.diagnose.replay import Replay, Values, rounding_key, run_nodes, with_value
from goldnn.diagnose.user_operators import UserOperator
from goldnn.errors import Error
from goldnn.graph import Graph, Node, Tensor
from goldnn.passes import rule_key

NODE_OVERHEAD = 2**14
"""What it costs to run a node at all, in elements."""
_FEWEST_TELLING_VALUES = 256

SpotCheck: TypeAlias = Callable[[Profile], bool]
"""Tries a profile on a few values. Only its "no" is final."""


class Transposed(NamedTuple):
    """How a result becomes the user's tensor."""

    tensor: Tensor
    order: tuple[int, ...]


@dataclass(eq=False)
class Segment:
    """Operators that lead from shown tensors to the next ones: just one, if the device showed them all."""

    operators: Sequence[UserOperator]
    nodes: Sequence[Node]
    operands: Values
    """Holds the operands, as the device had them."""
    actual: Values
    """The device's values of the last operator's results."""
    expected: Values
    """What the definitions make of the same operands."""
    golden: Values
    """What they give from the model's inputs."""
    transposed: Mapping[Tensor, Transposed] = field(default_factory=dict)
    """For the results that the user has in another layout."""
    _reproduced_by: dict[tuple[Rule, ...], bool] = field(default_factory=dict)
    _inexact_under: set[tuple[Rule, ...]] = field(default_factory=set)

    def user_tensor(self, result: Tensor) -> Tensor:
        return self.transposed[result].tensor if result in self.transposed else result

    def user_axis(self, result: Tensor, axis: int) -> int:
        return self.transposed[result].order.index(axis) if result in self.transposed else axis

    def to_user_layout(self, result: Tensor, values: Array) -> Array:
        return values.transpose(self.transposed[result].order) if result in self.transposed else values

    def from_user_layout(self, result: Tensor, values: Array) -> Array:
        return _untransposed(values, self.transposed[result].order) if result in self.transposed else values

    def channel_axis(self, result: Tensor) -> int:
        """In the segment's own layout. It may be any tensor of the segment."""
        return self.operators[-1].channel_axis(result)

    @property
    def has_groups(self) -> bool:
        """Whether the model writes one of its integer operators in floats, between conversions."""
        return any(node.group and rounding_key(node) for node in self.nodes)

    @cached_property
    def keys(self) -> list[str]:
        """The entries of a profile that have a say in it, such as `conv.int8.per-channel`."""
        with_subgraphs = Graph([], [], self.nodes).walk()
        keys = (rounding_key(node) for graph in with_subgraphs for node in graph.nodes)
        return list(dict.fromkeys(key for key in keys if key))

    @cached_property
    def is_identical(self) -> bool:
        return all(
            np.array_equal(actual, self.expected[tensor], equal_nan=tensor.is_float)
            for tensor, actual in self.actual.items()
        )

    @property
    def size(self) -> int:
        """How many values the device showed."""
        return sum(values.size for values in self.actual.values())

    @cached_property
    def unclamped_size(self) -> int:
        """How many of them lie between the least and the greatest, and so show something of a rule."""
        results = (values for values in self.actual.values() if values.size)
        return sum(int(np.count_nonzero((values > values.min()) & (values < values.max()))) for values in results)

    @cached_property
    def work(self) -> int:
        """About what it takes to run, in elements read and written."""
        tensors = (tensor for node in self.nodes for tensor in (*node.operands, *node.outputs))
        known = (with_value(tensor, self.operands) for tensor in tensors)
        return sum(tensor.size for tensor in known if tensor.value is not None) + NODE_OVERHEAD * len(self.nodes)

    @property
    def has_right_shapes(self) -> bool:
        return all(actual.shape == self.expected[tensor].shape for tensor, actual in self.actual.items())

    def exceeds_one_rounding(self, leeway: Leeway) -> bool:
        """Whether a result is further off than the rounding of a single operator can take it."""
        return not all(
            rounding_tolerance(tensor, self.nodes, leeway).accepts(actual, self.expected[tensor])
            for tensor, actual in self.actual.items()
        )

    def is_reproduced(self, profile: Profile, spot_check: SpotCheck | None = None) -> bool:
        """Whether the profile gives the device's integers exactly, and its floats but for the order of sums.

        That order may also move a few integers that are quantized from such floats.
        """
        rules = self._rules(profile)
        if rules not in self._reproduced_by:
            self._reproduced_by[rules] = self._try(profile, spot_check)
        return self._reproduced_by[rules]

    def needs_noise(self, profile: Profile) -> bool:
        """Whether the profile reproduces it, but not in every integer."""
        return self.is_reproduced(profile) and self._rules(profile) in self._inexact_under

    def remember(self, profile: Profile, results: Values) -> None:
        """Spare `is_reproduced` a run whose results are at hand."""
        differing = self._differing(results)
        if not differing or not any(node.group or not node.outputs[0].is_quantized for node in self.nodes):
            self._reproduced_by[self._rules(profile)] = not differing

    def _rules(self, profile: Profile) -> tuple[Rule, ...]:
        return tuple(profile.rule(key) for key in self.keys)

    def _try(self, profile: Profile, spot_check: SpotCheck | None) -> bool:
        writers: dict[Tensor, Node] = {}

        def note_writer(node: Node, tensor: Tensor, values: Array) -> Array:
            writers[tensor] = node
            return values

        try:
            if spot_check and not spot_check(profile):
                return False
            values = run_nodes(self.nodes, self.operands, profile, note_writer)
        except Error:
            return False
        if differing := self._differing(values):
            self._inexact_under.add(self._rules(profile))
        return all(differs_by_noise(tensor, self.actual[tensor], values, writers) for tensor in differing)

    def _differing(self, results: Values) -> list[Tensor]:
        pairs = self.actual.items()
        return [tensor for tensor, actual in pairs if not for_same_rule(tensor).accepts(actual, results[tensor])]


def are_telling(witnesses: Iterable[Segment]) -> bool:
    """Whether a rule that reproduces these can be wrong in details only."""
    return sum(segment.unclamped_size for segment in witnesses) >= _FEWEST_TELLING_VALUES


def segments_of(replay: Replay, shown: Values) -> list[Segment]:
    """One for each operator of which the device showed a result, as far as the replay gets."""
    replayed = replay.run_on(shown)

    known = {*shown, *replay.given}
    # The state is replaced later on, so no view of it may be taken for known.
    views = {} if replay.graph.state else {operator: own_views(operator.nodes) for operator in replay.operators}
    for node in (node for of_operator in views.values() for node in of_operator):
        if node.operands[0] in known and node.outputs[0].index is None:
            known.add(node.outputs[0])

    segments = []
    for last in replay.operators:
        results = [tensor for tensor in last.outputs if tensor in shown and tensor in replayed.expected]
        if not results:
            continue
        sources = {}
        for tensor in results:
            fits = shown[tensor].shape == replayed.expected[tensor].shape == replay.golden[tensor].shape
            source, order = _before_transposes(tensor, views.get(last, []) if fits else [])
            sources[source] = Transposed(tensor, order)
        nodes = replay.dataflow.leading_to(sources, known.__contains__)
        earlier = [operator for operator in _operators_of(nodes, replay) if operator is not last]
        segment = Segment(
            [*earlier, last],
            nodes,
            replayed.operands,
            actual=_at_sources(shown, sources),
            expected={source: replayed.expected[source] for source in sources},
            golden=_at_sources(replay.golden, sources),
            transposed={source: each for source, each in sources.items() if source is not each.tensor},
        )
        segment.remember(replay.profile, replayed.expected)
        segments.append(segment)
    return segments


def _before_transposes(result: Tensor, views: Sequence[Node]) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor that an operator's closing transposes start from, and the order that they give its axes."""
    order: tuple[int, ...] = ()
    for node in reversed(views):
        source = node.operands[0]
        if node.op == "transpose" and node.outputs[0] is result and source.index is None and source.value is None:
            earlier = order_of(node)
            order = tuple(earlier[axis] for axis in order) or earlier
            result = source
    return result, order


def _at_sources(values: Values, sources: Mapping[Tensor, Transposed]) -> Values:
    return {source: _untransposed(values[tensor], order) for source, (tensor, order) in sources.items()}


def _untransposed(values: Array, order: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(values.transpose(np.argsort(order))) if order else values


def _operators_of(nodes: Sequence[Node], replay: Replay) -> list[UserOperator]:
    written = (tensor for node in nodes for tensor in node.outputs)
    return list(dict.fromkeys(replay.writers[tensor] for tensor in written if tensor in replay.writers))


def rounding_tolerance(tensor: Tensor, nodes: Iterable[Node], leeway: Leeway) -> Tolerance:
    """What one operator's rounding can do to a result of these nodes."""
    return for_one_rounding(tensor, leeway, is_dynamic_range=any(map(_quantizes_by_range, nodes)))


def _quantizes_by_range(node: Node) -> bool:
    is_onnx_lstm = node.op == "lstm" and bool(node.attributes.get("shares_range"))
    return is_onnx_lstm or node.op == "dynamic_quantize" or (rule_key(node) or "").startswith("dynamic_range")
