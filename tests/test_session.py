"""The public interface, on both engines."""

import pickle

import numpy as np
import pytest

import goldnn
from goldnn.graph import Builder, Graph, Quantization, Signature, State, Tensor


@pytest.fixture(params=["native", "reference"])
def engine(request):
    return request.param


def difference(dims=(2,)):
    a, b = (Tensor(np.int8, dims, Quantization(0.5, 1), name=name, index=n) for n, name in enumerate("ab"))
    builder = Builder()
    inner = builder.apply("sub", a, b, out=Tensor(np.int8, None, Quantization(0.5), name="inner", index=2))
    out = builder.apply("convert", inner, out=Tensor(np.float32, name="out", index=3))
    return builder.graph([a, b], [out], name="difference")


A = np.int8([9, 1])
B = np.int8([2, 4])


def test_inputs_go_by_position_or_by_name(engine):
    session = goldnn.Session(difference(), engine=engine)
    for outputs in (session.run(A, B), session.run(b=B, a=A), session.run(A, b=B)):
        assert outputs[0].tolist() == [3.5, -1.5]


def test_ports_describe_and_convert(engine):
    session = goldnn.Session(difference(), engine=engine)
    port = session.inputs[0]
    (out,) = session.outputs
    assert (port.name, port.shape, port.dtype, port.quantization.scale) == ("a", (2,), np.int8, 0.5)
    assert (out.name, out.shape, out.quantization) == ("out", (2,), None)
    assert port.quantize([0.25, 1000]).tolist() == [2, 127]
    assert port.dequantize([3, -1]).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((A,), "it takes the inputs"),
        ((A, B, B), "but got 3 by position"),
        ((A, B.astype(np.uint8)), "'b' must be int8, not uint8"),
        ((A, B.astype(np.float32)), r"quantize\(x\)"),
        ((A, B[None]), r"must have the shape \[2\], not \[1, 2\]"),
        ((A, B[:1]), r"must have the shape \[2\], not \[1\]"),
        ((A, [2, 4]), "'b' is a list"),
    ],
)
def test_nothing_is_cast_silently(engine, inputs, message):
    with pytest.raises(goldnn.InputError, match=f"^difference: .*{message}"):
        goldnn.Session(difference(), engine=engine).run(*inputs)


def test_results_belong_to_the_caller(engine):
    session = goldnn.Session(difference(), engine=engine)
    first = session.run(A, B)[0]
    trace = session.trace(A, B)
    session.run(B, A)
    session.trace(B, A)
    assert first.tolist() == trace["out"].tolist() == [3.5, -1.5]
    assert (list(trace), trace[2].tolist()) == ([0, 1, 2, 3], [7, -3])
    assert not np.shares_memory(trace["a"], A)


def test_open_sizes_follow_the_inputs_and_fixed_ones_can_be_resized(engine):
    session = goldnn.Session(difference((None,)), engine=engine)
    for size in [*range(12), 1]:
        assert session.run(A[:1].repeat(size), B[:1].repeat(size))[0].tolist() == [3.5] * size
    resized = goldnn.Session(difference(), engine=engine).resized((3, 2), (2,))
    assert resized.outputs[0].shape == (3, 2)
    assert resized.run(np.stack([A] * 3), B)[0].tolist() == [[3.5, -1.5]] * 3


def counter():
    step = Tensor(np.int32, (1,))
    total = Tensor(np.int32, (1,))
    builder = Builder()
    new = builder.apply("add", step, total)
    return builder.graph([step], [new], state=[State("total", total, new, np.int32([10]))])


def test_state_lasts_until_it_is_reset_and_survives_pickling(engine):
    session = goldnn.Session(counter(), engine=engine)
    one = np.int32([1])
    session.run(one)[0][0] = 99
    assert session.trace(one) is not None and session.run(one)[0] == 13
    assert pickle.loads(pickle.dumps(session)).run(one)[0] == 14
    session.reset()
    assert session.run(one)[0] == 11


def test_an_endless_loop_misses_its_deadline(engine):
    x = Tensor(np.bool_, ())
    builder = Builder()
    same = Graph([x], [x], [])
    graph = builder.graph([x], [builder.apply("while", x, condition=same, body=same)])
    session = goldnn.Session(graph, engine=engine, deadline=0.01)
    assert not session.run(np.False_)[0]
    with pytest.raises(goldnn.RunError, match=r"deadline of 0\.01 s"):
        session.run(np.True_)


@pytest.mark.parametrize(
    "options",
    [{"engine": "gpu"}, {"arithmetic": "mine"}, {"signature": "serve"}]
    + [{"threads": threads} for threads in (0, 1.5, "2")]
    + [{"deadline": deadline} for deadline in (float("nan"), "2")],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(goldnn.InputError, match=str(*options.values())):
        goldnn.Session(difference(), **options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda session: session.inputs[0].quantize(["1"]), "not real numbers"),
        (lambda session: session.inputs[0].quantize([1j]), "not real numbers"),
        (lambda session: session.inputs[0].dequantize([0.5]), "float64 values are not stored values"),
        (lambda session: session.inputs[0].dequantize(np.uint8([200])), "uint8 values are not stored values"),
        (lambda session: session.resized((3,)), "a shape for each"),
        (lambda session: session.resized(3, 3), "a shape for each"),
    ],
)
def test_misuse_is_named(mistake, message):
    with pytest.raises(goldnn.InputError, match=message):
        mistake(goldnn.Session(difference(), engine="reference"))


def test_a_state_must_be_whole():
    with pytest.raises(goldnn.InputError, match="lacks 'total'"):
        goldnn.Session(counter(), engine="reference").state = {}


def test_resizing_keeps_a_signatures_names():
    graph = difference()
    graph.signatures = {
        "minus": Signature(graph, {"y": graph.inputs[1], "x": graph.inputs[0]}, {"z": graph.outputs[0]})
    }
    session = goldnn.Session(graph, engine="reference", signature="minus").resized((1,), (2,))
    assert (session.outputs[0].name, session.run(x=A, y=B[:1])[0].tolist()) == ("z", [3.5, -0.5])


def test_limits_are_refused_by_name():
    x = Tensor(np.int8, (1,))
    for dims, message in (((2**20, 2**20), "limit of 1,073,741,824 elements"), ((1,) * 11, "rank 11")):
        with pytest.raises(goldnn.UnsupportedError, match=message):
            goldnn.Session(Graph([Tensor(np.int8, dims)], [], []))
    graph = Graph([x], [x], [])
    for _ in range(40):
        builder = Builder()
        graph = builder.graph([x], [builder.apply("while", x, condition=graph, body=graph)])
    with pytest.raises(goldnn.UnsupportedError, match="deeper than the limit of 32"):
        goldnn.Session(graph)
