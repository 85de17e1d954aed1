"""One operator with all its values, which a device can answer and any rule can be tried on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.folds import Folds
from goldnn.diagnose.probing.floats import FloatResult, in_floats
from goldnn.diagnose.rules.descent import Sample
from goldnn.diagnose.rules.samples import under_any_rule
from goldnn.graph import Node, Quantization, Tensor
from goldnn.ops import OPERATORS, attributes_of
from goldnn.ops.values import Clamp
from goldnn.passes.bind import of_kernel
from goldnn.writing import group_for


@dataclass(frozen=True, eq=False)
class Question:
    node: Node
    """All its operands hold their values."""
    fed: int = 1
    """How many of them, from the first, the device gets as inputs. The others are constants of the model."""

    @staticmethod
    def of(op: str, operands: Sequence[Tensor | None], out: Tensor, fed: int = 1, **attributes: Any) -> "Question":
        node = Node(op, tuple(operands), (out,), attributes)
        return Question(replace(node, attributes=attributes_of(node), proven=True), fed)

    @property
    def out(self) -> Tensor:
        return self.node.outputs[0]

    def with_clamp(self, clamp: Clamp) -> "Question":
        return Question(replace(self.node, attributes={**self.node.attributes, "clamp": clamp}), self.fed)

    @property
    def heeds_its_place(self) -> bool:
        """Whether a driver may round it otherwise on a model's inputs than on the images of a layer before it."""
        are_images = all(operand.rank == 4 for operand in self.node.operands[: self.fed])
        return are_images and OPERATORS[self.node.op].family_of(self.node) in ("add", "sub", "mean")

    @cached_property
    def result(self) -> Callable[[Rule], Array]:
        result = under_any_rule(self.node)
        constants = self.node.operands[self.fed :]
        return lambda rule: result(of_kernel(rule, self.node, constants))


@dataclass(frozen=True, eq=False)
class Answer:
    question: Question
    values: Array
    is_of_group: bool = False
    """Whether the device got the question as a QDQ group, which it is free to run in floats."""

    @property
    def sample(self) -> Sample:
        return Sample(self.expected, self.values)

    @cached_property
    def floats(self) -> FloatResult:
        return in_floats(self.question.node)

    def _is_in_floats(self, rule: Rule) -> bool:
        may_be = self.is_of_group and rule.folds is not Folds.ALWAYS
        return may_be and not rule.folds.admits(group_for(self.question.node).is_plain)

    def expected(self, rule: Rule) -> Array:
        return self.floats.values if self._is_in_floats(rule) else self.question.result(rule)

    def is_given_by(self, rule: Rule) -> bool:
        """A group that a rule for plain ones leaves to floats may have their error.

        A rule that folds none gets no such allowance here, since it would then stand in for every accurate one.
        """
        if rule.folds is Folds.PLAIN and self._is_in_floats(rule):
            return self.floats.admits(self.values)
        return np.array_equal(self.expected(rule), self.values)


def quantized(dtype: np.dtype[Any], scale: float, zero_point: int = 0) -> Tensor:
    """`zero_point` counts from the middle of the type, so that one design serves int8 and uint8."""
    return Tensor(dtype, None, Quantization(scale, zero_point + middle(dtype)))


def middle(dtype: np.dtype[Any]) -> int:
    return 128 if dtype == np.uint8 else 0


def holding_steps(tensor: Tensor, steps: ArrayLike) -> Tensor:
    """The tensor with these distances from its zero point, as far as its type goes."""
    return tensor.holding(np.clip(np.asarray(steps) + tensor.zero_point, *tensor.limits).astype(tensor.dtype))
