"""Functions of one tensor, element by element."""

from typing import Any, ClassVar

import numpy as np

from goldnn.errors import require
from goldnn.graph import Quantization, Tensor
from goldnn.ops.values import RELU, RELU1, RELU6
from goldnn.vx.lowering import Lowering, is_asymmetric_bytes
from goldnn.vx.operation import Operation


class _Function(Operation):
    operator: ClassVar[str]

    def attributes(self) -> dict[str, Any]:
        """The operator's attributes, which mostly have the names of the constructor's parameters."""
        return {name: getattr(self, name) for name in self.__signature__.parameters}

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply(self.operator, x, like=g.out, **self.attributes())


class Abs(_Function):
    operator = "abs"


class ACosh(_Function):
    operator = "acosh"


class ATan(_Function):
    operator = "atan"


class ATanh(_Function):
    operator = "atanh"


def _as_held(x: Tensor) -> Tensor:
    """The type in which the driver holds a tensor."""
    if x.dtype != np.int8 or not is_asymmetric_bytes(x):
        return x
    return Tensor(np.uint8, None, Quantization(x.scale, x.zero_point - x.limits[0]))


class Cast(Operation):
    """The stored values in the output's type, whatever the scales. An int8 with a zero point counts from 0 to 255."""

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("cast", g.convert(x, _as_held(x)), like=_as_held(g.out))


class Ceil(_Function):
    operator = "ceil"


class Cos(_Function):
    operator = "cos"


class Erf(_Function):
    operator = "erf"


class Exp(_Function):
    operator = "exp"


class Floor(_Function):
    operator = "floor"


class Log(_Function):
    operator = "log"


class LogicalNot(_Function):
    operator = "logical_not"


class Neg(_Function):
    operator = "neg"


class Rcp(_Function):
    operator = "reciprocal"


class Round(_Function):
    """Ties go to even."""

    operator = "round"


class Rsqrt(_Function):
    operator = "rsqrt"


class Sign(_Function):
    operator = "sign"


class Sin(_Function):
    operator = "sin"


class Sqrt(_Function):
    operator = "sqrt"


class Square(_Function):
    operator = "square"


class Tan(_Function):
    operator = "tan"


class HardSwish(_Function):
    operator = "hard_swish"


class Mish(_Function):
    operator = "mish"


class Sigmoid(_Function):
    operator = "logistic"


class SoftRelu(_Function):
    operator = "softplus"


class SoftSign(_Function):
    operator = "softsign"


class Swish(_Function):
    operator = "swish"


class Tanh(_Function):
    operator = "tanh"


class Celu(_Function):
    operator = "celu"
    alpha: float


class Elu(_Function):
    operator = "elu"
    alpha: float = 1.0


class Gelu(_Function):
    operator = "gelu"
    approximate: bool = True


class HardSigmoid(_Function):
    """alpha * x + beta, clipped to [0, 1]."""

    operator = "hard_sigmoid"
    alpha: float
    beta: float


class LeakyRelu(_Function):
    operator = "leaky_relu"
    alpha: float


class Selu(_Function):
    operator = "selu"
    alpha: float = 1.67326
    gamma: float = 1.0507


class Linear(_Function):
    """a * x + b."""

    operator = "affine"
    a: float
    b: float = 0.0

    def attributes(self) -> dict[str, Any]:
        return {"factor": self.a, "offset": self.b}


class Dropout(_Function):
    """As at inference: ratio * x."""

    operator = "affine"
    ratio: float

    def attributes(self) -> dict[str, Any]:
        return {"factor": self.ratio}


class _Rectifier(Operation):
    bounds: ClassVar[tuple[float, float]]

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.apply("clamp", x, like=g.out, clamp=self.bounds)


class Relu(_Rectifier):
    bounds = RELU


class Relu1(_Rectifier):
    bounds = RELU1


class Relu6(_Rectifier):
    bounds = RELU6


class Clip(Operation):
    min: float
    max: float

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        require(self.min <= self.max, f"no value lies between its min of {self.min} and its max of {self.max}")
        return g.apply("clamp", x, like=g.out, clamp=(self.min, self.max))


class DataConvert(Operation):
    """The same real values in the output's type and quantization."""

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        return g.convert(x, g.out)
