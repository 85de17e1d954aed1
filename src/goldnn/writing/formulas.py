"""Functions in terms of simpler ones, for a format that lacks them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.graph import Builder, Node, Tensor, int32
from goldnn.writing.node_writer import float32

Step = Callable[..., Tensor]
"""Writes an operator on tensors and plain numbers, and gives its float32 result."""


def _softplus(f: Step, x: Tensor) -> Tensor:
    """max(x, 0) + log(exp(-|x|) + 1), which cannot overflow."""
    return f("add", f("maximum", x, 0), f("log", f("add", f("exp", f("neg", f("abs", x))), 1)))


def _exponential_unit(f: Step, x: Tensor, alpha: float, width: float = 1) -> Tensor:
    """max(x, 0) + elu(min(x, 0) / width) * alpha."""
    return f("add", f("maximum", x, 0), f("mul", f("elu", f("div", f("minimum", x, 0), width)), alpha))


def _normalize(
    f: Step,
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axes: tuple[int, ...],
    epsilon: float,
) -> Tensor:
    deviations = f("sub", x, f("reduce", x, int32(axes), kind="mean", keep_dims=True))
    variance = f("reduce", f("square", deviations), int32(axes), kind="mean", keep_dims=True)
    normalized = f("mul", deviations, f("rsqrt", f("add", variance, epsilon)))
    return f("add", f("mul", normalized, gamma or 1), beta or 0)


FORMULAS: dict[str, Callable[..., Tensor]] = {
    "affine": lambda f, x, factor, offset: f("add", f("mul", x, factor), offset),
    "celu": lambda f, x, alpha: _exponential_unit(f, x, alpha, alpha),
    "div": lambda f, a, b, factor, clamp: f("mul", f("div", a, b), factor, clamp=clamp),
    "elu": _exponential_unit,
    "hard_sigmoid": lambda f, x, alpha, beta: f("clamp", f("affine", x, factor=alpha, offset=beta), clamp=(0.0, 1.0)),
    "mish": lambda f, x: f("mul", x, f("tanh", _softplus(f, x))),
    "mul": lambda f, a, b, factor, clamp: f("mul", f("mul", a, b), factor, clamp=clamp),
    "normalize": _normalize,
    "reciprocal": lambda f, x: f("div", 1, x),
    "rsqrt": lambda f, x: f("reciprocal", f("sqrt", x)),
    "selu": lambda f, x, alpha, gamma: f("mul", _exponential_unit(f, x, alpha), gamma),
    "softplus": _softplus,
    "softsign": lambda f, x: f("div", x, f("add", f("abs", x), 1)),
    "swish": lambda f, x, beta: f("mul", x, f("logistic", f("mul", x, beta))),
    "tan": lambda f, x: f("div", f("sin", x), f("cos", x)),
}


def by_formula(writer: Builder, node: Node) -> None:
    """Spell out a node on float32 tensors."""

    def step(op: str, *operands: Tensor | float, **attributes: Any) -> Tensor:
        tensors = (t if isinstance(t, Tensor) else Tensor.constant(np.float32(t)) for t in operands)
        return writer.apply(op, *tensors, out=float32(), **attributes)

    writer.apply("identity", FORMULAS[node.op](step, *node.inputs, **node.attributes), out=node.outputs[0])


def shuffle_by_gather(writer: Builder, node: Node) -> None:
    """Spell out a `channel_shuffle`."""
    (x,) = node.operands
    axis = node.attributes["axis"]
    order = np.arange(x.shape[axis]).reshape(node.attributes["groups"], -1).T.reshape(-1)
    writer.apply("gather", x, int32(order), out=node.outputs[0], axis=axis)
