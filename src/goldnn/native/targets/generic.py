"""The target description: what a kernel may ask of a CPU, in plain LLVM IR. A subclass overrides what it can beat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from goldnn.native.ir import Function, Pointer, Value, concatenate, untyped
from goldnn.native.ir.transcendental import multiply_add
from goldnn.native.ir.ufuncs import gather
from goldnn.sizes import floor_power_of_two

_REGISTERS_PER_FORMULA = 7


class Dot(NamedTuple):
    """A multiply-add in which each lane of the sum takes `depth` neighbouring products."""

    inputs: np.dtype[Any]
    weights: np.dtype[Any]
    depth: int

    @property
    def sums(self) -> np.dtype[Any]:
        return self.inputs if self.inputs.kind == "f" else np.dtype(np.int32)

    @property
    def name(self) -> str:
        """Such as u8i8."""
        if self.inputs.kind == "f":
            return "f32"
        return "".join(f"{dtype.kind}{8 * dtype.itemsize}" for dtype in (self.inputs, self.weights))


WHOLE_FLOAT = 3 * 2**22
"""Floats near this are whole numbers, and their low bits are their distance from it."""
WHOLE_FLOAT_BITS = int(np.float32(WHOLE_FLOAT).view(np.int32))

FAR = 2**30

FLOATS = Dot(np.dtype(np.float32), np.dtype(np.float32), 1)
WORD_PAIRS = Dot(np.dtype(np.int16), np.dtype(np.int16), 2)


def nearest_int32(x: Value) -> Value:
    """Ties go to even. The floats must lie within int32."""
    return x.function.call(f"llvm.lrint.v{x.lanes}i32.{x.suffix}", np.int32, x.lanes, x)


@dataclass(frozen=True)
class Target:
    name: str
    features: tuple[str, ...] = ()
    """LLVM's names of what the code may use."""

    architecture: ClassVar[str] = ""
    """The first part of the target triple. Empty means this machine's."""
    tuning: ClassVar[tuple[str, ...]] = ()
    """Hints to LLVM about what is fast."""
    lanes: ClassVar[int] = 4
    """32-bit lanes in a vector."""
    registers: ClassVar[int] = 15
    """Vector registers, less those that `dot` needs for itself."""
    byte_dot: ClassVar[Dot] = WORD_PAIRS
    """For 8-bit tensors, which are kept in its input type between layers."""
    word_dot: ClassVar[Dot] = WORD_PAIRS
    fuses: ClassVar[bool] = False
    """Whether it has a fused multiply-add."""
    rounds_down: ClassVar[bool] = False
    """Whether it has `multiply_add_down` and `floor_to_int`."""
    has_ldexp: ClassVar[bool] = False

    def equip(self, function: Function) -> None:
        """Let the formulas that are traced into a function use what this target is quick at."""
        function.select = self.select
        function.has_ldexp = self.has_ldexp
        function.fuses = self.fuses

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def vectors_in_flight(self) -> int:
        """How many independent vectors a long formula can work on without running out of registers."""
        return floor_power_of_two(self.registers // _REGISTERS_PER_FORMULA)

    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        """Each lane of `sums`, plus the products of its neighbouring elements of `x` and `w`: see `Dot`."""
        if sums.dtype.kind == "f":
            return untyped(multiply_add(x, w, sums))  # type: ignore[no-any-return]
        products = x.astype(np.int32) * w.astype(np.int32)
        depth = x.lanes // sums.lanes
        parts = [products.shuffle(range(start, x.lanes, depth)) for start in range(depth)]
        total: Value = sums + sum(parts[1:], parts[0])
        return total

    def narrow(self, vectors: Sequence[Value], offset: Value | None, dtype: np.dtype[Any]) -> Value:
        """Up to 4 / itemsize int32 vectors as one of `dtype`.

        They are saturated to int16, `offset`, a vector of equal int16s, is added, and they are saturated again.
        """
        words = np.clip(untyped(concatenate(vectors)), -(2**15), 2**15 - 1).astype(np.int16)
        if offset is not None:
            words = words.intrinsic("sadd.sat", offset.shuffle([0] * words.lanes))
        narrowed: Value = np.clip(words, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        return narrowed

    def narrow_floats(self, vectors: Sequence[Value], dtype: np.dtype[Any], fit_in_words: bool) -> Value:
        """The same with no offset, for lanes that hold their numbers as floats, with WHOLE_FLOAT added."""
        return self.narrow([vector - WHOLE_FLOAT_BITS for vector in vectors], None, dtype)

    def round_saturating(self, x: Value) -> Value:
        """The nearest int32, with ties to even, and 0 for NaN. Past FAR, any number that is as far on the same side."""
        clipped: Any = np.clip(untyped(x), -FAR, FAR)
        return nearest_int32(untyped(np.where(np.isnan(clipped), 0, clipped)))

    def multiply_high(self, x: Value, m: Value, addend: Value, negative_addend: Value | None) -> Value:
        """(x * m + addend) >> 32 for int32 factors, with another int64 addend where the product is negative."""
        product = x.astype(np.int64) * m.astype(np.int64)
        chosen = addend if negative_addend is None else np.where(product < 0, negative_addend, addend)
        high: Value = (product + chosen).view(np.int32).shuffle(range(1, 2 * x.lanes, 2))
        return high

    def addend_order(self) -> list[int]:
        """The lanes in the order in which `multiply_high` takes their addends."""
        return list(range(self.lanes))

    def look_up(self, table: Pointer, index: Value) -> Value:
        """table[index] for uint8 indexes into 256 bytes, which are followed by three spare ones."""
        return gather(table, np.dtype(np.uint8), index)

    def select(self, table: Pointer, size: int, index: Value) -> Value | None:
        """table[index] for int32 entries, followed by 32 spare ones, if the target can beat a gather."""
        return None

    @property
    def looks_up_quickly(self) -> bool:
        """Whether `look_up` takes only a few instructions."""
        return False

    def multiply_add_down(self, a: Value, b: Value, c: Value) -> Value:
        """a * b + c in float32, rounded once, toward minus infinity."""
        raise NotImplementedError

    def floor_to_int(self, x: Value) -> Value:
        raise NotImplementedError

    def pause(self, function: Function) -> None:
        """A hint, inside a loop that waits for another thread."""
