"""Reductions, cumulative sums, arg max and top-k."""

from typing import ClassVar

from goldnn.graph import Tensor
from goldnn.vx.arguments import Ints
from goldnn.vx.lowering import INT32, Lowering, flipped, flipped_axes, ints
from goldnn.vx.operation import Operation


class _Reduce(Operation):
    kind: ClassVar[str]
    axis: Ints
    keep_dims: bool

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        axes = flipped_axes(self.axis, x.rank)
        return g.apply("reduce", g.movable(x), axes, like=g.out, kind=self.kind, keep_dims=self.keep_dims)


class ReduceAll(_Reduce):
    kind = "all"


class ReduceAny(_Reduce):
    kind = "any"


class ReduceMax(_Reduce):
    kind = "max"


class ReduceMean(_Reduce):
    kind = "mean"


class ReduceMin(_Reduce):
    kind = "min"


class ReduceProd(_Reduce):
    kind = "prod"


class ReduceSum(_Reduce):
    kind = "sum"


class Moments(Operation):
    """The outputs are the mean and the variance."""

    axes: Ints
    keep_dims: bool = False

    def lower(self, g: Lowering, x: Tensor) -> list[Tensor]:
        values = g.convert(x)
        axes = flipped_axes(self.axes, x.rank)
        mean = g.apply("reduce", values, axes, kind="mean", keep_dims=True)
        squares = g.apply("squared_difference", values, mean)
        variance = g.apply("reduce", squares, axes, kind="mean", keep_dims=self.keep_dims)
        return [g.reshape(mean, variance.shape), variance]


class CumSum(Operation):
    axis: int = 0
    exclusive: int = 0
    reverse: int = 0

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        axis = flipped_axes([self.axis], x.rank)
        return g.apply("cumsum", x, axis, like=g.out, exclusive=bool(self.exclusive), reverse=bool(self.reverse))


class _Arg(Operation):
    operator: ClassVar[str]
    axis: int

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        axis = flipped(self.axis, x.rank)
        return g.positions(g.apply(self.operator, g.movable(x), ints(axis), like=INT32), g.out, x.shape[axis])


class ArgMax(_Arg):
    operator = "arg_max"


class ArgMin(_Arg):
    operator = "arg_min"


class Topk(Operation):
    """The outputs are the k largest values, in falling order, and their indices."""

    takes_any_output_shape = True
    k: int
    axis: int = 0

    def lower(self, g: Lowering, x: Tensor) -> list[Tensor]:
        x = g.movable(x)
        axis = flipped(self.axis, x.rank)
        values, indices = g.apply_many("top_k", x, ints(self.k), like=[x, INT32], axis=axis)
        return [values, g.positions(indices, g.outs[-1], x.shape[axis])]
