"""The output stage of a contraction: from vectors of sums to stored results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from goldnn.arithmetic import Rescale, Rule, round_away
from goldnn.native.ir import Pointer, Value, concatenate, untyped
from goldnn.native.ir.ufuncs import shift_right
from goldnn.native.kernels import KernelBuilder
from goldnn.native.targets import Target

Method = Literal["none", "fma", "fma16", "floats", "high", "even", "away", "rule"]


@dataclass(frozen=True)
class EpilogueSpec:
    """How sums are rescaled; lowering/requantize.py chooses the method and proves it exact.

    none    they are the results
    fma     the low bits of x * slope + addend, with the bits of x read as a float; below `edge`, x first jumps
    fma16   the same, where it is known to fit in 16 bits
    floats  floor(x * high + (x * low + nudge)), with both multiply-adds rounded down
    high    ((x << boost) * multiplier + nudge) >> 32 >> shift
    even    x * factor + offset in float32, to the nearest whole number, ties to even
    away    x * factor in the factor's precision, ties away from zero
    rule    the definition's own formula
    """

    method: Method
    parameters: tuple[tuple[str, np.dtype[Any]], ...]
    """The vectors that each block of channels has in its table. The first holds the sums' starting values."""
    result: np.dtype[Any]
    offsets: bool
    """Whether a zero point is added."""
    clamps: tuple[bool, bool]
    rule: Rule | None = None
    zero_point: int = 0
    """Both only for the method `rule`."""

    def table_bytes(self, lanes: int) -> int:
        return lanes * sum(dtype.itemsize for _, dtype in self.parameters)


class EpilogueEmitter:
    """Emits a stage inside one kernel."""

    def __init__(self, k: KernelBuilder, stage: EpilogueSpec, target: Target) -> None:
        self.stage, self.target = stage, target
        self.group = max(4 // stage.result.itemsize, 1)
        """How many vectors of sums fill one vector of results."""
        self._limits = k.address("limits")

    def starting_sums(self, table: Pointer) -> Value:
        return table.load(self.stage.parameters[0][1], self.target.lanes)

    def parameters(self, table: Pointer) -> dict[str, Value]:
        vectors, offset = {}, 0
        for name, dtype in self.stage.parameters:
            vectors[name] = (table + offset).load(dtype, self.target.lanes)
            offset += self.target.lanes * dtype.itemsize
        return vectors

    def limits(self) -> list[Value]:
        """The zero point and both bounds, each repeated to fill 32 bits, as whole vectors."""
        return [(self._limits + 4 * n).load(np.int32).splat(self.target.lanes) for n in range(3)]

    def results(self, sums: Sequence[Value], parameters: dict[str, Value], limits: Sequence[Value]) -> Value:
        """At most `group` vectors of sums of the same channels, as one vector of stored results."""
        stage, (zero_point, *bounds) = self.stage, limits
        scaled = [self._rescale(x, parameters) for x in sums]
        if stage.method.startswith("fma"):
            packed = self.target.narrow_floats(scaled, stage.result, fit_in_words=stage.method == "fma16")
        elif stage.result.itemsize < 4:
            offset = zero_point.view(np.int16) if stage.offsets else None
            packed = self.target.narrow(scaled, offset, stage.result)
        else:
            packed = concatenate(scaled)
        for needed, bound, beyond in zip(stage.clamps, bounds, (np.less, np.greater), strict=True):
            if needed:
                limit = bound.view(stage.result).part(0, packed.lanes)
                packed = untyped(np.where(beyond(packed, limit), limit, packed))
        return packed

    def _rescale(self, x: Any, p: dict[str, Value]) -> Any:
        target = self.target
        if self.stage.method.startswith("fma"):
            addend: Any = p["addend"]
            if "edge" in p:
                negative = x < p["edge"]
                x, addend = np.where(negative, x + p["jump"], x), np.where(negative, p["negative"], addend)
            return x.view(np.float32).intrinsic("fma", p["slope"], addend).view(np.int32)
        if self.stage.method == "floats":
            nudge: Any = np.where(x < 0, p["negative"], p["nudge"]) if "negative" in p else p["nudge"]
            real = x.astype(np.float32)
            fraction = target.multiply_add_down(real, p["low"], nudge)
            return target.floor_to_int(target.multiply_add_down(real, p["high"], fraction))
        if self.stage.method == "high":
            boosted = x * p["boost"] if "boost" in p else x
            return shift_right(
                target.multiply_high(boosted, p["multiplier"], p["nudge"], p.get("negative")), p["shift"]
            )
        if self.stage.method == "even":
            real = x.astype(np.float32) * p["factor"]
            real = real + p["offset"] if "offset" in p else real
            return real.function.call(f"llvm.lrint.{x.suffix}.{real.suffix}", np.int32, x.lanes, real)
        if self.stage.method == "away":
            return round_away(x.astype(p["factor"].dtype) * p["factor"]).astype(np.int32)
        if self.stage.rule is not None:
            scaled = Rescale(self.stage.rule, untyped([*p.values()][1:]))(x, self.stage.zero_point)
            return np.clip(scaled, -(2**31), 2**31 - 1).astype(np.int32)
        return x
