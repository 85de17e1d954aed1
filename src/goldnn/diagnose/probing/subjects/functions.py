"""Probing the operators whose rules have no parameters: each is one of the named ones, or a rounding of the layers."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from goldnn.arithmetic import PROFILES, Rule
from goldnn.arithmetic.families import FAMILIES
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import DOUBLE, NEAREST
from goldnn.arithmetic.simd import Across, Simd
from goldnn.diagnose.probing.questions import Question, holding_steps, middle, quantized
from goldnn.diagnose.probing.subjects.subject import LONGEST_TAIL, Subject, dyadic, with_scales
from goldnn.diagnose.rules.variants import LANE_COUNTS, of_quantizers
from goldnn.graph import Tensor
from goldnn.graph.tensor import int32
from goldnn.ops.values import RELU, dequantize
from goldnn.sizes import ceil_div

_RESCALING = ("relu", "leaky_relu")
_SOFTMAX_DISTANCES = 64
_FRACTIONS = np.array([0, 0.25, 0.75, *[0.5] * 9], np.float32)
"""Of a step: where the values that are quantized lie."""


class Function(Subject):
    def typical(self) -> Question:
        return _QUESTIONS[self.family](self)

    def with_ties(self, question: Question) -> Question:
        if self.family == "softmax":
            return _softmax_on_tie(self)
        return with_scales(question, dyadic) if self.family in _RESCALING else question

    def known_rules(self, peers: Iterable[Rule]) -> Iterator[Rule]:
        rescales = self.family in _RESCALING
        usual = [profile.rule(self.key) for profile in PROFILES.values()]
        named = [*usual, *FAMILIES[self.family].named_rules.values()]
        if self.family == "quantize":
            named += of_quantizers()
        for rule in super().known_rules(peers) if rescales else named:
            yield rule
            if rule.in_float:
                yield replace(rule, by_reciprocal=True)
            elif "negates_first" in FAMILIES[self.family].options:
                yield replace(rule, negates_first=True)
            elif rule.is_raw and "joint_weights" in FAMILIES[self.family].options:
                yield replace(rule, joint_weights=True)
        if self.family == "quantize":
            for lanes, scalar in product(LANE_COUNTS, (NEAREST, DOUBLE)):
                yield Rule(scalar, simd=Simd(lanes, Across.ELEMENTS, Mode.EVEN, reciprocal=True))

    def any_scale(self, low: float = 0.01, high: float = 0.1) -> float:
        """Scales of one digit, and powers of two, put many values on a tie or within float32's error of one."""
        scale = self.scale(low, high)
        return self.pick(scale, float(f"{scale:.0e}"), 2.0 ** round(np.log2(scale)))

    def every_value(self) -> Tensor:
        x = quantized(self.dtype, self.any_scale(), self.zero_point())
        values = (np.arange(-128, 128) + middle(self.dtype)).astype(self.dtype)
        channels = self.channels()
        return x.holding(np.resize(self.rng.permutation(values), (1, 1, ceil_div(len(values), channels), channels)))

    def result_for(self, x: Tensor) -> Tensor:
        return quantized(self.dtype, self.any_scale(x.scale / 2, x.scale * 3), self.between(-100, 20))


def _activation(op: str, subject: Function, **attributes: object) -> Question:
    x = subject.every_value()
    return Question.of(op, [x], subject.result_for(x), 1, **attributes)


def _probabilities(subject: Function) -> Tensor:
    return quantized(subject.dtype, 1 / 256, -128)


def _softmax(subject: Function) -> Question:
    x = quantized(subject.dtype, subject.scale(0.02, 0.3), subject.zero_point())
    shape = (subject.between(64, 256), subject.pick(2, 3, 10, 12, subject.between(4, 40)))
    return Question.of("softmax", [subject.random(shape, x)], _probabilities(subject))


def _softmax_on_tie(subject: Function) -> Question:
    """Rows of two values. The scale puts one row's probabilities within float32's error of a tie."""
    probability = (subject.between(140, 250) + 0.5) / 256
    scale = math.log(probability / (1 - probability)) / subject.between(10, _SOFTMAX_DISTANCES - 1)
    rows = np.outer(np.arange(_SOFTMAX_DISTANCES), [0, 1]) + subject.between(-100, 20)
    return Question.of("softmax", [holding_steps(quantized(subject.dtype, scale), rows)], _probabilities(subject))


def _quantize(subject: Function) -> Question:
    """Ties and their float32 neighbours; and others, since flooring is within the error of floats on those."""
    like = subject.every_value()
    points = dequantize(like) + subject.rng.choice(_FRACTIONS, like.shape) * np.float32(like.scale)
    values = np.nextafter(points, points + subject.rng.choice(np.array([-1, 0, 0, 1], np.float32), points.shape))
    # A short tensor is mostly tail, for a kernel that works in vectors.
    count = subject.pick(values.size, subject.between(1, LONGEST_TAIL))
    return Question.of("convert", [Tensor.constant(values.reshape(1, 1, 1, -1)[..., :count])], like.blank())


def _resize(subject: Function) -> Question:
    x = subject.random((1, subject.between(2, 6), subject.between(2, 6), subject.channels()))
    size = int32([subject.between(3, 12), subject.between(3, 12)])
    return Question.of("resize", [x, size], x.blank(), half_pixel_centers=subject.pick(False, True))


_QUESTIONS: dict[str, Callable[[Function], Question]] = {
    "softmax": _softmax,
    "logistic": lambda subject: Question.of("logistic", [subject.every_value()], _probabilities(subject)),
    "tanh": lambda subject: Question.of("tanh", [subject.every_value()], quantized(subject.dtype, 1 / 128)),
    "relu": lambda subject: _activation("clamp", subject, clamp=RELU),
    "leaky_relu": lambda subject: _activation("leaky_relu", subject, alpha=subject.any_scale(0.05, 0.5)),
    "hard_swish": lambda subject: _activation("hard_swish", subject),
    "quantize": _quantize,
    "resize": _resize,
}
