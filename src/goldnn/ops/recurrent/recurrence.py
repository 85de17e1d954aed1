"""What the recurrent layers share: the walk along a sequence, and the steps of a float cell.

An input is one step [batch, features], or a sequence [batch, time, features], or with `time_major`
[time, batch, features]. State comes in as operands and leaves as results; omitted, it starts at zero.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Shape, Tensor
from goldnn.ops.composition import Composer
from goldnn.ops.layers.integer_sums import dynamic_product
from goldnn.ops.scanning import Step, scan
from goldnn.ops.values import RELU, RELU1, RELU6

Activation: TypeAlias = Literal["none", "relu", "relu1", "relu6", "tanh", "sigmoid", "hard_sigmoid"]

_ACTIVATIONS: dict[Activation, tuple[str, dict[str, Any]]] = {
    "relu": ("clamp", {"clamp": RELU}),
    "relu1": ("clamp", {"clamp": RELU1}),
    "relu6": ("clamp", {"clamp": RELU6}),
    "tanh": ("tanh", {}),
    "sigmoid": ("logistic", {}),
    "hard_sigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
}


def given(tensor: Tensor | None) -> Tensor | None:
    """None for omitted weights. Some models leave them out by giving them no elements."""
    return tensor if tensor is not None and tensor.size else None


def initial_state(net: Composer, state: Tensor | None, batch: int, size: int) -> Tensor:
    return net.reshape(state, (batch, size)) if state else Tensor.constant(np.zeros((batch, size), np.float32))


def require_floats(x: Tensor) -> None:
    if not x.is_float:
        raise UnsupportedError(f"its input is {x.type_name}, but it is defined for floats only")


@dataclass(frozen=True)
class Timeline:
    """An input's steps. Inside a layer, a sequence is a matrix with the rows of one step after another."""

    leading: Shape
    time_major: bool

    @staticmethod
    def of(x: Tensor, time_major: bool) -> "Timeline":
        require(x.rank in (2, 3), f"the input has rank {x.rank}, where it must be 2 or 3")
        timeline = Timeline(x.shape[:-1], time_major or x.rank == 2)
        require(timeline.steps and x.shape[-1], f"an input of shape {list(x.shape)} has no steps or no features")
        return timeline

    @property
    def batch(self) -> int:
        return self.leading[-1 if self.time_major else 0]

    @property
    def steps(self) -> int:
        if len(self.leading) == 1:
            return 1
        return self.leading[0 if self.time_major else 1]

    def rows(self, net: Composer, x: Tensor) -> Tensor:
        by_step = x if self.time_major else net.swap_leading_axes(x)
        return net.reshape(by_step, (self.steps * self.batch, x.shape[-1]))

    def walk(
        self, net: Composer, step: Step, sequences: Sequence[Tensor], states: Sequence[Tensor], reverse: bool = False
    ) -> list[Tensor]:
        """The first state after each step, laid out as the input is, and then the last states."""
        rows, states = scan(net, step, sequences, states, range(self.steps)[:: -1 if reverse else 1])
        if self.time_major:
            return [net.reshape(rows, (*self.leading, rows.shape[1])), *states]
        return [net.swap_leading_axes(net.reshape(rows, (self.steps, self.batch, rows.shape[1]))), *states]


@dataclass(frozen=True)
class FloatSteps:
    """Steps in float32. Quantized matrices make a dynamic-range layer, which quantizes each row that it is given."""

    net: Composer
    asymmetric_inputs: bool = False
    shares_range: bool = False
    """All rows are quantized together instead, as `dynamic_quantize` does."""

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        """Weights of rank 1 are the diagonal of a matrix."""
        if weights.rank == 1:
            return self.product(x, weights)
        if self.shares_range and weights.is_quantized:
            return self.sum(dynamic_product(self.net, self.net.convert(x), weights), bias)
        matrix = weights if weights.is_quantized else self.net.convert(weights)
        operands = self.net.convert(x), matrix, bias and self.net.convert(bias)
        return self.net.apply("dense", *operands, asymmetric_inputs=self.asymmetric_inputs)

    def affine(self, terms: Iterable[tuple[Tensor | None, Tensor | None]], bias: Tensor | None) -> Tensor:
        """The bias plus each input that is there times its weights."""
        (x, weights), *others = ((x, weights) for x, weights in terms if x and weights)
        return self.sum(self.linear(x, weights, bias), *(self.linear(*term) for term in others))

    def sum(self, *terms: Tensor | None) -> Tensor:
        return reduce(partial(self.net.apply, "add"), (self.net.convert(term) for term in terms if term))

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return self.net.apply("mul", self.net.convert(a), self.net.convert(b))

    def complement(self, x: Tensor) -> Tensor:
        return self.net.apply("sub", Tensor.constant(np.float32(1)), x)

    def clip(self, x: Tensor, bound: float) -> Tensor:
        """A bound of 0 is none."""
        return self.net.apply("clamp", x, clamp=(-bound, bound)) if bound > 0 else x

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        if activation == "none":
            return x
        op, attributes = _ACTIVATIONS[activation]
        return self.net.apply(op, x, **attributes)

    def results(self, values: Sequence[Tensor], outs: Sequence[Tensor]) -> list[Tensor]:
        return [self.net.convert(value, out) for value, out in zip(values, outs, strict=True)]
