"""The generated code that walks a plan's steps and shares them with the worker threads.

The caller does the first share of a step itself and posts each other share, cut into pieces, in a worker's mailbox.
Whoever decrements the mailbox's count from above zero owns a piece, and reads the rest of the mailbox only then. The
caller takes whatever pieces are left, so a late or sleeping worker costs nothing, and returns once all are done.
"""

from enum import IntEnum
from functools import cache

import numpy as np

from goldnn.native.ir import Function, Pointer, Value, untyped
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import Target

MAILBOX_BYTES = 128
PIECES = 4
IDLE_SPINS = 30_000
"""About half a millisecond: enough to bridge the Python between two runs."""
STALL_SPINS = 60_000


class Header(IntEnum):
    """The words of the pool before its mailboxes."""

    OWNED = 0
    CROWDED = 8
    """Set when a worker kept the caller waiting, as it does when it has no core to itself."""


class _Mail(IntEnum):
    UNCLAIMED, DONE, PIECES, KERNEL, SLOTS, ARGUMENTS, FIRST, UNITS = range(8)


def word(base: Pointer, index: int) -> Pointer:
    return base + 8 * index


def _acquire(address: Pointer) -> Value:
    return address.function.emit(f"load atomic i64, {address} acquire, align 8", np.int64)


def _release(address: Pointer, value: Value | int) -> None:
    address.function.do(
        f"store atomic {value if isinstance(value, Value) else f'i64 {value}'}, {address} release, align 8"
    )


def _exchange(operation: str, address: Pointer, operand: int) -> Value:
    return address.function.emit(f"atomicrmw {operation} {address}, i64 {operand} acq_rel", np.int64)


def _drain(f: Function, box: Pointer) -> None:
    """Do pieces until none is left."""
    again = f.mark(f.label())
    with f.when(_acquire(word(box, _Mail.UNCLAIMED)) > 0):
        piece = _exchange("sub", word(box, _Mail.UNCLAIMED), 1)
        with f.when(piece > 0):
            kernel, slots, arguments = (
                word(box, n).load_pointer() for n in (_Mail.KERNEL, _Mail.SLOTS, _Mail.ARGUMENTS)
            )
            pieces, first, units = (word(box, n).load(np.int64) for n in (_Mail.PIECES, _Mail.FIRST, _Mail.UNITS))
            f.perform(kernel, slots, arguments, *(first + units * (pieces - piece + n) // pieces for n in (0, 1)))
            _exchange("add", word(box, _Mail.DONE), 1)
            f.go(again)


def _share_step(f: Function, target: Target, pool: Pointer, call: list[Pointer], units: Value, shares: Value) -> None:
    with f.loop(1, shares) as share:
        box, first = pool + share.index * MAILBOX_BYTES, units * share.index // shares
        count = units * (share.index + 1) // shares - first
        pieces = untyped(np.minimum(count, PIECES))
        for field, value in enumerate([f.constant(0, np.int64), pieces, *call, first, count], _Mail.DONE):
            word(box, field).store(value)
        _release(word(box, _Mail.UNCLAIMED), pieces)
    f.perform(*call, "i64 0", units // shares)
    with f.loop(1, shares) as share:
        _drain(f, pool + share.index * MAILBOX_BYTES)
    with f.loop(1, shares) as share:
        box, finished = pool + share.index * MAILBOX_BYTES, f.label()
        with f.loop(0, 2**62) as spin:
            with f.when(_acquire(word(box, _Mail.DONE)) == word(box, _Mail.PIECES).load(np.int64)):
                f.go(finished)
            with f.when(spin.index == STALL_SPINS):
                _release(word(pool, Header.CROWDED), 1)
            target.pause(f)
        f.mark(finished)


def run_steps(
    f: Function, target: Target, steps: Pointer, count: Value, slots: Pointer, pool: Pointer, shared: Value
) -> None:
    """A step is four words: its kernel, its arguments, its units, and among how many threads to share them."""
    # One run at a time has the workers. Any other runs alone.
    owns = f.stack(1)
    owns.store(f.constant(False, bool))
    with f.when(shared):
        owns.store(_exchange("xchg", word(pool, Header.OWNED), 1) == 0)
    with f.loop(0, count * 32, 32) as step:
        row = steps + step.index
        call = [row.load_pointer(), slots, word(row, 1).load_pointer()]
        units, shares = word(row, 2).load(np.int64), word(row, 3).load(np.int64)
        together = owns.load(bool) & (shares > 1)
        with f.when(together):
            _share_step(f, target, pool, call, units, shares)
        with f.when(~together):
            f.perform(*call, "i64 0", units)
    with f.when(owns.load(bool)):
        _release(word(pool, Header.OWNED), 0)


@cache
def worker_loop(target: Target) -> str:
    """void work(pool, mailbox) serves the mailbox until it has been empty for a while, or the cores are crowded."""
    f = Function(SYMBOL, ["ptr", "ptr"])
    pool, box = f.parameters
    again = f.mark(f.label())
    with f.loop(0, IDLE_SPINS):
        with f.when(_acquire(word(pool, Header.CROWDED)) != 0):
            f.leave()
        with f.when(_acquire(word(box, _Mail.UNCLAIMED)) > 0):
            _drain(f, box)
            f.go(again)
        target.pause(f)
    return f.text()
