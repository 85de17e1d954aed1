"""The operators between two shown tensors, which can only be judged together.

    x --A--> [a] --B--> b --C--> [c] --D--> d      [ ] marks what the device showed

Here A is one segment, B and C are another, and nothing is known of D.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Profile, Rule
from goldnn.comparison import Leeway, Tolerance, for_one_rounding, for_same_rule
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
    _reproduced_by: dict[tuple[Rule, ...], bool] = field(default_factory=dict)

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
        """Whether the profile gives the device's integers exactly, and its floats but for the order of sums."""
        rules = self._rules(profile)
        if rules not in self._reproduced_by:
            self._reproduced_by[rules] = self._try(profile, spot_check)
        return self._reproduced_by[rules]

    def remember(self, profile: Profile, results: Values) -> None:
        """Spare `is_reproduced` a run whose results are at hand."""
        self._reproduced_by[self._rules(profile)] = self._agrees_with(results)

    def _rules(self, profile: Profile) -> tuple[Rule, ...]:
        return tuple(profile.rule(key) for key in self.keys)

    def _try(self, profile: Profile, spot_check: SpotCheck | None) -> bool:
        try:
            if spot_check and not spot_check(profile):
                return False
            return self._agrees_with(run_nodes(self.nodes, self.operands, profile))
        except Error:
            return False

    def _agrees_with(self, results: Values) -> bool:
        return all(for_same_rule(tensor).accepts(actual, results[tensor]) for tensor, actual in self.actual.items())


def are_telling(witnesses: Iterable[Segment]) -> bool:
    """Whether a rule that reproduces these can be wrong in details only."""
    return sum(segment.unclamped_size for segment in witnesses) >= _FEWEST_TELLING_VALUES


def segments_of(replay: Replay, shown: Values) -> list[Segment]:
    """One for each operator of which the device showed a result, as far as the replay gets."""
    replayed = replay.run_on(shown)

    def is_known(tensor: Tensor) -> bool:
        return tensor in shown or tensor in replay.given

    segments = []
    for last in replay.operators:
        results = [tensor for tensor in last.outputs if tensor in shown and tensor in replayed.expected]
        if not results:
            continue
        nodes = replay.dataflow.leading_to(results, is_known)
        earlier = [operator for operator in _operators_of(nodes, replay) if operator is not last]
        segment = Segment(
            [*earlier, last],
            nodes,
            replayed.operands,
            actual={tensor: shown[tensor] for tensor in results},
            expected={tensor: replayed.expected[tensor] for tensor in results},
            golden={tensor: replay.golden[tensor] for tensor in results},
        )
        segment.remember(replay.profile, replayed.expected)
        segments.append(segment)
    return segments


def _operators_of(nodes: Sequence[Node], replay: Replay) -> list[UserOperator]:
    written = (tensor for node in nodes for tensor in node.outputs)
    return list(dict.fromkeys(replay.writers[tensor] for tensor in written if tensor in replay.writers))


def rounding_tolerance(tensor: Tensor, nodes: Iterable[Node], leeway: Leeway) -> Tolerance:
    """What one operator's rounding can do to a result of these nodes."""
    keys = (rule_key(node) or "" for node in nodes)
    is_dynamic_range = any(key.startswith("dynamic_range") for key in keys)
    return for_one_rounding(tensor, leeway, is_dynamic_range=is_dynamic_range)
