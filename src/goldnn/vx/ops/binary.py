"""Functions of several tensors, element by element. Shapes broadcast from their fastest dimension."""

from typing import ClassVar

import numpy as np

from goldnn.graph import Tensor
from goldnn.vx.lowering import BOOL, Lowering, flipped, require_count, scaled_type
from goldnn.vx.operation import Operation


def _real(value: float) -> Tensor:
    return Tensor.constant(np.float32(value))


class _Binary(Operation):
    operator: ClassVar[str]

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        return g.apply(self.operator, a, b, like=g.out)


class FloorDiv(_Binary):
    operator = "floor_div"


class Maximum(_Binary):
    operator = "maximum"


class Minimum(_Binary):
    operator = "minimum"


class Pow(Operation):
    """As the driver has it, a negative base gives |a|^b, negated if the whole part of b is odd."""

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        if not (b.is_float or b.is_quantized):
            return g.apply("pow", a, b, like=g.out)
        base = g.convert(a)
        exponent = g.convert(b)
        magnitude = g.apply("pow", g.apply("abs", base), exponent)
        parity = g.apply("floor_mod", g.apply("abs", exponent), _real(2))
        is_odd = g.apply("greater_equal", parity, _real(1), like=BOOL)
        is_negative = g.apply("logical_and", is_odd, g.apply("less", base, _real(0), like=BOOL))
        return g.apply("select", is_negative, g.apply("neg", magnitude), magnitude, like=magnitude)


class Equal(_Binary):
    operator = "equal"


class NotEqual(_Binary):
    operator = "not_equal"


class Greater(_Binary):
    operator = "greater"


class GreaterOrEqual(_Binary):
    operator = "greater_equal"


class Less(_Binary):
    operator = "less"


class LessOrEqual(_Binary):
    operator = "less_equal"


class LogicalAnd(_Binary):
    operator = "logical_and"


class LogicalOr(_Binary):
    operator = "logical_or"


class Add(_Binary):
    operator = "add"
    follows_policy = True


class Sub(_Binary):
    operator = "sub"
    follows_policy = True


class Multiply(Operation):
    """a * b * scale."""

    follows_policy = True
    scale: float = 1.0

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        return g.apply("mul", a, b, like=g.out, factor=self.scale)


class Div(Operation):
    """a / b * scale."""

    follows_policy = True
    scale: float = 1.0

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        return g.apply("div", a, b, like=scaled_type(g.out), factor=self.scale)


class Mod(Operation):
    """The remainder has the dividend's sign for floats, or with `fmod`. Otherwise it has the divisor's."""

    fmod: int = 0

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        return g.apply("fmod" if self.fmod or a.is_float else "floor_mod", a, b, like=g.out)


class AddN(Operation):
    num_inputs: int

    def lower(self, g: Lowering, *terms: Tensor) -> Tensor:
        require_count("num_inputs", self.num_inputs, terms)
        return g.apply("add_n", *terms, like=g.out)


class Prelu(Operation):
    """The slopes broadcast, as in the driver. Only a vector that does not fit dimension 0 lies along `axis`."""

    axis: int

    def lower(self, g: Lowering, x: Tensor, alpha: Tensor) -> Tensor:
        axis = flipped(self.axis, x.rank)
        slopes = alpha if alpha.shape == x.shape[-1:] else g.along(alpha, axis, x.rank)
        return g.apply("prelu", x, slopes, like=g.out)


class Select(Operation):
    def lower(self, g: Lowering, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return g.apply("select", condition, a, b, like=g.out)
