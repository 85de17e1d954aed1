"""Loops, branches, variables, signatures and resized inputs, against LiteRT."""

import pickle

import numpy as np
import pytest
import tflite_files as files
from tflite_files import invoke, model, operator, reference, subgraph, tensor

import goldnn
from goldnn.tflite import to_bytes

pytestmark = pytest.mark.parametrize("engine", ["native", "reference"])

PAIR = np.array([3, -7], np.int32)
BYTES = np.array([[-3, -2, 0], [4, -9, 100]], np.int8)
SEQUENCES = {
    files.doubling_loop: [(np.int32(start), BYTES) for start in (0, 3, 4)],
    files.growing_loop: [(np.int32(start), PAIR) for start in (0, 2, 9)],
    files.variable_in_loop: [(np.int32(start), PAIR) for start in (0, 7, 2)],
    files.variable_in_branch: [(np.bool_(flag), PAIR) for flag in (True, False, True, True)],
    files.two_signatures: [(PAIR,), (PAIR,)],
}


def assert_same(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


@pytest.mark.parametrize("make", SEQUENCES)
def test_sequence_equals_litert_and_survives_saving(engine, make):
    content = make()
    saved = to_bytes(goldnn.load(content))
    sessions = [goldnn.Session(source, engine=engine) for source in (content, saved)]
    original = reference(content)
    copy = reference(saved)
    for inputs in SEQUENCES[make]:
        expected = invoke(original, *inputs)
        assert_same(invoke(copy, *inputs), expected)
        for session in sessions:
            assert_same(session.run(*inputs), expected)


def test_reset_and_pickling_keep_to_the_initializer(engine):
    session = goldnn.Session(files.two_signatures(), engine=engine, signature="add")
    assert session.run(x=PAIR)[0].tolist() == [13, 13]
    assert pickle.loads(pickle.dumps(session)).run(x=PAIR)[0].tolist() == [16, 6]
    session.reset()
    assert session.run(x=PAIR)[0].tolist() == [13, 13]


def test_saving_keeps_signatures(engine):
    saved = to_bytes(goldnn.load(files.two_signatures()))
    by = np.array([[1, 2], [3, 4]], np.int32)
    expected = reference(saved).get_signature_runner("peek")(by=by)
    session = goldnn.Session(saved, engine=engine, signature="peek")
    assert_same(session.run(by=by), [expected[port.name] for port in session.outputs])
    assert expected["product"].tolist() == [[10, 40], [30, 80]]


@pytest.mark.parametrize("shape", [(3, 6, 6, 3), (2, 9, 4, 3)])
def test_resized_input(engine, shape):
    content = files.classifier()
    x = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    interpreter = reference(content)
    interpreter.resize_tensor_input(0, shape)
    interpreter.allocate_tensors()
    session = goldnn.Session(content, engine=engine)
    is_declared = shape[1:] == session.inputs[0].shape[1:]
    assert_same((session if is_declared else session.resized(shape)).run(x), invoke(interpreter, x))


def test_composite_runs_its_decomposition(engine):
    call = operator(
        "STABLEHLO_COMPOSITE", [0], [1], "StableHLOCompositeOptions", name="twice", decompositionSubgraphIndex=1
    )
    again = operator(
        "STABLEHLO_COMPOSITE", [1], [2], "StableHLOCompositeOptions", name="twice", decompositionSubgraphIndex=1
    )
    twice = subgraph([tensor([2]), tensor([2])], [0], [1], operator("ADD", [0, 0], [1]))
    content = model(subgraph([tensor([2]) for _ in range(3)], [0], [2], call, again), twice)
    trace = goldnn.Session(content, engine=engine).trace(np.float32([1, 3]))
    assert {index: array.tolist() for index, array in trace.items()} == {0: [1, 3], 1: [2, 6], 2: [4, 12]}


def test_endless_loop_misses_its_deadline(engine):
    session = goldnn.Session(files.doubling_loop(), engine=engine, deadline=0.01)
    with pytest.raises(goldnn.RunError, match=r"WHILE.*deadline"):
        session.run(np.int32(-(2**31)), BYTES)
