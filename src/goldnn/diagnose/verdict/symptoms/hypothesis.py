"""A hypothesis, the site at which it changes a segment, and its replay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.diagnose.integer_layer import IntegerLayer
from goldnn.diagnose.replay import Values, with_value
from goldnn.diagnose.segments import NODE_OVERHEAD
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.unrounded import Arithmetic, is_unrounded
from goldnn.errors import Error
from goldnn.graph import Node, Tensor
from goldnn.ops import attributes_of
from goldnn.passes.bind import rule_for

_CHEAP_SHARE = 8
"""Changing a result costs one part in this many of computing it."""


@dataclass(frozen=True)
class Symptom:
    kind: str
    description: str
    operators: tuple[int, ...] = ()
    """Those that the blame narrows to, if it does."""
    others: tuple[str, ...] = ()
    """The other kinds that give the same values."""


@dataclass(frozen=True)
class Change:
    """What a device does in place of a node."""

    node: Node | None = None
    """It computes this one, with other operands, attributes or quantization."""
    then: Callable[[Array], Array] | None = None
    """It does this to the result."""


@dataclass(frozen=True)
class Hypothesis:
    kind: str
    description: str
    change: Change
    bits: float = 0
    """What it takes to state its parameters. With enough of them, it would fit anything."""
    is_slight: bool = False
    """Whether a narrow multiplier could do as much."""


@dataclass
class Budget:
    """The elements that replays may still read and write."""

    left: float

    def spend(self, elements: float) -> None:
        self.left -= elements


@dataclass(frozen=True)
class Site:
    """One result of one node of a faulty segment."""

    evidence: Evidence
    position: int
    out: Tensor
    budget: Budget
    trusts_rule: bool = True
    """False where the device's rule may be a little off, so that a near miss is worth having."""

    @cached_property
    def node(self) -> Node:
        """With all its attributes, and with its operands' values in them."""
        node = self._original
        inputs = tuple(tensor and with_value(tensor, self.evidence.values) for tensor in node.inputs)
        return Node(node.op, inputs, node.outputs, attributes_of(node), node.origin, node.rule, group=node.group)

    @property
    def result(self) -> Array:
        return self.evidence.values[self.out]

    @property
    def is_shown(self) -> bool:
        """Whether the device's own values of this result are at hand."""
        return self.out is self.evidence.tensor

    @property
    def can_screen(self) -> bool:
        """Whether a few of the device's values can rule a hypothesis out, without a replay."""
        return self.is_shown and self.trusts_rule

    @property
    def is_stored(self) -> bool:
        """Whether the result is in memory, where it can be spoilt, and not inside a fused group."""
        return self.out not in self.evidence.arithmetic.unrounded

    @property
    def rule(self) -> Rule | None:
        """None if the node follows none, as in a fused group."""
        is_fused = not self.is_stored or any(map(is_unrounded, self.node.operands))
        return None if is_fused else rule_for(self._original, self.evidence.arithmetic.profile)

    @cached_property
    def layer(self) -> IntegerLayer | None:
        if self.rule is None:
            return None
        self.budget.spend(self._work([self._original]))
        return IntegerLayer.of(self.node, {})

    def with_operand(self, position: int, tensor: Tensor) -> Node:
        inputs = self.node.inputs
        return replace(self.node, inputs=(*inputs[:position], tensor, *inputs[position + 1 :]))

    def with_attributes(self, **attributes: Any) -> Node:
        return replace(self.node, attributes={**self.node.attributes, **attributes})

    def replay(self, change: Change) -> Array | None:
        """The segment's faulty result after the change. None if the definitions refuse it."""
        return self._run(change, self.evidence.arithmetic, self.evidence.values)

    def unrounded(self, change: Change) -> Array | None:
        """The same with no rounding from this node on, and no last clamp, so that a small change shows in full."""
        return self._run(change, self._exact, self.evidence.values)

    @cached_property
    def unchanged_unrounded(self) -> Array | None:
        return self.unrounded(Change(self.node))

    @cached_property
    def _exact(self) -> Arithmetic:
        exact = Arithmetic.exact([self._original, *self._later], self.evidence.arithmetic.profile)
        return replace(exact, unclamped=self.evidence.tensor)

    @property
    def _original(self) -> Node:
        return self.evidence.segment.nodes[self.position]

    @cached_property
    def _later(self) -> list[Node]:
        """The nodes that a change reaches."""
        reached = set(self._original.outputs)
        later = []
        for node in self.evidence.segment.nodes[self.position + 1 :]:
            if reached.intersection(node.operands):
                reached.update(node.outputs)
                later.append(node)
        return later

    def _run(self, change: Change, arithmetic: Arithmetic, unchanged: Values) -> Array | None:
        names = self._original.outputs
        values = {tensor: unchanged[tensor] for node in self._later for tensor in node.operands if tensor in unchanged}
        values.update({tensor: unchanged[tensor] for tensor in names})
        self.budget.spend(self._work([self._original]) / (1 if change.node else _CHEAP_SHARE) + self._work(self._later))
        try:
            if change.node:
                values.update(zip(names, arithmetic.results(change.node, {}, names), strict=True))
            if change.then:
                values[self.out] = np.asarray(change.then(values[self.out]), values[self.out].dtype)
            if self._later:
                values.update(arithmetic.run(self._later, values))
        except (Error, OverflowError):  # the second, where a zero point that is outside its type would be stored
            return None
        result = values.get(self.evidence.tensor)
        return result if result is not None and result.shape == self.evidence.actual.shape else None

    def _work(self, nodes: Sequence[Node]) -> int:
        tensors = (with_value(each, self.evidence.values) for node in nodes for each in (*node.operands, *node.outputs))
        return sum(tensor.data.size for tensor in tensors) + NODE_OVERHEAD * len(nodes)


def bits_of(number: float) -> float:
    """What it takes to state a whole number that is probably small."""
    return 1 + 1.5 * float(np.log2(max(abs(number), 1)))
