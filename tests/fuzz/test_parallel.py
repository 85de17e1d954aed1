import asyncio
import os
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
from processes import has_ended, running, soon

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


@pytest.mark.parametrize("forks", {False, sys.platform == "linux"})
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_workers_end_with_a_script_that_has_no_main_guard(tmp_path, stop, forks):
    program = f"""
import os, pathlib, time
import goldnn.parallel
goldnn.workers.FORKS = {forks}
def work(item):
    pathlib.Path(f"{{os.getpid()}}.pid").touch()
    time.sleep(600)
list(goldnn.parallel.distribute(lambda: work, range(9), jobs=2))
"""
    (tmp_path / "script.py").write_text(program)
    with running([sys.executable, "script.py"], cwd=tmp_path) as parent:
        soon(lambda: len([*tmp_path.glob("*.pid")]) == 2)
        getattr(parent, stop)()
        parent.wait()
    assert [has_ended(path.stem) for path in tmp_path.glob("*.pid")] == [True, True]


def local_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    return distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options)


def test_a_lost_scheduler_is_one_line_and_status_2(tmp_path):
    with local_cluster() as cluster:
        address = cluster.scheduler_address
        arguments = ["fuzz", "--count", "100000", "--scheduler", address, "-o", tmp_path]
        with running([sys.executable, "-m", "goldnn", *arguments], stderr=subprocess.PIPE, text=True) as command:
            assert soon(lambda: cluster.scheduler.n_tasks > 10)
            cluster.close()
            _, errors = command.communicate(timeout=60)
    assert errors == f"goldnn: {address}: lost the Dask scheduler; check that it is running, and start again\n"
    assert command.returncode == 2


@pytest.mark.parametrize("answers", [True, False])
def test_a_scheduler_that_takes_its_leave_while_a_result_is_fetched_ends_the_run(answers):
    program = "import sys, goldnn.parallel as p; list(p.distribute(lambda: abs, range(99), scheduler=sys.argv[1]))"
    with local_cluster() as cluster:
        scheduler = cluster.scheduler

        async def gather(keys):
            results = await scheduler.gather(keys)
            for stream in [*scheduler.client_comms.values()]:
                if not stream.closed():
                    stream.send({"op": "stream-closed"})
                    await stream.close()
            await asyncio.sleep(0.2)
            if not answers:
                raise RuntimeError("the scheduler is closing")
            return results

        scheduler.handlers["gather"] = gather
        with running([sys.executable, "-c", program, scheduler.address], stderr=subprocess.PIPE, text=True) as script:
            _, errors = script.communicate(timeout=60)
    assert "lost the Dask scheduler" in errors.splitlines()[-1]


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("goldnn.parallel._CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
            list(distribute(lambda: abs, [1], scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}"))
