"""Sharing weights among the images of a process, so that a model's plans for several shapes hold them once.

An image *borrows* a large constant if another one's block has the very same bytes. It then addresses that memory from
its own block, so it can be neither stored nor exported.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple
from weakref import ref

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.plan import Buffer

_MIN_BYTES = 2**16
_SAMPLES = 64


class Loan(NamedTuple):
    block: Array
    offset: int

    @property
    def address(self) -> int:
        return int(self.block.ctypes.data) + self.offset


_offers: dict[tuple[int, bytes], tuple[ref[Array], int]] = {}


def stored_bytes(buffer: Buffer) -> Array:
    assert buffer.data is not None
    return buffer.data.reshape(-1).view(np.uint8)


def _fingerprint(buffer: Buffer) -> tuple[int, bytes]:
    return buffer.size, stored_bytes(buffer)[:: buffer.size // _SAMPLES | 1].tobytes()


def _withdraw(fingerprint: tuple[int, bytes], _: object) -> None:
    _offers.pop(fingerprint, None)


def offer(block: Array, offsets: Mapping[Buffer, int]) -> None:
    """Lend these constants for as long as their block lives."""
    for buffer, offset in offsets.items():
        if buffer.size >= _MIN_BYTES:
            fingerprint = _fingerprint(buffer)
            _offers.setdefault(fingerprint, (ref(block, partial(_withdraw, fingerprint)), offset))


def borrow(buffer: Buffer) -> Loan | None:
    if buffer.size < _MIN_BYTES or not (offered := _offers.get(_fingerprint(buffer))):
        return None
    lender, offset = offered
    block = lender()
    if block is None:
        return None
    lent = block[offset : offset + buffer.size]
    wanted = stored_bytes(buffer)
    # In parts, since a comparison's result is as large as its operands.
    parts = (slice(start, start + _MIN_BYTES) for start in range(0, buffer.size, _MIN_BYTES))
    return Loan(block, offset) if all(np.array_equal(lent[part], wanted[part]) for part in parts) else None
