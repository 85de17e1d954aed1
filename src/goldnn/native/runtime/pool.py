"""The worker threads. They are Python threads that spend their waking hours in generated code, without the GIL."""

import ctypes
import os
import queue
import threading

from goldnn.native.code import load_for_good
from goldnn.native.memory import aligned_bytes
from goldnn.native.runtime.driver import DESK_BYTES, worker_loop
from goldnn.native.targets import Target

MAX_THREADS = 64


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """One for the process. It grows to the most threads that any session has used."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(MAX_THREADS * DESK_BYTES)
        self.address: int = self._memory.ctypes.data
        self.forget_workers()

    def forget_workers(self) -> None:
        self._memory[:] = 0
        self._hiring = threading.Lock()
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._asleep: set[int] = set()

    def wake(self, workers: int, target: Target) -> None:
        if len(self._alarms) < workers:
            self._hire(workers, target)
        if self._asleep:
            for worker in self._asleep.intersection(range(workers)):
                self._asleep.discard(worker)
                self._alarms[worker].put(None)

    def _hire(self, workers: int, target: Target) -> None:
        loop = load_for_good(worker_loop(target), target)
        with self._hiring:
            for worker in range(len(self._alarms), workers):
                self._alarms.append(queue.SimpleQueue())
                threading.Thread(target=self._serve, args=(worker, loop), name="goldnn worker", daemon=True).start()

    def _serve(self, worker: int, loop: int) -> None:
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(loop)
        while True:
            work(self.address, 1 + worker)
            self._asleep.add(worker)
            self._alarms[worker].get()


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget_workers)
