"""Spreading work over the local cores, any executor, or a Dask cluster."""

import asyncio
import logging
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import chain, islice
from typing import Any, ClassVar, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

import cloudpickle

from goldnn.cores import usable_cores
from goldnn.errors import InputError, RunError, UnsupportedError
from goldnn.workers import worker_processes

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_PER_WORKER = 4
_CONNECT_SECONDS = 10
_CHECK_SECONDS = 0.5
_worker = threading.local()


class _Task(Protocol):
    """What is needed of a future."""

    def result(self) -> Any: ...

    def cancel(self) -> object: ...


class PerProcess(Generic[Result]):
    """What `make` gives, made once in each process however many threads and tasks ask. A fork inherits it."""

    _by_token: ClassVar[WeakValueDictionary[str, "PerProcess[Any]"]] = WeakValueDictionary()
    _unpickling: ClassVar[threading.RLock] = threading.RLock()  # what one makes may hold another

    def __init__(self, make: Callable[[], Result], token: str = "") -> None:
        self.value = make()
        self._make = make
        self._token = token or uuid.uuid4().hex
        self._by_token[self._token] = self

    @cached_property
    def _pickled_make(self) -> bytes:
        return bytes(cloudpickle.dumps(self._make))

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess._unpickled, (self._token, self._pickled_make)

    @classmethod
    def _unpickled(cls, token: str, pickled_make: bytes) -> "PerProcess[Any]":
        with cls._unpickling:
            return cls._by_token.get(token) or PerProcess(cloudpickle.loads(pickled_make), token)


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
            cluster = stack.enter_context(_connected(scheduler))
            yield from _in_order(cluster.submit, start, items, jobs or cluster.threads() or usable_cores())
            return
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
        yield from _in_order(executor.submit, start, items, jobs)


def _in_order(
    submit: Callable[..., _Task], start: Callable[[], Callable[[Item], Result]], items: Iterable[Item], jobs: int
) -> Iterator[Result]:
    """Submit a task for each item, a few per job ahead of the results."""
    job_id = uuid.uuid4().hex
    pickled_start = cloudpickle.dumps(start)
    pending: deque[_Task] = deque()
    try:
        for item in items:
            pending.append(submit(_work, job_id, pickled_start, item))
            if len(pending) > jobs * _TASKS_PER_WORKER:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise RunError("a worker process died", fix="if memory ran out, use fewer jobs") from error
    finally:
        for task in pending:
            task.cancel()


def _work(job_id: str, pickled_start: bytes, item: object) -> Any:
    if getattr(_worker, "job_id", None) != job_id:
        _worker.function = cloudpickle.loads(pickled_start)()
        _worker.job_id = job_id
    return _worker.function(item)


class _Cluster:
    """A Dask cluster, which gives a lost worker's tasks to the others.

    Dask's own executor is not used, since its futures never finish if fetching a result fails.
    """

    def __init__(self, client: Any) -> None:
        self._client = client

    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> _Task:
        future = self._client.submit(function, *arguments, pure=False)
        fetched = asyncio.run_coroutine_threadsafe(self._fetch(future), self._client.loop.asyncio_loop)
        return _ClusterTask(self, fetched)

    async def _fetch(self, future: Any) -> Any:
        return await self._client.gather(future, asynchronous=True)

    def is_connected(self) -> bool:
        """A client whose scheduler took its leave stops listening, but still calls itself running."""
        return self._client.status == "running" and not self._client._handle_report_task.done()


class _ClusterTask:
    """A result that is waited for only while there is a scheduler to give it."""

    def __init__(self, cluster: _Cluster, fetched: Future[Any]) -> None:
        self._cluster = cluster
        self._fetched = fetched

    def result(self) -> Any:
        while not wait([self._fetched], _CHECK_SECONDS).done:
            if not self._cluster.is_connected():
                raise CancelledError
        return self._fetched.result()

    def cancel(self) -> None:
        """The scheduler drops a client's tasks when it closes."""


@contextmanager
def _connected(address: str) -> Iterator[_Cluster]:
    if find_spec("distributed") is None:
        raise UnsupportedError("a scheduler needs Dask", fix="pip install 'goldnn[dask]'")
    distributed: Any = import_module("distributed")

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler there: {error}").at(address) from error

    cluster = _Cluster(client)

    def is_worth_logging(record: logging.LogRecord) -> bool:
        """A client warns of results that it will fetch again, and logs pages of tracebacks for a lost scheduler."""
        is_routine = record.name == "distributed.client" and record.levelno <= logging.WARNING
        return cluster.is_connected() and not is_routine

    logs = [logging.getLogger(name) for name in ("distributed.client", "distributed.batched", "tornado.application")]
    for log in logs:
        log.addFilter(is_worth_logging)
    try:
        yield cluster
    except distributed.KilledWorker as error:
        died = RunError("one worker after another died on the same task", fix="see the cluster's logs")
        raise died.at(address) from error
    except Exception as error:
        if cluster.is_connected() and not isinstance(error, CancelledError):
            raise
        lost = RunError("lost the Dask scheduler", fix="check that it is running, and start again")
        raise lost.at(address) from error
    finally:
        client.close()
        for log in logs:
            log.removeFilter(is_worth_logging)
