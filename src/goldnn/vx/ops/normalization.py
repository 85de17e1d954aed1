"""Normalizations and softmax."""

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.lowering import Lowering, flipped
from goldnn.vx.operation import Operation
from goldnn.vx.types import WHCN, DataLayout


def _channel_axis(g: Lowering, x: Tensor, layout: DataLayout) -> int:
    """Channels are next to the batch, whatever the rank, unless the layout puts them first."""
    usual = "WHDCN" if "D" in layout.name else "WHCN"
    if layout is not WHCN and g.layout(layout, usual).startswith("C"):
        return x.rank - 1
    return min(1, x.rank - 1)


class BatchNorm(Operation):
    eps: float
    input_layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        axis = _channel_axis(g, x, self.input_layout)
        mean, variance, gamma, beta = (g.along(g.convert(each), axis, x.rank) for each in (mean, variance, gamma, beta))
        deviation = g.apply("sqrt", g.apply("affine", variance, offset=self.eps))
        factor = g.apply("div", gamma, deviation)
        centered = g.apply("sub", g.convert(x), mean)
        result = g.apply("add", g.apply("mul", centered, factor), beta, like=g.out)
        require(result.shape == x.shape, f"its statistics do not fit an input of shape {[*x.shape[::-1]]}")
        return result


class InstanceNormalization(Operation):
    """Each channel of each batch entry is normalized. Note that beta is bound before gamma."""

    eps: float = 1e-5
    input_layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor, beta: Tensor, gamma: Tensor) -> Tensor:
        require(x.rank >= 3, f"the input has rank {x.rank}, where it needs 3 or more")
        axis = _channel_axis(g, x, self.input_layout)
        gamma, beta = (g.along(g.reshape(each, (each.size,)), axis, x.rank) for each in (gamma, beta))
        spatial = tuple(other for other in range(1, x.rank) if other != axis)
        return g.apply("normalize", x, gamma, beta, like=g.out, axes=spatial, epsilon=self.eps)


class LayerNormalization(Operation):
    """Normalizes along one axis. Note that beta is bound before gamma."""

    axis: int
    eps: float = 1e-5

    def lower(self, g: Lowering, x: Tensor, beta: Tensor, gamma: Tensor) -> Tensor:
        axis = flipped(self.axis, x.rank)
        gamma, beta = (g.along(each, axis, x.rank) for each in (gamma, beta))
        return g.apply("normalize", x, gamma, beta, like=g.out, axes=(axis,), epsilon=self.eps)


class L2Normalization(Operation):
    axis: int

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("l2_normalize", x, like=g.out, axis=flipped(self.axis, x.rank))


class LocalResponseNormalization(Operation):
    """x / (bias + alpha * the sum of squares)^beta, over size / 2 neighbours on each side."""

    size: int
    alpha: float
    beta: float
    bias: float
    axis: int

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply(
            "local_response_normalize",
            x,
            like=g.out,
            radius=self.size // 2,
            bias=self.bias,
            alpha=self.alpha,
            beta=self.beta,
            axis=flipped(self.axis, x.rank),
        )


LRN = LocalResponseNormalization


class Softmax(Operation):
    beta: float
    axis: int

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("softmax", x, like=g.out, beta=self.beta, axis=flipped(self.axis, x.rank))


class LogSoftmax(Operation):
    axis: int
    beta: float = 1.0

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("log_softmax", x, like=g.out, beta=self.beta, axis=flipped(self.axis, x.rank))
