"""Spreading work over the local cores, any executor, or a Dask cluster."""

import logging
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from itertools import chain, islice
from typing import Any, TypeVar

import cloudpickle

from goldnn.cores import usable_cores
from goldnn.errors import InputError, RunError, UnsupportedError
from goldnn.workers import worker_processes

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
        if executor is None:
            rest = iter(items)
            if not (first := list(islice(rest, jobs))):
                return
            items = chain(first, rest)
            executor = stack.enter_context(worker_processes(len(first)))
        pending: deque[Future[Result]] = deque()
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

    def is_connected(_: object = None) -> bool:
        return bool(client.status == "running")

    logs = [logging.getLogger(name) for name in ("distributed.client", "distributed.batched")]
    for log in logs:
        log.addFilter(is_connected)  # a client that has lost its scheduler logs pages of tracebacks
    try:
        yield client.get_executor(pure=False), sum(client.nthreads().values())
    except distributed.KilledWorker as error:
        raise RunError("one worker after another died on the same task", fix="see the cluster's logs").at(
            address
        ) from error
    except Exception as error:
        if is_connected() and not isinstance(error, CancelledError):
            raise
        raise RunError("lost the Dask scheduler", fix="check that it is running, and start again").at(
            address
        ) from error
    finally:
        client.close()
        for log in logs:
            log.removeFilter(is_connected)
