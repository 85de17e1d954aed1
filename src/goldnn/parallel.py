"""Spreading work over the local cores, any executor, or a Dask cluster."""

import signal
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

import cloudpickle

from goldnn.cores import usable_cores
from goldnn.errors import InputError, RunError, UnsupportedError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_PER_WORKER = 4
_CONNECT_SECONDS = 10
_worker = threading.local()


def distribute(
    start: Callable[[], Callable[[Item], Result]],
    items: Iterable[Item],
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
) -> Generator[Result, None, None]:
    """Apply `start()` to each item, and yield the results in the items' order.

    Each worker calls `start` once, so that is the place to compile a model. The workers are those of `executor`, or
    of the Dask cluster at `scheduler`, or else `jobs` local processes (one job runs in this process). Items are drawn
    only a few per job ahead of the results, so memory stays flat.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"{jobs} jobs cannot do any work", fix="ask for 1 or more")
    if executor and scheduler:
        raise InputError("both an executor and a scheduler were given", fix="choose one")
    with ExitStack() as stack:
        if scheduler:
            executor, threads = stack.enter_context(_cluster(scheduler))
            jobs = jobs or threads
        jobs = jobs or usable_cores()
        if executor is None and jobs == 1:
            yield from map(start(), items)
            return
        pending: deque[Future[Result]] = deque()
        if executor is None:
            # Ctrl-C then ends the workers at once, with no traceback from each.
            executor = ProcessPoolExecutor(jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL))
            stack.callback(executor.shutdown, cancel_futures=True)
        else:
            stack.callback(_cancel, pending)
        job = (uuid.uuid4().hex, cloudpickle.dumps(start))
        try:
            for item in items:
                pending.append(executor.submit(_work, *job, item))
                if len(pending) > jobs * _TASKS_PER_WORKER:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenExecutor as error:
            raise RunError("a worker process died", fix="if memory ran out, use fewer jobs") from error


def _cancel(futures: Iterable[Future[Result]]) -> None:
    for future in futures:
        future.cancel()


def _work(job_id: str, pickled_start: bytes, item: object) -> Any:
    if getattr(_worker, "job_id", None) != job_id:
        _worker.function = cloudpickle.loads(pickled_start)()
        _worker.job_id = job_id
    return _worker.function(item)


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """An executor on a Dask cluster, which gives a lost worker's tasks to the others, and the cluster's threads."""
    if find_spec("distributed") is None:
        raise UnsupportedError("a scheduler needs Dask", fix="pip install 'goldnn[dask]'")
    distributed: Any = import_module("distributed")

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler there: {error}").at(address) from error
    with client:
        yield client.get_executor(pure=False), sum(client.nthreads().values())
