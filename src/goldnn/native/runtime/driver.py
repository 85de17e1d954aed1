"""The generated code that walks a stretch's steps, alone or together with worker threads.

Between distant cores a message takes longer than a small layer, so nobody hands out work. Every thread walks all the
steps, does its own part of each, and then meets the others, which costs one message. The caller starts alone and takes
on the workers once they are awake, so it never waits for one to wake up.
"""

from enum import IntEnum
from functools import cache

import numpy as np

from goldnn.native.ir import Function, Pointer, Value
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import Target, triple_of

DESK_BYTES = 256
IDLE_SPINS = 30_000
"""About half a millisecond: enough to bridge the Python between two runs."""
SPINS_BEFORE_YIELDING = 2_000


class Row(IntEnum):
    """The words of a step. From BOUNDS on come the first unit of each part, and then the number of units."""

    KERNEL, ARGUMENTS, MEETS, BOUNDS = range(4)


class _Desk(IntEnum):
    """The words that each thread has in the pool. The caller's desk is the first, and its STATE locks the pool."""

    STATE, STEP, END, SLOTS, PARTS, TEAM, TICKET = range(7)
    ARRIVED = 16
    """The ticket of the last meeting that it has come to, in a cache line of its own."""


class _State(IntEnum):
    AWAY, READY, BUSY = range(3)


def word(base: Pointer, index: int | Value) -> Pointer:
    return base + index * 8


def _acquire(address: Pointer) -> Value:
    return address.function.emit(f"load atomic i64, {address} acquire, align 8", np.int64)


def _release(address: Pointer, value: Value | int) -> None:
    operand = value if isinstance(value, Value) else f"i64 {value}"
    address.function.do(f"store atomic {operand}, {address} release, align 8")


def _change(desk: Pointer, old: _State, new: _State) -> Value:
    """Whether the state was `old`, and is now `new`."""
    pair = desk.function.pointer(f"cmpxchg {word(desk, _Desk.STATE)}, i64 {old}, i64 {new} acq_rel acquire")
    return desk.function.emit(f"extractvalue {{i64, i1}} {pair.name}, 1", bool)


def _do_parts(row: Pointer, slots: Pointer, first: int | Value, stop: int | Value) -> None:
    f, bounds = row.function, word(row, Row.BOUNDS)
    units = word(bounds, first).load(np.int64), word(bounds, stop).load(np.int64)
    with f.when(units[0] < units[1]):
        f.perform(word(row, Row.KERNEL).load_pointer(), slots, word(row, Row.ARGUMENTS).load_pointer(), *units)


def _wait_for_all(target: Target, pool: Pointer, team: Value, ticket: Value) -> None:
    f = pool.function
    with f.loop(0, team) as member:
        arrived = f.label()
        with f.loop(0, 2**62) as spin:
            with f.when(_acquire(word(pool + member.index * DESK_BYTES, _Desk.ARRIVED)) >= ticket):
                f.go(arrived)
            with f.when(spin.index > SPINS_BEFORE_YIELDING):  # it may be waiting for this very core
                f.call("SwitchToThread" if "windows" in triple_of(target) else "sched_yield", np.int32, 0)
            target.pause(f)
        f.mark(arrived)


def _walk_together(target: Target, pool: Pointer, rank: Value) -> Value:
    """Do one thread's parts of the steps on its desk. Gives the ticket of the last meeting, which is still to come."""
    f, desk = pool.function, pool + rank * DESK_BYTES
    first, end, parts, team, ticket = (
        word(desk, field).load(np.int64) for field in (_Desk.STEP, _Desk.END, _Desk.PARTS, _Desk.TEAM, _Desk.TICKET)
    )
    slots, own = word(desk, _Desk.SLOTS).load_pointer(), [-(-parts * (rank + n) // team) for n in (0, 1)]
    with f.loop(first, end, (parts + 1 + Row.BOUNDS.value) * 8, [ticket + 1]) as step:
        row, (ticket,) = f.pointer(f"inttoptr {step.index} to ptr"), step.carried
        _do_parts(row, slots, *own)
        meets = word(row, Row.MEETS).load(np.int64)
        with f.when(meets != 0):
            _release(word(desk, _Desk.ARRIVED), ticket)
            _wait_for_all(target, pool, team, ticket)
        step.carried = [ticket + meets]
    last: Value = step.carried[0]
    return last


def _lead(target: Target, pool: Pointer, step: Value, job: list[Value | Pointer], wanted: Value) -> None:
    """Take on the workers that are ready, and do the steps from `step` on with them. The pool must be locked."""
    f, hired = pool.function, pool.function.label()
    team, ticket = word(pool, _Desk.TEAM), word(pool, _Desk.ARRIVED).load(np.int64)
    team.store(f.constant(1, np.int64))
    with f.loop(1, wanted) as rank:
        with f.when(~_change(pool + rank.index * DESK_BYTES, _State.READY, _State.BUSY)):
            f.go(hired)
        team.store(rank.index + 1)
    f.mark(hired)
    size = team.load(np.int64)
    with f.loop(0, size) as rank:
        desk = pool + rank.index * DESK_BYTES
        for field, value in enumerate([*job, size, ticket], _Desk.END):
            word(desk, field).store(value)
        _release(word(desk, _Desk.STEP), step)
    last = _walk_together(target, pool, f.constant(0, np.int64))
    _release(word(pool, _Desk.ARRIVED), last)
    _wait_for_all(target, pool, size, last)


def run_steps(
    target: Target, steps: tuple[Value, Value], slots: Pointer, parts: Value, pool: Pointer, threads: Value
) -> None:
    """`steps` are the addresses of the table's start and end. One run at a time has the workers; others go alone."""
    f, done = slots.function, slots.function.label()
    with f.loop(*steps, (parts + 1 + Row.BOUNDS.value) * 8) as step:
        with f.when(threads > 1):
            is_ready = _acquire(word(pool + (threads - 1) * DESK_BYTES, _Desk.STATE)) == _State.READY.value
            with f.when(is_ready), f.when(_change(pool, _State.AWAY, _State.BUSY)):
                _lead(target, pool, step.index, [steps[1], slots, parts], threads)
                _release(word(pool, _Desk.STATE), _State.AWAY)
                f.go(done)
        _do_parts(f.pointer(f"inttoptr {step.index} to ptr"), slots, 0, parts)
    f.mark(done)


@cache
def worker_loop(target: Target) -> str:
    """void work(pool, rank) takes part in runs until there has been none for a while."""
    f = Function(SYMBOL, ["ptr", "int64"])
    pool, rank = f.parameters
    desk = pool + rank * DESK_BYTES
    _release(word(desk, _Desk.STATE), _State.READY)
    again = f.mark(f.label())
    with f.loop(0, IDLE_SPINS):
        with f.when(_acquire(word(desk, _Desk.STEP)) != 0):
            last = _walk_together(target, pool, rank)
            _release(word(desk, _Desk.STEP), 0)
            _release(word(desk, _Desk.STATE), _State.READY)
            _release(word(desk, _Desk.ARRIVED), last)  # from here on, the run's memory may be gone
            f.go(again)
        target.pause(f)
    with f.when(~_change(desk, _State.READY, _State.AWAY)):
        f.go(again)
    return f.text()
