"""Splitting a registered rounding into the part that a kernel runs and the part that is known at compile time.

The function is called once, with the layer's real multipliers and a stand-in for the accumulators. What it does to the
multipliers alone, NumPy does there and then. What it does to the stand-in is recorded on a tape, and each array that
meets the stand-in becomes a constant with a value for each channel:

    fraction, exponent = np.frexp(multiplier)
    mantissa = np.rint(fraction * 256).astype(int)
    return x * mantissa >> 8 - exponent        tape: multiply by constant 0, shift right by constant 1
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from goldnn.arithmetic import Array, Rescale
from goldnn.arithmetic.roundings import Constants, Rounding
from goldnn.errors import Untraceable
from goldnn.native.ir import untyped
from goldnn.native.kernels.epilogue import LANE_BYTES


class _Result(NamedTuple):
    """That of an earlier instruction. Number 0 is the accumulator."""

    number: int


@dataclass(frozen=True)
class _Constant:
    number: int
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Literal:
    value: Any
    kind: type
    """So that 1 and 1.0 make different tapes."""


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[_Result | _Constant | _Literal, ...]


@dataclass(frozen=True)
class Taped(Rounding):
    """A recording, which has its zero point built in. Layers with equal ones share a kernel."""

    tape: tuple[_Instruction, ...]

    def constants(self, real: ArrayLike) -> Constants:
        raise NotImplementedError("they are made as the tape is")

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        results = [x]

        def fetched(operand: _Result | _Constant | _Literal) -> Any:
            if isinstance(operand, _Constant):
                return constants[operand.number].astype(operand.dtype)
            return results[operand.number] if isinstance(operand, _Result) else operand.value

        for function, operands in self.tape:
            results.append(function(*map(fetched, operands)))
        return results[-1]


@dataclass
class _Recorder:
    channels: int
    tape: list[_Instruction] = field(default_factory=list)
    constants: list[Array] = field(default_factory=list)

    def record(self, function: Callable[..., Any], *operands: Any) -> "_StandIn":
        sample = function(*(each.sample if isinstance(each, _StandIn) else each for each in operands))
        self.tape.append(_Instruction(function, tuple(map(self._operand, operands))))
        return _StandIn(self, _Result(len(self.tape)), sample)

    def _operand(self, value: Any) -> _Result | _Constant | _Literal:
        if isinstance(value, _StandIn):
            return value.result
        if not isinstance(value, np.ndarray):
            return _Literal(value, type(value))
        column = np.broadcast_to(value, (self.channels,))
        self.constants.append(column.astype(np.int32 if value.itemsize < LANE_BYTES else value.dtype))
        return _Constant(len(self.constants) - 1, value.dtype)


def _as_type(x: Any, dtype: np.dtype[Any]) -> Any:
    return x.astype(dtype)


class _StandIn(NDArrayOperatorsMixin):
    def __init__(self, recorder: _Recorder, result: _Result, sample: Array) -> None:
        self.recorder = recorder
        self.result = result
        self.sample = sample
        """Values of the right type."""
        self.dtype = sample.dtype

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "_StandIn":
        return self.recorder.record(_as_type, self, np.dtype(dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options.keys() - {"out"} or options.get("out", (self,))[0] is not self:
            raise Untraceable(f"there is no such {ufunc.__name__} in kernels")
        recorded: Any = self.recorder.record(ufunc, *operands)
        if "out" not in options:
            return recorded
        vars(self).update(vars(recorded.astype(self.dtype)))
        return self

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> "_StandIn":
        if keywords or function not in (np.where, np.clip, np.round):
            raise Untraceable(f"there is no such {function.__name__} in kernels")
        return self.recorder.record(function, *arguments)

    def __bool__(self) -> bool:
        raise Untraceable("a kernel cannot branch on its elements")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Untraceable("a kernel's value is no array")


def taped(rescale: Rescale, zero_point: int) -> Rescale:
    """The same rescaling, for constants that have a value for each channel."""
    channels = len(rescale.constants[0])
    sample = np.zeros(channels, np.int32)
    recorder = _Recorder(channels)
    result = rescale(untyped(_StandIn(recorder, _Result(0), sample)), zero_point)
    recorder.record(_as_type, result, np.dtype(np.int64))
    return Rescale(replace(rescale.rule, method=Taped(tuple(recorder.tape))), tuple(recorder.constants))
