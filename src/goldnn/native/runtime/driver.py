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
from goldnn.native.memory import ARENA_SLOT, CONSTANTS_SLOT, FIRST_CALLER_SLOT
from goldnn.native.targets import Target

MAILBOX_BYTES = 128
PIECES = 4
IDLE_SPINS = 30_000
"""About half a millisecond: enough to bridge the Python between two runs."""
STALL_SPINS = 60_000


class Control(IntEnum):
    """The words that describe one workspace to the entry point. Each step is kernel, arguments, units and shares."""

    STEPS = 0
    STEP_COUNT = 1
    CONSTANTS = 2
    ARENA = 3
    POOL = 4


class Header(IntEnum):
    """The words of the pool before its mailboxes."""

    OWNED = 0
    CROWDED = 8
    """Set when a worker kept the caller waiting, as it does when it has no core to itself."""


class _Mail(IntEnum):
    UNCLAIMED, DONE, PIECES, KERNEL, SLOTS, ARGUMENTS, FIRST, UNITS = range(8)


def _word(base: Pointer, index: int) -> Pointer:
    return base + 8 * index


def _acquire(address: Pointer) -> Value:
    return address.function.emit(f"load atomic i64, {address} acquire, align 8", np.int64)


def _release(address: Pointer, value: Value | int) -> None:
    address.function.do(f"store atomic {value if isinstance(value, Value) else f'i64 {value}'}, {address} release, align 8")


def _exchange(operation: str, address: Pointer, operand: int) -> Value:
    return address.function.emit(f"atomicrmw {operation} {address}, i64 {operand} acq_rel", np.int64)


def _drain(f: Function, box: Pointer) -> None:
    """Do pieces until none is left."""
    again = f.mark(f.label())
    with f.when(_acquire(_word(box, _Mail.UNCLAIMED)) > 0):
        piece = _exchange("sub", _word(box, _Mail.UNCLAIMED), 1)
        with f.when(piece > 0):
            kernel, slots, arguments = (_word(box, n).load_pointer() for n in (_Mail.KERNEL, _Mail.SLOTS, _Mail.ARGUMENTS))
            pieces, first, units = (_word(box, n).load(np.int64) for n in (_Mail.PIECES, _Mail.FIRST, _Mail.UNITS))
            f.perform(kernel, slots, arguments, *(first + units * (pieces - piece + n) // pieces for n in (0, 1)))
            _exchange("add", _word(box, _Mail.DONE), 1)
            f.go(again)


def _share_step(f: Function, target: Target, pool: Pointer, call: list[Pointer], units: Value, shares: Value) -> None:
    with f.loop(1, shares) as share:
        box, first = pool + share.index * MAILBOX_BYTES, units * share.index // shares
        count = units * (share.index + 1) // shares - first
        pieces = untyped(np.minimum(count, PIECES))
        for field, value in enumerate([f.constant(0, np.int64), pieces, *call, first, count], _Mail.DONE):
            _word(box, field).store(value)
        _release(_word(box, _Mail.UNCLAIMED), pieces)
    f.perform(*call, "i64 0", units // shares)
    with f.loop(1, shares) as share:
        _drain(f, pool + share.index * MAILBOX_BYTES)
    with f.loop(1, shares) as share:
        box, finished = pool + share.index * MAILBOX_BYTES, f.label()
        with f.loop(0, 2**62) as spin:
            with f.when(_acquire(_word(box, _Mail.DONE)) == _word(box, _Mail.PIECES).load(np.int64)):
                f.go(finished)
            with f.when(spin.index == STALL_SPINS):
                _release(_word(pool, Header.CROWDED), 1)
            target.pause(f)
        f.mark(finished)


@cache
def entry_point(target: Target) -> str:
    """A CPython function of the METH_FASTCALL kind. `self` is the control array; the arguments are the caller's arrays."""
    f = Function(SYMBOL, ["ptr", "ptr", "int64"], returns="ptr")
    control_array, arrays, count = f.parameters

    def elements(array: Pointer) -> Pointer:
        return (array + object.__basicsize__).load_pointer()  # the first field of NumPy's array structure

    control, slots = elements(control_array), f.stack((count + FIRST_CALLER_SLOT) * 8)
    _word(slots, CONSTANTS_SLOT).store(_word(control, Control.CONSTANTS).load_pointer())
    _word(slots, ARENA_SLOT).store(_word(control, Control.ARENA).load_pointer())
    with f.loop(0, count * 8, 8) as slot:
        (_word(slots, FIRST_CALLER_SLOT) + slot.index).store(elements((arrays + slot.index).load_pointer()))
    thread_state = f.pointer(f.invocation("PyEval_SaveThread", "ptr"))

    # One run at a time has the workers. Any other runs alone.
    pool, owns = _word(control, Control.POOL).load_pointer(), f.stack(1)
    owns.store(f.constant(False, bool))
    with f.when(_word(control, Control.POOL).load(np.int64) != 0):
        owns.store(_exchange("xchg", _word(pool, Header.OWNED), 1) == 0)
    steps = _word(control, Control.STEPS).load_pointer()
    with f.loop(0, _word(control, Control.STEP_COUNT).load(np.int64) * 32, 32) as step:
        row = steps + step.index
        call = [row.load_pointer(), slots, _word(row, 1).load_pointer()]
        units, shares = _word(row, 2).load(np.int64), _word(row, 3).load(np.int64)
        shared = owns.load(bool) & (shares > 1)
        with f.when(shared):
            _share_step(f, target, pool, call, units, shares)
        with f.when(~shared):
            f.perform(*call, "i64 0", units)
    with f.when(owns.load(bool)):
        _release(_word(pool, Header.OWNED), 0)

    f.perform("PyEval_RestoreThread", thread_state)
    f.leave(f.pointer(f.invocation("PyBool_FromLong", "ptr", "i64 1")))
    return f.text()


@cache
def worker_loop(target: Target) -> str:
    """void work(pool, mailbox) serves the mailbox until it has been empty for a while, or the cores are crowded."""
    f = Function(SYMBOL, ["ptr", "ptr"])
    pool, box = f.parameters
    again = f.mark(f.label())
    with f.loop(0, IDLE_SPINS):
        with f.when(_acquire(_word(pool, Header.CROWDED)) != 0):
            f.leave()
        with f.when(_acquire(_word(box, _Mail.UNCLAIMED)) > 0):
            _drain(f, box)
            f.go(again)
        target.pause(f)
    return f.text()
