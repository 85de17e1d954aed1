"""64-bit Arm: plain Armv8, and with the four-way byte products of Armv8.2."""

import numpy as np

from goldnn.native.ir import Function, Pointer, Value
from goldnn.native.targets.generic import Dot, Target

_WORDS = Dot(np.dtype(np.int16), np.dtype(np.int16), 1)


class Neon(Target):
    """LLVM finds SMLAL, SQXTN and the rest in the plain forms."""

    architecture = "aarch64"
    fuses = True
    registers = 26  # LLVM loads well ahead of SMLAL, and would spill a larger tile
    byte_dot = word_dot = _WORDS

    def look_up(self, table: Pointer, index: Value) -> Value:
        full = index.padded(16)
        found = index.function.constant(0, np.uint8, 16)
        for start in range(0, 256, 64):  # TBX keeps the lanes whose index is outside its 64 bytes
            quarter = [(table + (start + 16 * n)).load(np.uint8, 16) for n in range(4)]
            found = index.function.call("llvm.aarch64.neon.tbx4.v16i8", np.uint8, 16, found, *quarter, full - start)
        return found.part(0, index.lanes)

    @property
    def looks_up_quickly(self) -> bool:
        return True

    def pause(self, function: Function) -> None:
        function.perform("llvm.aarch64.isb", "i32 15")


class NeonDot(Neon):
    registers = 29
    byte_dot = Dot(np.dtype(np.int8), np.dtype(np.int8), 4)

    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if x.dtype != np.int8:
            return super().dot(sums, x, w)
        return x.function.call("llvm.aarch64.neon.sdot.v4i32.v16i8", np.int32, 4, sums, w, x)


ARM_TARGETS = [NeonDot("neon-dot", ("neon", "dotprod")), Neon("neon", ("neon",))]
