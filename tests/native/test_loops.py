"""Loops and branches in machine code, held to their definitions."""

import signal
import sys
import threading

import numpy as np
import pytest
from native_layers import HOST_TARGETS, assert_equals_definition, compiled, layer
from native_loops import counted_loop, like, looped
from native_stepping import run_fenced

import goldnn
from goldnn.cases.generator import generate
from goldnn.graph import Builder, Graph, Tensor, int32
from goldnn.native.runtime.tuner import ThreadTuner
from goldnn.native.targets import host_target

needs_mprotect = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr("goldnn.native.plan.MIN_SHARED_CYCLES", 30)


def check(graph, inputs, target, threads):
    (partition,) = compiled(graph, target, threads=threads).parts
    for at_end in (False, True):
        assert_equals_definition(graph, inputs, run_fenced(partition, inputs, at_end))
    run = partition.runner(partition.steps, ThreadTuner(threads, steady=True))
    arguments = partition.operands(dict(zip(partition.inputs, inputs, strict=True)), None)
    runs = [run(*arguments) for _ in range(5)]
    assert_equals_definition(graph, inputs, runs[-1])


@needs_mprotect
@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("kind", ["dense", "matmul", "maze", "network"])
def test_layers_in_a_branch_in_a_loop(kind, target, eager_threads):
    seed = HOST_TARGETS.index(target)
    check(*looped(*layer(kind, seed), trips=3 + seed % 2), target, threads=1 + seed % 3)


@needs_mprotect
@pytest.mark.parametrize("operator", ["IF", "WHILE"])
@pytest.mark.parametrize("seed", range(12))
def test_nested_loops_and_branches(operator, seed, eager_threads):
    case = generate(operator, ("int8", "float32", "int32")[seed % 3], seed)
    check(case.to_graph(), case.inputs, HOST_TARGETS[seed % len(HOST_TARGETS)], threads=1 + seed % 4)


def exchanging():
    builder = Builder()
    fed = [Tensor(np.int32, ()), *(Tensor(np.float32, (2,)) for _ in range(3))]
    return builder.graph(fed, counted_loop(builder, fed[0], fed[1:], lambda _, __, a, b, c: [b, c, a]))


@pytest.mark.parametrize("trips", range(4))
def test_values_that_change_places_are_not_overwritten(trips):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    session = goldnn.Session(exchanging())
    assert not session.program().declined
    np.testing.assert_array_equal(session.run(np.int32(trips), *values), np.roll(values, -trips, axis=0))


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_shapes_stay_known_after_a_loop(engine):
    assert [port.shape for port in goldnn.Session(exchanging(), engine=engine).outputs] == [(2,)] * 3


def test_what_a_loop_does_not_change_is_computed_once():
    builder = Builder()
    trips, x, w = fed = [Tensor(np.int32, ()), Tensor(np.float32, (1, 8)), Tensor(np.float32, (8, 8))]
    results = counted_loop(builder, trips, [x, w], lambda net, _, x, w: [net.apply("dense", x, net.apply("tanh", w))])
    (partition,) = compiled(builder.graph(fed, results), host_target()).parts
    steps = partition.image.calls
    repeated = {step.node.op for at, step in enumerate(steps) if step.node and partition.image.enclosing(at)}
    assert "dense" in repeated
    assert "tanh" in {step.node.op for step in steps if step.node} - repeated


def test_a_fault_in_a_branch_matters_only_when_it_is_taken():
    x = Tensor(np.float32, (3,))
    faulty = Builder()
    then = faulty.graph([x], [faulty.apply("reshape", x, int32([4]))])
    builder = Builder()
    fed = [Tensor(bool, ()), like(x)]
    result = builder.apply("if", *fed, like=x, then=then, otherwise=Graph([x], [x], []))
    session = goldnn.Session(builder.graph(fed, [result]))
    assert session.run(np.False_, np.float32([1, 2, 3]))[0].tolist() == [1, 2, 3]
    with pytest.raises(goldnn.ModelError, match="reshape"):
        session.run(np.True_, np.float32([1, 2, 3]))


def test_subgraphs_that_call_each_other_twice_are_not_copied_without_end():
    flag = Tensor(bool, ())
    graph = Graph([flag], [flag], [])
    for _ in range(30):
        builder = Builder()
        graph = builder.graph([flag], [builder.apply("if", flag, flag, then=graph, otherwise=graph)])
    assert goldnn.Session(graph).run(np.True_)[0]


def nearly_endless(**options):
    """Two loops of two billion trips, one in the other, around a step that threads share."""

    def inner(net, _, x):
        return counted_loop(net, int32(2**31 - 1), [x], lambda net, _, x: [net.apply("neg", x)])

    builder = Builder()
    fed = [Tensor(np.int32, ()), Tensor(np.float32, (2**16,))]
    session = goldnn.Session(builder.graph(fed, counted_loop(builder, fed[0], fed[1:], inner), name="net"), **options)
    assert not session.program().declined
    return session, np.ones(2**16, np.float32)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_deadline_stops_a_loop_and_spoils_no_later_run(threads):
    session, x = nearly_endless(threads=threads, deadline=0.01)
    with pytest.raises(goldnn.RunError, match=r"^net, operator 0 \(while\): the loop missed its deadline of 0\.01 s"):
        session.run(np.array(2**31 - 1, np.int32), x)
    np.testing.assert_array_equal(session.run(np.array(0, np.int32), x)[0], x)


def test_ctrl_c_stops_a_loop():
    session, x = nearly_endless(deadline=30)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            session.run(np.array(2**31 - 1, np.int32), x)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_stored_plan_tells_bodies_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDNN_CACHE", str(tmp_path))
    monkeypatch.setattr("goldnn.native.stored_plans.MIN_NODES", 0)
    for step in (2, 3, 2):
        builder = Builder()
        fed = [Tensor(np.int32, ()), Tensor(np.int32, ())]
        results = counted_loop(builder, fed[0], fed[1:], lambda net, _, x, by=step: [net.apply("mul", x, int32(by))])
        assert goldnn.Session(builder.graph(fed, results)).run(np.int32(4), np.int32(1))[0] == step**4
