"""The driver: generated code that runs a partition's steps, on one thread or with workers from the pool.

Between distant cores a message takes longer than a small layer, so nobody hands out work. Every thread walks the same
table of steps, does its own part of each, and waits for the others only where the table has a barrier.

Threads talk through their *worker slots*, a few words each in the pool's memory. Slot 0 is the caller's.

    caller                                        worker
    sets its own WANTED                           STATE = READY, and spins until STEP is set
    runs steps alone until the workers are READY
    locks the pool (its own STATE = BUSY)
    claims each worker (STATE: READY -> BUSY)
    writes the job into each slot, STEP last ---> sees STEP
    does its part of each step                    does its part of each step
          at a barrier: ARRIVED = ticket, then spins until every member's ARRIVED has reached that ticket
                                                  STEP = 0, STATE = READY
    waits at a final barrier <------------------- arrives at the final barrier
    clears the tickets, unlocks the pool          if no job comes: STATE: READY -> ASLEEP, and returns to Python,
    clears WANTED                                 where it sleeps unless it is WANTED

So the caller never waits for a worker to wake up. A thread's tickets count its barriers in this run. The final one is
beyond them all, so a thread that leaves early, because a check has failed (`status.py`), holds up nobody.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from goldnn.native.ir import Function, Pointer, Value
from goldnn.native.kernels import SYMBOL, WORD_BYTES, branch_is_taken
from goldnn.native.runtime.control import StepField
from goldnn.native.runtime.pool import WANTED_WORD, WORKER_SLOT_BYTES
from goldnn.native.status import STATUS_SLOT, has_failed
from goldnn.native.targets import Target, triple_of

IDLE_SPINS = 30_000
"""About half a millisecond: enough to bridge the Python between two runs."""
SPINS_BEFORE_YIELDING = 2_000
_FOREVER = 2**62
_FINAL_TICKET = _FOREVER


class _WorkerField(IntEnum):
    """The words of a worker slot."""

    STATE = 0
    STEP = 1
    """The address of the row to start at, or 0 while there is no job."""
    END = 2
    SLOTS = 3
    PARTS = 4
    TEAM_SIZE = 5
    WANTED = WANTED_WORD
    ARRIVED = 16
    """The ticket of the last barrier that the thread has come to, in a cache line of its own."""


class _WorkerState(IntEnum):
    ASLEEP = 0
    READY = 1
    BUSY = 2


# The STATE of the caller's slot is the pool's lock.
_UNLOCKED = _WorkerState.ASLEEP
_LOCKED = _WorkerState.BUSY


Poll = Callable[[Pointer, Value], None]
"""Emits what the caller does at a branch that it takes, given the address of its arguments and its TRIP_CYCLES."""


class Job(NamedTuple):
    """Steps to run."""

    first: Value
    end: Value
    """The addresses of the first row, and of the end of the table."""
    slots: Pointer
    """The base pointers of the constants, the arena, the status, the inputs and the outputs."""
    parts: Value
    """How many parts each step has. Fewer threads than that take several each."""


def word(base: Pointer, index: int | Value) -> Pointer:
    """The address of an element in an array of 64-bit words."""
    return base + index * WORD_BYTES


def _worker_slot(pool: Pointer, rank: Value) -> Pointer:
    offset: Value = rank * WORKER_SLOT_BYTES
    return pool + offset


def _row_bytes(parts: Value) -> Value:
    size: Value = (parts + 1 + StepField.BOUNDS.value) * WORD_BYTES
    return size


def _as_pointer(address: Value) -> Pointer:
    return address.function.pointer(f"inttoptr {address} to ptr")


def _load_acquire(address: Pointer) -> Value:
    return address.function.emit(f"load atomic i64, {address} acquire, align 8", np.int64)


def store_release(address: Pointer, value: Value | int) -> None:
    operand = value if isinstance(value, Value) else f"i64 {value}"
    address.function.do(f"store atomic {operand}, {address} release, align 8")


def _compare_and_swap(worker: Pointer, old: _WorkerState, new: _WorkerState) -> Value:
    """Whether the state was `old`, and is now `new`."""
    f = worker.function
    state = word(worker, _WorkerField.STATE)
    old_and_success = f.pointer(f"cmpxchg {state}, i64 {old}, i64 {new} acq_rel acquire")
    return f.emit(f"extractvalue {{i64, i1}} {old_and_success.name}, 1", bool)


class _Walker:
    """Emits one thread's walk through the table of steps."""

    def __init__(self, f: Function, poll: Poll | None = None) -> None:
        self._f = f
        self._poll = poll
        self._next_row = f.stack(WORD_BYTES)

    @contextmanager
    def rows(self, job: Job) -> Iterator[tuple[Value, str]]:
        """Until the table's end or a failed check. It gives a row's address, and the label that goes on to the next."""
        f = self._f
        status = word(job.slots, STATUS_SLOT).load_pointer()
        self._next_row.store(job.first)
        done = f.label()
        following = f.mark(f.label())
        address = self._next_row.load(np.int64)
        with f.when((address >= job.end) | has_failed(status)):
            f.go(done)
        self._next_row.store(address + _row_bytes(job.parts))
        yield address, following
        f.go(following)
        f.mark(done)

    def run(self, job: Job, address: Value, following: str, first_part: int | Value, stop_part: int | Value) -> None:
        """Do a step's units of these parts, if they have any. A branch that is taken leaves for `following`."""
        f = self._f
        row = _as_pointer(address)
        bounds = word(row, StepField.BOUNDS)
        first_unit = word(bounds, first_part).load(np.int64)
        stop_unit = word(bounds, stop_part).load(np.int64)
        with f.when(first_unit < stop_unit):
            arguments = word(row, StepField.ARGUMENTS).load_pointer()
            jump = word(row, StepField.JUMP).load(np.int64)
            with f.when(jump == 0):
                f.perform(word(row, StepField.KERNEL).load_pointer(), job.slots, arguments, first_unit, stop_unit)
            with f.when(jump != 0), f.when(branch_is_taken(job.slots, arguments)):
                self._next_row.store(address + jump * _row_bytes(job.parts))
                if self._poll:
                    self._poll(arguments, word(row, StepField.TRIP_CYCLES).load(np.int64))
                f.go(following)


def _barrier(target: Target, pool: Pointer, worker: Pointer, team_size: Value, ticket: Value | int) -> None:
    """Announce this thread's arrival, and spin until the whole team has arrived."""
    f = pool.function
    yield_core = "SwitchToThread" if "windows" in triple_of(target) else "sched_yield"
    store_release(word(worker, _WorkerField.ARRIVED), ticket)
    with f.loop(0, team_size) as member:
        arrived = f.label()
        with f.loop(0, _FOREVER) as spin:
            other = _worker_slot(pool, member.index)
            with f.when(_load_acquire(word(other, _WorkerField.ARRIVED)) >= ticket):
                f.go(arrived)
            with f.when(spin.index > SPINS_BEFORE_YIELDING):  # it may be waiting for this very core
                f.call(yield_core, np.int32, 0)
            target.pause(f)
        f.mark(arrived)


def _own_parts(rank: Value, team_size: Value, parts: Value) -> list[Value]:
    """A thread's first part, and the next thread's: parts * rank / team_size, rounded up."""
    return [-(-parts * (rank + n) // team_size) for n in (0, 1)]


def _run_in_team(target: Target, pool: Pointer, rank: Value, walker: _Walker) -> None:
    """Do one thread's parts of the job in its slot. The final barrier is still to come."""
    f = pool.function
    worker = _worker_slot(pool, rank)
    job = Job(
        first=word(worker, _WorkerField.STEP).load(np.int64),
        end=word(worker, _WorkerField.END).load(np.int64),
        slots=word(worker, _WorkerField.SLOTS).load_pointer(),
        parts=word(worker, _WorkerField.PARTS).load(np.int64),
    )
    team_size = word(worker, _WorkerField.TEAM_SIZE).load(np.int64)
    first_part, stop_part = _own_parts(rank, team_size, job.parts)

    with walker.rows(job) as (address, following):
        walker.run(job, address, following, first_part, stop_part)
        with f.when(word(_as_pointer(address), StepField.BARRIER).load(np.int64) != 0):
            ticket = word(worker, _WorkerField.ARRIVED).load(np.int64) + 1
            _barrier(target, pool, worker, team_size, ticket)


def _claim_workers(pool: Pointer, threads: Value) -> Value:
    """Claim workers in order, up to the first that is not ready. Gives the team's size, with the caller."""
    f = pool.function
    done = f.label()
    team_size = word(pool, _WorkerField.TEAM_SIZE)
    team_size.store(f.constant(1, np.int64))
    with f.loop(1, threads) as rank:
        worker = _worker_slot(pool, rank.index)
        with f.when(~_compare_and_swap(worker, _WorkerState.READY, _WorkerState.BUSY)):
            f.go(done)
        team_size.store(rank.index + 1)
    f.mark(done)
    return team_size.load(np.int64)


def _post_job(worker: Pointer, job: Job, team_size: Value) -> None:
    word(worker, _WorkerField.END).store(job.end)
    word(worker, _WorkerField.SLOTS).store(job.slots)
    word(worker, _WorkerField.PARTS).store(job.parts)
    word(worker, _WorkerField.TEAM_SIZE).store(team_size)
    store_release(word(worker, _WorkerField.STEP), job.first)  # last, since it sets the worker off


def _lead_team(target: Target, pool: Pointer, job: Job, threads: Value, walker: _Walker) -> None:
    """Run a job with the workers that are ready. The pool must be locked."""
    f = pool.function
    team_size = _claim_workers(pool, threads)
    with f.loop(0, team_size) as rank:
        _post_job(_worker_slot(pool, rank.index), job, team_size)
    _run_in_team(target, pool, f.constant(0, np.int64), walker)
    _barrier(target, pool, pool, team_size, _FINAL_TICKET)
    with f.loop(0, team_size) as rank:
        store_release(word(_worker_slot(pool, rank.index), _WorkerField.ARRIVED), 0)


def run_steps(target: Target, job: Job, pool: Pointer, threads: Value, poll: Poll) -> None:
    """Emit the caller's side. One run at a time has the workers; others go alone."""
    f = pool.function
    done = f.label()
    walker = _Walker(f, poll)
    with f.when(threads > 1):
        store_release(word(pool, _WorkerField.WANTED), threads)
    with walker.rows(job) as (address, following):
        with f.when(threads > 1):
            last_worker = _worker_slot(pool, threads - 1)
            is_ready = _load_acquire(word(last_worker, _WorkerField.STATE)) == _WorkerState.READY.value
            with f.when(is_ready), f.when(_compare_and_swap(pool, _UNLOCKED, _LOCKED)):
                _lead_team(target, pool, job._replace(first=address), threads, walker)
                store_release(word(pool, _WorkerField.STATE), _UNLOCKED)
                f.go(done)
        walker.run(job, address, following, 0, job.parts)
    f.mark(done)
    with f.when(threads > 1):
        store_release(word(pool, _WorkerField.WANTED), 0)


@cache
def worker_loop(target: Target) -> str:
    """The worker's side: void work(pool, rank) takes part in runs until there has been none for a while."""
    f = Function(SYMBOL, ["ptr", "int64"])
    pool, rank = f.parameters
    walker = _Walker(f)
    worker = _worker_slot(pool, rank)
    store_release(word(worker, _WorkerField.STATE), _WorkerState.READY)
    wait_for_job = f.mark(f.label())
    with f.loop(0, IDLE_SPINS):
        with f.when(_load_acquire(word(worker, _WorkerField.STEP)) != 0):
            _run_in_team(target, pool, rank, walker)
            store_release(word(worker, _WorkerField.STEP), 0)
            store_release(word(worker, _WorkerField.STATE), _WorkerState.READY)
            store_release(word(worker, _WorkerField.ARRIVED), _FINAL_TICKET)  # now the run's memory may be gone
            f.go(wait_for_job)
        target.pause(f)
    # A caller may have claimed it at the last moment.
    with f.when(~_compare_and_swap(worker, _WorkerState.READY, _WorkerState.ASLEEP)):
        f.go(wait_for_job)
    return f.text()
