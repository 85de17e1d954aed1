"""The loops of every kernel that copies or computes element by element: they walk a table of loop nests.

A unit is a row of the table `nests`. Offsets and strides are in bytes, with one for each buffer:

    the body's own numbers | offsets | length, strides of the outermost loop | ... | length, strides of the innermost

The buffers are `dst`, the sources `src0`, `src1`..., and the arrays of indexes `index0`, `index1`... An index is one
more term of another buffer's offset: it is checked against the argument `limit0`, and multiplied by `pitch0`.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, untyped
from goldnn.native.kernels import KernelBuilder
from goldnn.ops.movement.indexing import OUTSIDE_AXIS


class Outside(Enum):
    """What becomes of an index that is out of range."""

    FAILS = auto()
    CLAMPED = auto()
    IMPOSSIBLE = auto()


class IndexTerm(NamedTuple):
    dtype: np.dtype[Any]
    outside: Outside
    buffer: int
    """The one whose offset it adds to: 0 for `dst`, 1 for `src0`."""
    level: int
    """The number of loops around the place where it is read."""


class Nest(NamedTuple):
    depth: int
    terms: tuple[IndexTerm, ...] = ()


def checked_index(k: KernelBuilder, stored: Value, limit: Value, outside: Outside = Outside.FAILS) -> Value:
    """An integer of any type as an int64 that is in range(limit)."""
    index = stored.astype(np.int64)
    if outside is Outside.FAILS:
        k.require(index.astype(np.uint64) < limit.astype(np.uint64), OUTSIDE_AXIS, index, limit)
    elif outside is Outside.CLAMPED:
        not_negative = untyped(np.maximum(index, 0)) if stored.dtype.kind == "i" else index
        index = untyped(np.minimum(not_negative.astype(np.uint64), (limit - 1).astype(np.uint64))).astype(np.int64)
    return index


def walk(
    k: KernelBuilder,
    nest: Nest,
    sources: int,
    own_numbers: int,
    body: Callable[[Sequence[Pointer], Sequence[Value]], None],
) -> None:
    """Emit the loops. At each point `body` gets the addresses in `dst` and the sources, and its own numbers."""
    terms = range(len(nest.terms))
    names = ["dst", *(f"src{n}" for n in range(sources)), *(f"index{n}" for n in terms)]
    buffers = [k.address(name) for name in names]
    limits = [k.number(f"limit{n}") for n in terms]
    pitches = [k.number(f"pitch{n}") for n in terms]
    table = k.address("nests")
    level_numbers = 1 + len(buffers)

    def descend(level: int, addresses: Sequence[Pointer], own: Sequence[Value], inner_loops: Sequence[Value]) -> None:
        addresses = list(addresses)
        for n, term in enumerate(nest.terms):
            if term.level == level:
                index = checked_index(k, addresses[1 + sources + n].load(term.dtype), limits[n], term.outside)
                addresses[term.buffer] += index * pitches[n]
        if level == nest.depth:
            body(addresses[: 1 + sources], own)
            return
        length, *strides = inner_loops[:level_numbers]
        with k.loop(0, length, carried=addresses) as loop:
            descend(level + 1, loop.carried, own, inner_loops[level_numbers:])
            loop.carried = [address + stride for address, stride in zip(loop.carried, strides, strict=True)]

    with k.loop(k.first, k.stop) as unit:
        loops_start = own_numbers + len(buffers)
        row = table.row(unit.index, loops_start + nest.depth * level_numbers)
        starts = [buffer + offset for buffer, offset in zip(buffers, row[own_numbers:loops_start], strict=True)]
        descend(0, starts, row[:own_numbers], row[loops_start:])
