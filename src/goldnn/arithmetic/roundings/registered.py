"""A rounding that a user gives as a NumPy function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.roundings.base import Constants, Rounding
from goldnn.errors import InputError, Untraceable

_FAR = 2.0**62


@dataclass(frozen=True)
class Registered(Rounding):
    name: str
    function: Callable[..., Array]
    is_monotonic = False

    @cached_property
    def _adds_zero_point(self) -> bool:
        return "zero_point" in inspect.signature(self.function).parameters

    def try_out(self) -> None:
        """Machine code cannot check that results are whole numbers, so a sample is checked ahead."""
        self.apply(np.arange(-30, 30).reshape(-1, 3), self.constants([0.003, 0.11, 0.7]), 0)

    def constants(self, real: ArrayLike) -> Constants:
        return (np.asarray(real, np.float64),)

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        if isinstance(x, np.ndarray | np.generic):
            result = self._checked(np.asarray(self._call(x, constants, zero_point)), x.shape)
        else:
            try:
                result = self._call(x, constants, zero_point)
            except Exception as error:  # on arrays, the NumPy engine will meet it again if it is a real one
                raise Untraceable(f"the rounding {self.name!r} cannot be traced: {error}") from error
            if type(result) is not type(x):
                raise Untraceable(f"the rounding {self.name!r} gives nothing that depends on the accumulator")
        if result.dtype.kind in "fO":
            result = np.clip(result, -_FAR, _FAR)
        return result.astype(np.int64) + (0 if self._adds_zero_point else zero_point)

    def _call(self, x: Array, constants: Constants, zero_point: int) -> Array:
        """The function gets copies, since it may work in place."""
        keywords = {"zero_point": zero_point} if self._adds_zero_point else {}
        return self.function(x.astype(np.int64), constants[0].copy(), **keywords)

    def _checked(self, result: Array, shape: tuple[int, ...]) -> Array:
        fix = "return the rounded product for each accumulator"
        if result.dtype.kind not in "iufO" or result.shape != shape:
            found = f"{result.dtype} {list(result.shape)}"
            raise InputError(f"the rounding {self.name!r} gives {found} for accumulators of {list(shape)}", fix)
        if result.dtype.kind == "f" and (fractions := result[result != np.floor(result)]).size:
            raise InputError(f"the rounding {self.name!r} gives {fractions[0]}, which is no whole number", fix)
        return result

    def in_words(self) -> str:
        return f"the registered rounding {self.name!r}"
