"""Threads, processes and memory around native runs."""

import gc
import multiprocessing
import pickle
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_layers import KINDS, Layers, assert_equals_definition, compiled, layer

import goldnn
from goldnn.graph import Builder, Tensor
from goldnn.native import linker
from goldnn.native.runtime.control import StepField
from goldnn.native.runtime.driver import _WorkerField
from goldnn.native.runtime.pool import POOL
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import host_target


@pytest.fixture(scope="module")
def network():
    """Large enough that every layer is shared among threads."""
    layers = Layers(1, "int8")
    x = layers.input(1, 48, 48, 24)
    y = layers.weighted("conv", x, (96, 3, 3, 24), 0, 216, padding="same")
    y = layers.weighted("depthwise_conv", y, (1, 3, 3, 96), 3, 9, padding="same")
    y = layers.apply("add", layers.weighted("conv", y, (24, 1, 1, 96), 0, 96), x)
    graph = layers.graph([y])
    samples = [layers.values(x.dims, x.dtype) for _ in range(8)]
    return graph, samples, [goldnn.Session(graph, engine="reference").run(sample)[0] for sample in samples]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("threads", [2, 5])
def test_any_number_of_threads_gives_the_same_bytes(kind, threads, monkeypatch):
    monkeypatch.setattr("goldnn.native.runtime.partition.CYCLES_PER_BARRIER", 1e-9)
    monkeypatch.setattr("goldnn.native.plan.MIN_SHARED_CYCLES", 0)
    for seed in range(3):
        graph, inputs = layer(kind, seed)
        program = compiled(graph, host_target(), threads=threads)
        for _ in range(3):
            assert_equals_definition(graph, inputs, program(inputs, None))


@pytest.mark.parametrize("sessions", [1, 8])
def test_eight_callers_at_once(network, sessions):
    graph, samples, expected = network
    made = [goldnn.Session(graph) for _ in range(sessions)]

    def work(n):
        return all(np.array_equal(made[n % sessions].run(samples[n])[0], expected[n]) for _ in range(60))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_while_the_parent_is_busy(network):
    graph, samples, expected = network
    session = goldnn.Session(graph)
    stop = threading.Event()

    def keep_running():
        while not stop.is_set():
            session.run(samples[0])

    def child():
        sys.exit(
            not all(np.array_equal(each.run(samples[1])[0], expected[1]) for each in (session, goldnn.Session(graph)))
        )

    busy = threading.Thread(target=keep_running)
    busy.start()
    children = [multiprocessing.get_context("fork").Process(target=child, daemon=True) for _ in range(3)]
    for process in children:
        process.start()
        process.join(60)
    stop.set()
    busy.join()
    assert [process.exitcode for process in children] == [0, 0, 0]


def test_a_pickled_session_runs(network):
    graph, samples, expected = network
    copy = pickle.loads(pickle.dumps(goldnn.Session(graph, threads=1)))
    assert copy.threads == 1
    np.testing.assert_array_equal(copy.run(samples[0])[0], expected[0])


def wait_until_workers_sleep():
    deadline = time.monotonic() + 30
    while len(POOL._asleep) < len(POOL._workers):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_idle_workers_fall_asleep_and_sessions_add_none(network):
    graph, samples, _ = network
    compiled(graph, host_target(), threads=2)(samples[:1], None)
    threads = threading.active_count()
    for _ in range(5):
        compiled(graph, host_target(), threads=2)(samples[:1], None)
    assert threading.active_count() == threads
    wait_until_workers_sleep()


def test_a_worker_outwaits_a_long_step_that_the_caller_takes_alone():
    layers = Layers(1, "float32")
    x = layers.input(1, 48, 48, 512)
    y = layers.weighted("conv", x, (512, 1, 1, 512), 0, 512)
    (part,) = compiled(layers.graph([y]), host_target(), threads=2).parts
    longest = np.argmax([call.cycles for call in part.image.calls])
    run = part.runner(part.steps[[longest, longest]], ThreadTuner(2, steady=True))
    team_size = POOL._memory.view(np.int64)[_WorkerField.TEAM_SIZE :][:1]
    team_sizes = []
    for _ in range(4):
        wait_until_workers_sleep()
        team_size[:] = 0
        run(np.zeros(x.shape, x.dtype))
        team_sizes.append(int(team_size[0]))
    assert 2 in team_sizes


def test_read_only_unaligned_and_strided_inputs():
    graph, (x,) = layer("depthwise_conv", 4, "float32")
    session = goldnn.Session(graph)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    strided = np.repeat(x, 2, axis=-1)[..., ::2]
    for variant in (
        unaligned,
        strided,
        np.asfortranarray(x),
        x[:, ::-1].copy()[:, ::-1],
        pickle.loads(pickle.dumps(x)),
    ):
        np.testing.assert_array_equal(session.run(variant)[0], session.run(x)[0])


def test_runs_leak_no_references(network):
    graph, samples, _ = network
    session = goldnn.Session(graph)
    gc.collect()  # other arrays hold the same dtype
    before = sys.getrefcount(samples[0]), sys.getrefcount(samples[0].dtype)
    results = [weakref.ref(session.run(samples[0])[0]) for _ in range(200)]
    assert (sys.getrefcount(samples[0]), sys.getrefcount(samples[0].dtype)) == before
    assert not any(result() is not None for result in results)


def test_code_lives_as_long_as_its_sessions(monkeypatch):
    graph, inputs = layer("softmax", 77, "int8")
    goldnn.Session(layer("unary", 0)[0])  # the entry point, which stays for good
    monkeypatch.setattr(linker, "FUNCTIONS_PER_LIBRARY", 1)
    program = compiled(graph, host_target())
    run = program.shortcut
    owners = [weakref.ref(each.owner) for each in program.parts[0].kernels.values()]
    del program
    goldnn.Session(layer("softmax", 78, "int8")[0])
    gc.collect()
    assert_equals_definition(graph, inputs, run(*inputs))
    del run
    gc.collect()
    assert owners[-1]() is None


def test_an_unknown_or_foreign_target_is_refused(monkeypatch):
    foreign = "neon" if host_target().architecture == "x86_64" else "avx2"
    for name, problem in (("sse9", "there is no target 'sse9'"), (foreign, "this CPU cannot run")):
        monkeypatch.setenv("GOLDNN_TARGET", name)
        with pytest.raises(goldnn.InputError, match=problem):
            goldnn.Session(layer("dense", 0)[0])


def test_the_number_of_threads_follows_what_is_quickest():
    tuner = ThreadTuner(4)

    def spend(seconds, runs):
        used = []
        for _ in range(runs):
            used.append(tuner.threads)
            tuner.record(seconds[tuner.threads])
        return used

    assert spend({4: 1, 2: 1.8, 1: 3}, 2000).count(4) > 1900
    assert spend({4: 9, 2: 6, 1: 3}, 2000).count(1) > 1900  # other programs have taken the cores
    assert spend({4: 1, 2: 1.8, 1: 3}, 2000)[1000:].count(4) > 950


def one_threads_part(steps, thread):
    """A table of the same steps with only this thread's units."""
    first_bound = StepField.BOUNDS + thread
    return steps[:, [*range(StepField.BOUNDS), first_bound, first_bound + 1]]


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize("kind", ["blocks", "network", "maze", "wide_conv", "transpose_conv", "matmul"])
def test_no_thread_needs_another_between_barriers(kind, threads, monkeypatch):
    """Each thread runs alone from one barrier to the next, first to last and then last to first."""
    monkeypatch.setattr("goldnn.native.plan.MIN_SHARED_CYCLES", 300)
    for seed in range(4):
        graph, inputs = layer(kind, seed)
        (partition,) = compiled(graph, host_target(), threads=threads).parts
        phases = np.split(partition.steps, np.flatnonzero(partition.steps[:, StepField.BARRIER]) + 1)
        for order in (range(threads), range(threads)[::-1]):
            parts = [one_threads_part(phase, thread) for phase in phases for thread in order]
            run = partition.runner(np.ascontiguousarray(np.concatenate(parts)), ThreadTuner(1))
            assert_equals_definition(graph, inputs, run(*inputs))


def test_plans_for_later_shapes_borrow_the_weights_and_keep_them_alive():
    def session_with(weights):
        x = Tensor(np.float32, (None, 512))
        builder = Builder()
        return goldnn.Session(builder.graph([x], [builder.apply("dense", x, Tensor.constant(weights))]), threads=1)

    rng = np.random.default_rng(0)
    weights = rng.integers(-9, 9, (96, 512)).astype(np.float32)
    nearly = weights.copy()
    nearly[50, 301] += 1
    sessions = [session_with(weights), session_with(nearly)]
    for rows in range(16, 16 * 12, 16):  # the first plan is dropped on the way
        x = rng.integers(-9, 9, (rows, 512)).astype(np.float32)
        for session, own in zip(sessions, (weights, nearly), strict=True):
            np.testing.assert_array_equal(session.run(x)[0], x @ own.T)
        gc.collect()
    (partition,) = sessions[0].runner.program(sessions[0].graph, (x.shape,)).parts
    assert partition.image.constants.nbytes < weights.nbytes / 10
