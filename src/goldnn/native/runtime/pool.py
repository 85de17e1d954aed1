"""The worker threads. They are Python threads that spend their waking hours in generated code, without the GIL."""

import ctypes
import os
import queue
import sys
import threading
from contextlib import suppress
from functools import cache, partial

from goldnn.native.code import load_for_good
from goldnn.native.memory import aligned_bytes
from goldnn.native.runtime.driver import DESK_BYTES, worker_loop
from goldnn.native.targets import Target

MAX_THREADS = 64

_libc = cache(partial(ctypes.CDLL, None))


def _keep_off_this_core(thread: threading.Thread) -> None:
    """In a virtual machine, Linux tends to wake a thread on its waker's core, and to leave it there for a long time."""
    if sys.platform == "linux" and thread.native_id:
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):
            os.sched_setaffinity(thread.native_id, allowed - {_libc().sched_getcpu()} or allowed)


class Pool:
    """One for the process. It grows to the most threads that any session has used."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(MAX_THREADS * DESK_BYTES)
        self.address: int = self._memory.ctypes.data
        self.forget_workers()

    def forget_workers(self) -> None:
        self._memory[:] = 0
        self._hiring = threading.Lock()
        self._alarms: list[tuple[threading.Thread, queue.SimpleQueue[None]]] = []
        self._asleep: set[int] = set()

    def wake(self, workers: int, target: Target) -> bool:
        """Whether any had to be woken."""
        if len(self._alarms) < workers:
            self._hire(workers, target)
        if not (sleepers := self._asleep and self._asleep.intersection(range(workers))):
            return False
        for worker in sleepers:
            self._asleep.discard(worker)
            thread, alarm = self._alarms[worker]
            _keep_off_this_core(thread)
            alarm.put(None)
        return True

    def _hire(self, workers: int, target: Target) -> None:
        loop = load_for_good(worker_loop(target), target)
        with self._hiring:
            for worker in range(len(self._alarms), workers):
                alarm = queue.SimpleQueue[None]()
                thread = threading.Thread(
                    target=self._serve, args=(worker, alarm, loop), name="goldnn worker", daemon=True
                )
                thread.start()
                self._alarms.append((thread, alarm))
                self._asleep.add(worker)

    def _serve(self, worker: int, alarm: queue.SimpleQueue[None], loop: int) -> None:
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(loop)
        while True:
            alarm.get()
            work(self.address, 1 + worker)
            self._asleep.add(worker)


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget_workers)
