"""What the search needs to know about one key of a profile."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Rule
from goldnn.arithmetic.families import FAMILIES, family_of
from goldnn.arithmetic.folds import Folds
from goldnn.diagnose.probing.questions import Answer, Question, quantized
from goldnn.diagnose.rules.variants import LANE_COUNTS, with_clamps, with_scale_precisions
from goldnn.graph import Shape, Tensor
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, Clamp

Choice = TypeVar("Choice")

LONGEST_TAIL = 2 * max(LANE_COUNTS) - 1
"""A count of which vectors of each width leave over another number."""
_RAMP_SCALES = (0.0366, RELU6[1] / 255)
"""They put a ReLU6's bound midway between two multiples of 8 steps, and at the type's end."""
RAMP_COUNT = len(_RAMP_SCALES)
_CLAMP_QUESTIONS = 6
_USUAL_SPREAD = 45
"""The standard deviation of an ordinary result, in steps."""


@dataclass(frozen=True)
class Stage:
    questions: Sequence[Question]
    vary: Callable[[Rule], Iterable[Rule]]
    fits: Callable[[Answer, Rule], bool] = Answer.is_given_by
    is_optional: bool = False
    """If the device refuses its questions, the candidates stay as they are."""
    is_conclusive: bool = False
    """Variants that its questions do not tell apart do not differ in any real model, so only the first is kept."""


def dyadic(scales: Array) -> Array:
    """The nearest powers of two."""
    powers: Array = np.exp2(np.rint(np.log2(scales)))
    return powers


def decimal(scales: Array) -> Array:
    """The nearest numbers of one digit. They put many results within float32's error of a tie."""
    return np.array([float(f"{scale:.0e}") for scale in scales.flat]).reshape(scales.shape)


def with_scales(question: Question, change: Callable[[Array], Array]) -> Question:
    """The same stored values, with the scales of all the tensors changed."""
    changed = {
        tensor: replace(tensor, quantization=tensor.quantization.with_scales(change(tensor.quantization.scales)))
        for tensor in (*question.node.operands, question.out)
        if tensor.quantization
    }
    return Question(question.node.rewired(changed), question.fed)


class Subject(ABC):
    def __init__(self, key: str, seed: int, as_groups: bool) -> None:
        self.key = key
        self.as_groups = as_groups
        """Whether the device gets its questions as QDQ groups."""
        self.family = family_of(key)
        self.dtype = np.dtype(key.split(".")[1])
        self.rng = np.random.default_rng([seed, zlib.crc32(key.encode())])
        self._wants_ties = False

    @property
    def excess(self) -> int:
        """What makes its results unsigned."""
        return -int(np.iinfo(self.dtype).min)

    def seeds(self) -> list[Rule]:
        """The candidates that the first stage varies."""
        return []

    def first_stages(self) -> list[Stage]:
        """Those whose questions go into the first run."""
        return []

    def second_stages(self, candidates: Sequence[Rule]) -> list[Stage]:
        """Those whose questions depend on what the first run has left."""
        return []

    @abstractmethod
    def typical(self) -> Question:
        """A random operator as a real model might have it."""

    def ordinary(self) -> Question:
        """Every other one has scales that make ties common, since a few positions may round those otherwise."""
        self._wants_ties = not self._wants_ties
        question = self.typical()
        return self.with_ties(question) if self._wants_ties else question

    def with_ties(self, question: Question) -> Question:
        return with_scales(question, dyadic)

    def plain(self) -> Question:
        """One that any device takes which takes this subject at all."""
        return self.typical()

    def telling(self, candidates: Sequence[Rule]) -> Question:
        """A random question that is likely to tell similar rules apart."""
        return self.ordinary()

    def known_rules(self, peers: Iterable[Rule]) -> Iterator[Rule]:
        """Those that have a name, and those of the device's other subjects."""
        family = FAMILIES[self.family]
        named = [variant for rule in family.named_rules.values() for variant in with_scale_precisions(rule)]
        borrowed = [each for rule in peers for each in (rule, Rule(rule.method, scales=rule.scales))]
        for rule in (*(profile.rule(self.key) for profile in PROFILES.values()), *named, *borrowed):
            if family.admits(rule) and not family.lacks(rule):
                yield rule

    def with_foldings(self, rules: Iterable[Rule]) -> Iterator[Rule]:
        """Only the answers to groups can show that a device leaves some of them to floats."""
        for rule in rules:
            yield replace(rule, folds=Folds.ALWAYS)
            if self.as_groups:
                yield replace(rule, folds=Folds.PLAIN)
                yield rule

    # Random choices.

    def pick(self, *choices: Choice) -> Choice:
        return choices[self.between(0, len(choices) - 1)]

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def scale(self, low: float = 0.01, high: float = 0.1) -> float:
        return float(np.float32(math.exp(self.rng.uniform(math.log(low), math.log(high)))))

    def channels(self, least: int = 1) -> int:
        """Fewer than a vector holds, whole vectors, or vectors and a tail."""
        return self.pick(self.between(least, 12), self.between(8, 70), self.between(8, 70), 8 * self.between(1, 8))

    def zero_point(self) -> int:
        """Counted from the middle of the type. Real models have the least one after every ReLU."""
        return self.pick(-128, self.between(-40, 40), self.between(-128, 127))

    def random(self, shape: Shape, tensor: Tensor | None = None) -> Tensor:
        tensor = tensor or quantized(self.dtype, self.scale(), self.zero_point())
        return tensor.holding(self.rng.integers(*tensor.limits, shape, tensor.dtype, endpoint=True))

    def activation(self) -> Clamp:
        return self.pick(NO_CLAMP, NO_CLAMP, RELU, RELU6, RELU1)

    def fitted(self, reals: Array) -> Tensor:
        """A result's type that holds most of these real values."""
        scale = max(float(np.sqrt(np.mean(np.square(reals)))), 1e-4) / _USUAL_SPREAD
        return quantized(self.dtype, scale * self.scale(0.7, 1.4), self.between(-40, 40))

    def clamp_stage(self, question: Callable[[Tensor], Question], ramp: Callable[[float], Question]) -> Stage:
        """`question` makes one with a ReLU6 and the given result, whose bound falls on a tie.

        `ramp` makes one with every result at a given scale. Its bound is high in the range, where knots are far apart.
        """
        halves = (2 * self.between(20, 60) + 1 for _ in range(_CLAMP_QUESTIONS))
        results = [quantized(self.dtype, 2 * RELU6[1] / count, self.between(-40, 40)) for count in halves]
        ramps = [ramp(scale).with_clamp(RELU6) for scale in _RAMP_SCALES]
        questions = [*ramps, *map(question, results)]
        if not self.as_groups:
            return Stage(questions, with_clamps, is_optional=True, is_conclusive=True)
        questions += [self._beside_ties().with_clamp(RELU) for _ in range(_CLAMP_QUESTIONS)]
        return Stage(questions, _with_clamps_or_floats, is_optional=True, is_conclusive=True)

    def _beside_ties(self) -> Question:
        """One on which floats and integers part, to show whether an activation keeps a group from folding."""
        return with_scales(self.with_ties(self.typical()), decimal)


def _with_clamps_or_floats(rule: Rule) -> list[Rule]:
    return [*with_clamps(rule), replace(rule, folds=Folds.PLAIN)]
