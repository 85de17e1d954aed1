"""x86-64: AVX2, then VNNI's four-way byte products on 256 and 512 bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from goldnn.native.ir import Function, Pointer, Value, concatenate, untyped
from goldnn.native.targets.generic import FAR, Dot, Target
from goldnn.sizes import ceil_div, round_up

_BYTE_QUADS = Dot(np.dtype(np.uint8), np.dtype(np.int8), 4)
_ROUND_DOWN = "i32 9"
"""AVX-512's rounding operand: toward minus infinity, with no exceptions."""
_ROUND_TO_EVEN = "i32 8"
_MAX_GATHERED_BYTES = 8
"""So many bytes take one gather, which is as quick as the shuffles."""


def _in_pairs(vectors: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Neighbours, for instructions with two sources. An odd one out is paired with itself."""
    last = len(vectors) - 1
    return [(vectors[n], vectors[min(n + 1, last)]) for n in range(0, len(vectors), 2)]


def _look_up_by_shuffles(table: Pointer, index: Value) -> Value:
    """For 32 bytes. A shuffle looks into a row of 16 by an index's low four bits, and gives 0 if its top bit is set."""

    def in_row(start: int, indexes: Value) -> Value:
        row = (table + start).load(np.uint8, 16)
        return index.function.call("llvm.x86.avx2.pshuf.b", np.uint8, 32, concatenate([row, row]), indexes)

    flipped = index ^ 128
    found: list[Any] = [in_row(start, index) | in_row(start + 128, flipped) for start in range(0, 128, 16)]
    for bit in (4, 5, 6):  # each halves the candidates
        is_set = (index.view(np.uint16) << (7 - bit)).view(np.int8) < 0
        found = [np.where(is_set, high, low) for low, high in _in_pairs(found)]
    selected: Value = found[0]
    return selected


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
        words = [self._pack("packssdw", a, b, np.int16) for a, b in _in_pairs(vectors)]
        if offset is not None:
            words = [word.intrinsic("sadd.sat", offset) for word in words]
        packed = words[0] if dtype.itemsize == 2 else self._pack_bytes(words, dtype)
        # Packing works within 128 bits, and so interleaves its sources in runs of four elements.
        sources = 4 // dtype.itemsize
        order = np.arange(packed.lanes).reshape(-1, sources, 4).transpose(1, 0, 2).reshape(-1)
        return packed.shuffle(order.tolist()).part(0, len(vectors) * self.lanes)

    def look_up(self, table: Pointer, index: Value) -> Value:
        if index.lanes <= _MAX_GATHERED_BYTES:
            return super().look_up(table, index)
        full = index.padded(round_up(index.lanes, 32))
        parts = [_look_up_by_shuffles(table, full.part(start, 32)) for start in range(0, full.lanes, 32)]
        return concatenate(parts).part(0, index.lanes)

    def _round_or_least(self, x: Value) -> Value:
        """What lies outside int32 becomes its least number."""
        return x.function.call("llvm.x86.avx.cvt.ps2dq.256", np.int32, self.lanes, x)

    def round_saturating(self, x: Value) -> Value:
        floats = untyped(x)
        rounded: Value = untyped(np.where(np.isnan(floats), 0, untyped(self._round_or_least(np.minimum(floats, FAR)))))
        return rounded

    def _to_64_bits(self, vector: Value, odd: int) -> Value:
        """The even or the odd int32 lanes, sign-extended in the form in which LLVM finds vpmuldq."""
        if odd:
            vector = vector.shuffle(lane | 1 for lane in range(self.lanes))
        extended: Value = vector.view(np.int64) << 32 >> 32
        return extended

    def multiply_high(self, x: Value, m: Value, addend: Value, negative_addend: Value | None) -> Value:
        # vpmuldq multiplies the even lanes, so the odd ones take a second turn.
        half = self.lanes // 2
        sums: list[Value] = []
        for odd in (0, 1):
            product = self._to_64_bits(x, odd) * self._to_64_bits(m, odd)
            chosen = addend.part(odd * half, half)
            if negative_addend is not None:
                chosen = untyped(np.where(product < 0, negative_addend.part(odd * half, half), chosen))
            sums.append((product + chosen).view(np.int32))
        even_sums, odd_sums = sums
        high_halves = [(lane | 1) + self.lanes * (lane & 1) for lane in range(self.lanes)]
        return even_sums.shuffle(high_halves, odd_sums)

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
    has_ldexp = True

    def narrow_floats(self, vectors: Sequence[Value], dtype: np.dtype[Any], fit_in_words: bool) -> Value:
        if not fit_in_words:
            return super().narrow_floats(vectors, dtype, fit_in_words)
        # The low word of each float is the number itself, so one permute narrows two vectors.
        function = vectors[0].function
        low_words = function.constant(range(0, 64, 2), np.int16)
        words = []
        for a, b in _in_pairs(vectors):
            operands = (a.view(np.int16), low_words, b.view(np.int16))
            words.append(function.call("llvm.x86.avx512.vpermi2var.hi.512", np.int16, 32, *operands))
        if dtype.itemsize == 2:
            return words[0].part(0, 16 * len(vectors))
        packed = self._pack_bytes(words, dtype).view(np.int64)
        in_order = packed.shuffle([0, 2, 4, 6, 1, 3, 5, 7])  # packing interleaves its sources in runs of 64 bits
        return in_order.view(dtype).part(0, 16 * len(vectors))

    def select(self, table: Pointer, size: int, index: Value) -> Value | None:
        if size > 256 or index.lanes < 16:
            return None
        parts = [self._select_vector(table, size, index.part(start, 16)) for start in range(0, index.lanes, 16)]
        return concatenate(parts)

    def _select_vector(self, table: Pointer, size: int, index: Value) -> Value:
        vectors = [(table + 4 * start).load(np.int32, 16) for start in range(0, size + 16, 16)]
        # A permute looks among 32 entries, by the index's low five bits. Each higher bit halves the candidates.
        found: list[Any] = [
            index.function.call("llvm.x86.avx512.vpermi2var.d.512", np.int32, 16, vectors[n], index, vectors[n + 1])
            for n in range(0, ceil_div(size, 16), 2)
        ]
        for bit in (32, 64, 128):
            found = [np.where(index & bit != 0, high, low) for low, high in _in_pairs(found)]
        selected: Value = found[0]
        return selected

    def multiply_add_down(self, a: Value, b: Value, c: Value) -> Value:
        return a.function.call("llvm.x86.avx512.vfmadd.ps.512", np.float32, 16, a, b, c, _ROUND_DOWN)

    def _to_int(self, x: Value, rounding: str) -> Value:
        unmasked = ("<16 x i32> poison", "i16 -1")
        return x.function.call("llvm.x86.avx512.mask.cvtps2dq.512", np.int32, 16, x, *unmasked, rounding)

    def _round_or_least(self, x: Value) -> Value:
        return self._to_int(x, _ROUND_TO_EVEN)

    def floor_to_int(self, x: Value) -> Value:
        return self._to_int(x, _ROUND_DOWN)


class Avx512Vbmi(Avx512Vnni):
    """Adds byte permutes across the whole vector."""

    def look_up(self, table: Pointer, index: Value) -> Value:
        full = index.padded(64)
        quarters = [(table + start).load(np.uint8, 64) for start in range(0, 256, 64)]
        permute = "llvm.x86.avx512.vpermi2var.qi.512"  # it looks among 128 bytes
        low = index.function.call(permute, np.uint8, 64, quarters[0], full, quarters[1])
        high = index.function.call(permute, np.uint8, 64, quarters[2], full, quarters[3])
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
