"""x86-64: AVX2, then VNNI's four-way byte products on 256 and 512 bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from goldnn.native.ir import Function, Pointer, Value, untyped
from goldnn.native.targets.generic import Dot, Target

_BYTE_QUADS = Dot(np.dtype(np.uint8), np.dtype(np.int8), 4)
_ROUND_DOWN = "i32 9"


class Avx2(Target):
    """vpmaddubsw can saturate, so bytes are widened and multiplied in pairs of words."""

    architecture = "x86_64"
    tuning = ("+fast-dpwssd", "+fast-variable-crosslane-shuffle", "+fast-variable-perlane-shuffle", "+fast-gather")
    lanes = 8
    fuses = True

    def _pack(self, name: str, a: Value, b: Value, dtype: DTypeLike) -> Value:
        callee = f"llvm.x86.avx2.{name}" if self.lanes == 8 else f"llvm.x86.avx512.{name}.512"
        return a.function.call(callee, dtype, 2 * a.lanes, a, b)

    def _pack_bytes(self, words: Sequence[Value], dtype: np.dtype[Any]) -> Value:
        return self._pack("packuswb" if dtype == np.uint8 else "packsswb", words[0], words[-1], dtype)

    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if x.dtype != np.int16:
            return super().dot(sums, x, w)
        total: Value = sums + x.function.call("llvm.x86.avx2.pmadd.wd", np.int32, self.lanes, x, w)
        return total

    def narrow(self, vectors: Sequence[Value], offset: Value | None, dtype: np.dtype[Any]) -> Value:
        pairs = (vectors[start : start + 2] for start in range(0, len(vectors), 2))
        words = [self._pack("packssdw", pair[0], pair[-1], np.int16) for pair in pairs]
        if offset is not None:
            words = [word.intrinsic("sadd.sat", offset) for word in words]
        packed = words[0] if dtype.itemsize == 2 else self._pack_bytes(words, dtype)
        # Packing works within 128 bits, and so interleaves its sources in runs of four elements.
        sources = 4 // dtype.itemsize
        order = np.arange(packed.lanes).reshape(-1, sources, 4).transpose(1, 0, 2).reshape(-1)
        return packed.shuffle(order.tolist()).part(0, len(vectors) * self.lanes)

    def multiply_high(self, x: Value, m: Value, addend: Value, negative_addend: Value | None) -> Value:
        # vpmuldq multiplies the even lanes, so the odd ones take a second turn.
        half, sums = self.lanes // 2, []
        for odd in (0, 1):
            factors = (v.shuffle(lane | 1 for lane in range(self.lanes)) if odd else v for v in (x, m))
            a, b = (factor.view(np.int64) << 32 >> 32 for factor in factors)
            product, chosen = a * b, addend.part(odd * half, half)
            if negative_addend is not None:
                chosen = untyped(np.where(product < 0, negative_addend.part(odd * half, half), chosen))
            sums.append((product + chosen).view(np.int32))
        return sums[0].shuffle(((lane | 1) + self.lanes * (lane & 1) for lane in range(self.lanes)), sums[1])  # type: ignore[no-any-return]

    def addend_order(self) -> list[int]:
        return [*range(0, self.lanes, 2), *range(1, self.lanes, 2)]

    def pause(self, function: Function) -> None:
        function.perform("llvm.x86.sse2.pause")


class AvxVnni(Avx2):
    registers = 16
    byte_dot = _BYTE_QUADS

    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if sums.dtype.kind == "f":
            return super().dot(sums, x, w)
        name = "vpdpbusd" if x.dtype == np.uint8 else "vpdpwssd"
        return x.function.call(f"llvm.x86.avx512.{name}.{32 * sums.lanes}", np.int32, sums.lanes, sums, x, w)


class Avx512Vnni(AvxVnni):
    lanes = 16
    registers = 32
    rounds_down = True

    def narrow_floats(self, vectors: Sequence[Value], dtype: np.dtype[Any], fit_in_words: bool) -> Value:
        if not fit_in_words:
            return super().narrow_floats(vectors, dtype, fit_in_words)
        function, words = vectors[0].function, []
        even = function.constant(range(0, 64, 2), np.int16)
        for start in range(0, len(vectors), 2):
            a, b = (vector.view(np.int16) for vector in (vectors[start], vectors[start : start + 2][-1]))
            words.append(function.call("llvm.x86.avx512.vpermi2var.hi.512", np.int16, 32, a, even, b))
        if dtype.itemsize == 2:
            return words[0].part(0, 16 * len(vectors))
        packed = self._pack_bytes(words, dtype).view(np.int64)
        return packed.shuffle([0, 2, 4, 6, 1, 3, 5, 7]).view(dtype).part(0, 16 * len(vectors))

    def select(self, table: Pointer, size: int, index: Value) -> Value | None:
        if size > 256 or index.lanes != 16:
            return None
        vectors = [(table + 4 * start).load(np.int32, 16) for start in range(0, size + 16, 16)]
        found: list[Any] = [
            index.function.call("llvm.x86.avx512.vpermi2var.d.512", np.int32, 16, low, index, high)
            for low, high in zip(vectors[: -(-size // 16) : 2], vectors[1::2], strict=False)
        ]
        for bit in (32, 64, 128):
            pairs = (found[n : n + 2] for n in range(0, len(found), 2))
            found = [np.where(index & bit != 0, pair[-1], pair[0]) for pair in pairs]
        selected: Value = found[0]
        return selected

    def multiply_add_down(self, a: Value, b: Value, c: Value) -> Value:
        return a.function.call("llvm.x86.avx512.vfmadd.ps.512", np.float32, 16, a, b, c, _ROUND_DOWN)

    def floor_to_int(self, x: Value) -> Value:
        unmasked = ("<16 x i32> poison", "i16 -1")
        return x.function.call("llvm.x86.avx512.mask.cvtps2dq.512", np.int32, 16, x, *unmasked, _ROUND_DOWN)


class Avx512Vbmi(Avx512Vnni):
    """Adds byte permutes across the whole vector."""

    def look_up(self, table: Pointer, index: Value) -> Value:
        full = index.shuffle([*range(index.lanes), *[-1] * (64 - index.lanes)])
        quarters = [(table + start).load(np.uint8, 64) for start in range(0, 256, 64)]
        low, high = (
            index.function.call("llvm.x86.avx512.vpermi2var.qi.512", np.uint8, 64, first, full, second)
            for first, second in (quarters[:2], quarters[2:])
        )
        found: Value = untyped(np.where(full.astype(np.int8) < 0, high, low))
        return found.part(0, index.lanes)

    @property
    def looks_up_quickly(self) -> bool:
        return True


_AVX2 = ("avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
X86_TARGETS = [
    Avx512Vbmi("avx512-vbmi", (*_AVX512, "avx512vbmi")),
    Avx512Vnni("avx512-vnni", _AVX512),
    AvxVnni("avx-vnni", (*_AVX2, "avxvnni")),
    Avx2("avx2", _AVX2),
]
