"""The thread pool. Workers are Python threads that, while awake, stay in generated code without the GIL.

This module only spawns and wakes them. `driver.py` has the protocol by which an awake worker takes part in a run.
"""

import ctypes
import os
import queue
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from goldnn.buffers import aligned_bytes
from goldnn.native.host import MAX_THREADS

WORKER_SLOT_BYTES = 256
WANTED_WORD = 6
"""Of the caller's slot: how many threads the present run wants, or 0 between runs."""

_libc = cache(partial(ctypes.CDLL, None))


def _keep_off_this_core(thread: threading.Thread) -> None:
    """In a virtual machine, Linux tends to wake a thread on its waker's core, and to leave it there for a long time."""
    if sys.platform == "linux" and thread.native_id:
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):
            other_cores = allowed - {_libc().sched_getcpu()}
            os.sched_setaffinity(thread.native_id, other_cores or allowed)


class _WorkerThread(NamedTuple):
    thread: threading.Thread
    wakeups: queue.SimpleQueue[None]


class Pool:
    """One for the process. It grows to the most threads that any session has used."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(MAX_THREADS * WORKER_SLOT_BYTES)
        self.address: int = self._memory.ctypes.data
        self.forget_workers()

    def forget_workers(self) -> None:
        """Start afresh. A forked child has none of its parent's threads."""
        self._memory[:] = 0
        self._spawning = threading.Lock()
        self._workers: list[_WorkerThread] = []
        self._asleep: set[int] = set()

    def wake(self, count: int, loop_address: int) -> bool:
        """See that the first `count` workers are awake, or soon will be. Gives whether any had to be woken."""
        if len(self._workers) < count:
            self._spawn(count, loop_address)
        if not self._asleep:
            return False
        sleepers = self._asleep.intersection(range(count))
        for number in sleepers:
            self._asleep.discard(number)
            worker = self._workers[number]
            _keep_off_this_core(worker.thread)
            worker.wakeups.put(None)
        return bool(sleepers)

    def _spawn(self, count: int, loop_address: int) -> None:
        with self._spawning:
            for number in range(len(self._workers), count):
                wakeups = queue.SimpleQueue[None]()
                arguments = (number, wakeups, loop_address)
                thread = threading.Thread(target=self._serve, args=arguments, name="goldnn worker", daemon=True)
                thread.start()
                self._workers.append(_WorkerThread(thread, wakeups))
                self._asleep.add(number)

    def _serve(self, number: int, wakeups: queue.SimpleQueue[None], loop_address: int) -> None:
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(loop_address)
        rank = number + 1  # the caller has rank 0
        words = self._memory.view("i8")
        while True:
            wakeups.get()
            work(self.address, rank)
            # The caller may be in a long step by itself, or have begun while this thread waited for the GIL.
            while rank < words[WANTED_WORD]:
                work(self.address, rank)
            self._asleep.add(number)


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget_workers)
