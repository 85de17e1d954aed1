"""An SSA value: a scalar or a vector of a NumPy type."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from goldnn.native.ir.function import Function


class Untraceable(Exception):
    """A formula did something to a value that only arrays can do."""


@cache
def type_name(dtype: np.dtype[Any], lanes: int = 0) -> str:
    if dtype.kind in "iub":
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    elif dtype in (np.float32, np.float64):
        element = "float" if dtype == np.float32 else "double"
    else:
        raise Untraceable(f"there is no {dtype} in kernels")
    return f"<{lanes} x {element}>" if lanes else element


class Value(NDArrayOperatorsMixin):
    """`lanes` is 0 for a scalar. NumPy's ufuncs and a few of its functions emit instructions, with NumPy's types."""

    __slots__ = ("dtype", "function", "lanes", "name", "number", "type")
    ndim = 1
    UFUNCS: ClassVar[dict[np.ufunc, Callable[..., "Value"]]] = {}
    FUNCTIONS: ClassVar[dict[Callable[..., Any], Callable[..., "Value"]]] = {}

    def __init__(self, function: "Function", name: str, dtype: DTypeLike, lanes: int, number: Any = None) -> None:
        self.function, self.name, self.dtype, self.lanes = function, name, np.dtype(dtype), lanes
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
        kinds = (type(x) if type(x) in (int, float) else getattr(x, "dtype", np.dtype(bool)) for x in operands)
        dtypes = ufunc.resolve_dtypes((*kinds, None))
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
        return self.function.emit(
            instruction, self.dtype if dtype is None else dtype, self.lanes if lanes is None else lanes
        )

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """Call an intrinsic of LLVM's that is overloaded on this value's type."""
        return self.function.call(f"llvm.{name}.{self.suffix}", self.dtype, self.lanes, self, *others)

    @property
    def suffix(self) -> str:
        element = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else type_name(self.dtype)
        return f"v{self.lanes}{element}" if self.lanes else element

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Value":
        old, new = self.dtype, np.dtype(dtype)
        if type_name(old) == type_name(new):
            return Value(self.function, self.name, new, self.lanes)
        if new.kind == "b":
            return np.not_equal(self, 0)  # type: ignore[return-value]
        if old.kind == "f" and new.kind != "f" and new.itemsize < 4:
            return self.astype(np.int32).astype(new)
        widens = old.kind == "b" or new.itemsize > old.itemsize
        if old.kind == "f":
            cast = ("fpext" if widens else "fptrunc") if new.kind == "f" else "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            cast = "sitofp" if old.kind == "i" else "uitofp"
        else:
            cast = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
        return self.derive(f"{cast} {self} to {type_name(new, self.lanes)}", new)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as elements of another type."""
        lanes = max(self.lanes, 1) * self.dtype.itemsize // np.dtype(dtype).itemsize
        lanes = lanes if self.lanes or lanes > 1 else 0
        return self.derive(f"bitcast {self} to {type_name(np.dtype(dtype), lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> "Value":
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
        return self.derive(
            f"shufflevector {self}, {second}, <{len(picks)} x i32> <{', '.join(picks)}>", lanes=len(picks)
        )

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
    split = 1 << (len(vectors) - 1).bit_length() - 1
    first, second = concatenate(vectors[:split]), concatenate(vectors[split:])
    count = first.lanes + second.lanes
    if second.lanes < first.lanes:
        second = second.shuffle([*range(second.lanes), *[-1] * (first.lanes - second.lanes)])
    return first.shuffle(range(count), second)


def untyped(value: Any) -> Any:
    """Pass a value where the type checker expects an array, or take one back from a NumPy function."""
    return value
