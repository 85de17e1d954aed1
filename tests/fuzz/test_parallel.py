import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest

from goldnn import InputError, RunError
from goldnn.parallel import distribute


def start_with_identity():
    identity = uuid.uuid4()
    return lambda item: (item, identity)


@pytest.mark.parametrize("jobs", [1, 2])
def test_results_keep_their_order_and_each_worker_starts_once(jobs):
    items, workers = zip(*distribute(start_with_identity, range(200), jobs=jobs), strict=True)
    assert items == tuple(range(200)) and len(set(workers)) <= jobs


def test_items_are_drawn_only_a_little_ahead():
    endless = count()
    with ThreadPoolExecutor(2) as threads:
        assert list(islice(distribute(lambda: abs, endless, executor=threads, jobs=2), 5)) == [0, 1, 2, 3, 4]
    assert next(endless) < 20


def test_a_workers_error_arrives_whole():
    def refuse(item):
        raise InputError("no good", fix="try another").at("sample 3")

    with pytest.raises(InputError, match=r"^sample 3: no good; try another$"):
        list(distribute(lambda: refuse, [3], jobs=2))


def test_a_dead_local_worker_is_an_error():
    with pytest.raises(RunError, match="a worker process died"):
        list(distribute(lambda: os._exit, [1], jobs=2))


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("goldnn.parallel._CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
            list(distribute(lambda: abs, [1], scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}"))
