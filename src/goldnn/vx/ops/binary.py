"""Functions of several tensors, element by element. Shapes broadcast from their fastest dimension."""

from typing import ClassVar

from goldnn.graph import Tensor
from goldnn.vx.lowering import Lowering, flipped, require_count, scaled_type
from goldnn.vx.operation import Operation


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


class Pow(_Binary):
    operator = "pow"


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
    """The remainder has the divisor's sign or, with `fmod`, the dividend's."""

    fmod: int = 0

    def lower(self, g: Lowering, a: Tensor, b: Tensor) -> Tensor:
        return g.apply("fmod" if self.fmod else "floor_mod", a, b, like=g.out)


class AddN(Operation):
    num_inputs: int

    def lower(self, g: Lowering, *terms: Tensor) -> Tensor:
        require_count("num_inputs", self.num_inputs, terms)
        return g.apply("add_n", *terms, like=g.out)


class Prelu(Operation):
    """A vector of slopes lies along `axis`. Slopes of a higher rank broadcast."""

    axis: int

    def lower(self, g: Lowering, x: Tensor, alpha: Tensor) -> Tensor:
        return g.apply("prelu", x, g.along(alpha, flipped(self.axis, x.rank), x.rank), like=g.out)


class Select(Operation):
    def lower(self, g: Lowering, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return g.apply("select", condition, a, b, like=g.out)
