"""An SSA value: a scalar or a vector of a NumPy type."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from goldnn.errors import Untraceable

if TYPE_CHECKING:
    from goldnn.native.ir.function import Function


@cache
def type_name(dtype: np.dtype[Any], lanes: int = 0) -> str:
    if dtype.kind == "b":
        element = "i1"
    elif dtype.kind in "iu":
        element = f"i{8 * dtype.itemsize}"
    elif dtype == np.float32:
        element = "float"
    elif dtype == np.float64:
        element = "double"
    else:
        raise Untraceable(f"there is no {dtype} in kernels")
    return f"<{lanes} x {element}>" if lanes else element


def _cast_instruction(old: np.dtype[Any], new: np.dtype[Any]) -> str:
    widens = old.kind == "b" or new.itemsize > old.itemsize
    if old.kind == "f" and new.kind == "f":
        return "fpext" if widens else "fptrunc"
    if old.kind == "f":
        return "fptosi" if new.kind == "i" else "fptoui"
    if new.kind == "f":
        return "sitofp" if old.kind == "i" else "uitofp"
    if widens:
        return "sext" if old.kind == "i" else "zext"
    return "trunc"


def _promotion_type(operand: Any) -> Any:
    """What NumPy's type promotion sees. Python's own numbers are weak: they take the other operand's type."""
    if type(operand) in (int, float):
        return type(operand)
    return getattr(operand, "dtype", np.dtype(bool))


class Value(NDArrayOperatorsMixin):
    """`lanes` is 0 for a scalar. NumPy's ufuncs and a few of its functions emit instructions, with NumPy's types."""

    __slots__ = ("dtype", "function", "lanes", "name", "number", "type")
    ndim = 1
    UFUNCS: ClassVar[dict[np.ufunc, Callable[..., "Value"]]] = {}
    FUNCTIONS: ClassVar[dict[Callable[..., Any], Callable[..., "Value"]]] = {}
    """The emitter for each of NumPy's operations. `ufuncs.py` and `transcendental.py` fill both tables in."""

    def __init__(self, function: "Function", name: str, dtype: DTypeLike, lanes: int, number: Any = None) -> None:
        self.function = function
        self.name = name
        self.dtype = np.dtype(dtype)
        self.lanes = lanes
        self.type = type_name(self.dtype, lanes)
        self.number = number
        """What every lane holds, if that is a known constant."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise Untraceable("a kernel cannot branch on its elements")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Untraceable("a kernel's value is no array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Value":
        options.pop("out", None)  # `x += y` only rebinds x
        if method != "__call__" or options or ufunc not in self.UFUNCS:
            raise Untraceable(f"there is no {ufunc.__name__} in kernels")
        dtypes = ufunc.resolve_dtypes((*map(_promotion_type, operands), None))
        return self.UFUNCS[ufunc](*self.function.aligned(operands, dtypes))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> "Value":
        if function not in self.FUNCTIONS:
            raise Untraceable(f"there is no {function.__name__} in kernels")
        return self.FUNCTIONS[function](self.function, *arguments, **keywords)

    @property
    def shape(self) -> tuple[int]:
        return (self.lanes,)

    def derive(self, instruction: str, dtype: DTypeLike | None = None, lanes: int | None = None) -> "Value":
        """The result of an instruction, by default of this value's type."""
        dtype = self.dtype if dtype is None else dtype
        lanes = self.lanes if lanes is None else lanes
        return self.function.emit(instruction, dtype, lanes)

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """Call an intrinsic of LLVM's that is overloaded on this value's type."""
        return self.function.call(f"llvm.{name}.{self.suffix}", self.dtype, self.lanes, self, *others)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it, such as v8f32."""
        element = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else type_name(self.dtype)
        return f"v{self.lanes}{element}" if self.lanes else element

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Value":
        old = self.dtype
        new = np.dtype(dtype)
        if type_name(old) == type_name(new):  # LLVM's integers have no sign
            return Value(self.function, self.name, new, self.lanes)
        if new.kind == "b":
            return np.not_equal(self, 0)  # type: ignore[return-value]
        if old.kind == "f" and new.kind != "f" and new.itemsize < 4:
            return self.astype(np.int32).astype(new)
        return self.derive(f"{_cast_instruction(old, new)} {self} to {type_name(new, self.lanes)}", new)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as elements of another type."""
        lanes = max(self.lanes, 1) * self.dtype.itemsize // np.dtype(dtype).itemsize
        if not self.lanes and lanes <= 1:
            lanes = 0  # a scalar stays one
        return self.derive(f"bitcast {self} to {type_name(np.dtype(dtype), lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> "Value":
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return self.function.constant(self.number, self.dtype, lanes)
        single = self.derive(f"insertelement {type_name(self.dtype, 1)} poison, {self}, i32 0", lanes=1)
        return single.shuffle([0] * lanes)

    def shuffle(self, order: Iterable[int], other: "Value | None" = None) -> "Value":
        """The listed lanes of this vector and then `other`. Lane -1 may hold anything."""
        picks = [f"i32 {lane}" if lane >= 0 else "i32 poison" for lane in order]
        second = f"{self.type} poison" if other is None else other
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        return self.derive(f"shufflevector {self}, {second}, {mask}", lanes=len(picks))

    def padded(self, lanes: int) -> "Value":
        """A longer vector, whose further lanes may hold anything."""
        return self.shuffle([*range(self.lanes), *[-1] * (lanes - self.lanes)])

    def part(self, start: int, count: int) -> "Value":
        return self if count == self.lanes else self.shuffle(range(start, start + count))

    def lane(self, index: int) -> "Value":
        return self.derive(f"extractelement {self}, i32 {index}", lanes=0)

    def any(self) -> "Value":
        """Whether any lane of these booleans is true."""
        return self.function.call(f"llvm.vector.reduce.or.{self.suffix}", bool, 0, self)

    def fold(self, combine: Callable[[Any, Any], Any]) -> "Value":
        """Combine all lanes, a power of two of them, into one scalar."""
        rest = self
        while (half := rest.lanes // 2) > 0:
            rest = combine(rest.part(0, half), rest.part(half, half))
        return rest.lane(0)


def concatenate(vectors: Sequence[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    split = 2 ** ((len(vectors) - 1).bit_length() - 1)  # the largest power of two below their number
    first = concatenate(vectors[:split])
    second = concatenate(vectors[split:])
    count = first.lanes + second.lanes
    if second.lanes < first.lanes:
        second = second.padded(first.lanes)
    return first.shuffle(range(count), second)


def untyped(value: Any) -> Any:
    """Pass a value where the type checker expects an array, or take one back from a NumPy function."""
    return value
