"""Local worker processes. Unlike the standard pool's, they end with their parent and never run its script again."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

FORKS = sys.platform == "linux"
"""Whether a worker starts as a copy of its parent. That is by far the quickest, but is safe only on Linux."""


class _WorkerTraceback(Exception):
    """Stands as the cause of a worker's error, whose own traceback pickling drops."""


class _Relay(ThreadPoolExecutor):
    """Its threads hand each call to an idle worker, and wait for the answer."""

    def __init__(self, workers: list[Connection]) -> None:
        super().__init__(len(workers))
        self._idle = SimpleQueue[Connection]()
        for worker in workers:
            self._idle.put(worker)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._ask, (function, arguments, keywords))

    def _ask(self, call: object) -> Any:
        worker = self._idle.get()
        try:
            worker.send(call)
            answer, trace = worker.recv()
        except (EOFError, OSError) as error:
            raise BrokenExecutor from error
        finally:
            self._idle.put(worker)
        if trace:
            raise answer from _WorkerTraceback(trace)
        return answer


@contextmanager
def worker_processes(count: int) -> Iterator[Executor]:
    with ExitStack() as stack:
        lifeline, held_end = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
        workers = [stack.enter_context(_worker(lifeline, held_end)) for _ in range(count)]
        with _Relay(workers) as relay:
            yield relay


@contextmanager
def _worker(lifeline: Connection, held_end: Connection) -> Iterator[Connection]:
    # loky's processes start a new Python, as those of "spawn" do, but leave `__main__` alone.
    context = multiprocessing.get_context("fork") if FORKS else import_module("loky.backend").get_context()
    ours, theirs = multiprocessing.Pipe()
    process = context.Process(target=_serve, args=(theirs, lifeline, held_end), daemon=True)
    with ours:
        with theirs:
            process.start()
        try:
            yield ours
        finally:
            with suppress(OSError):  # it may have died
                ours.send(None)
            process.join()


def _serve(parent: Connection, lifeline: Connection, held_end: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, with no traceback
    held_end.close()
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        for function, arguments, keywords in iter(parent.recv, None):
            try:
                parent.send((function(*arguments, **keywords), None))
            except BaseException as error:
                parent.send((error, traceback.format_exc()))


def _exit_with_parent(lifeline: Connection) -> None:
    """Nothing is sent over the lifeline. It closes when the parent, which alone holds its other end, is gone."""
    try:
        lifeline.recv()
    finally:
        os._exit(1)
