import numpy as np
import pytest
from nnapi_models import ModelMaker

import goldnn
from goldnn import nnapi

FLOAT = "TENSOR_FLOAT32"
INT = "TENSOR_INT32"
BOOL = "TENSOR_BOOL8"


def unary(name, *description):
    maker = ModelMaker()
    return maker.finish(maker.apply(name, maker.input(*description)))


def branching(then, otherwise, condition=(BOOL, [1]), x=(FLOAT, [2]), out=(FLOAT, [2])):
    maker = ModelMaker()
    return maker.finish(
        maker.apply("IF", maker.input(*condition), then, otherwise, maker.input(*x), out=maker.operand(*out))
    )


NEG = unary("NEG", FLOAT, [2])
ABS = unary("ABS", FLOAT)


@pytest.mark.parametrize(("condition", "expected"), [(True, [1, -2]), (False, [1, 2])])
def test_if_runs_one_branch(condition, expected):
    assert goldnn.Session(branching(NEG, ABS)).run(np.array([condition]), np.float32([-1, 2]))[0].tolist() == expected


def test_branches_may_take_nothing():
    inner = ModelMaker()
    maker = ModelMaker()
    constant = inner.finish(inner.apply("NEG", inner.constant(FLOAT, [3])))
    model = maker.finish(maker.apply("IF", maker.input(BOOL, [1]), constant, constant, out=maker.operand(FLOAT)))
    assert goldnn.Session(model).run(np.array([True]))[0].tolist() == [-3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"condition": (BOOL, [2])}, "must be a single bool"),
        ({"condition": (BOOL, [0])}, "must be a single bool"),
        ({"condition": ("BOOL",)}, "is BOOL, where it must be TENSOR_BOOL8"),
        ({"x": (FLOAT, [3])}, r"then, .* has float32 \[2\] as its input 0, where it needs float32 \[3\]"),
        ({"x": (FLOAT, [2, 1])}, "as its input 0"),
        ({"x": ("FLOAT32",), "then": ABS}, "as its input 0"),
        ({"out": (INT, [2])}, "as its output 0"),
        ({"otherwise": branching(NEG, NEG)}, "else, .* has 2 inputs, where it needs 1"),
        ({"otherwise": nnapi.Model()}, "not finished"),
    ],
)
def test_invalid_branches_are_refused(changes, message):
    with pytest.raises(goldnn.ModelError, match=message):
        branching(**{"then": NEG, "otherwise": ABS, **changes})


def test_a_branch_must_keep_the_quantization():
    relu = unary("RELU", "TENSOR_QUANT8_ASYMM", [1], 0.5)
    with pytest.raises(goldnn.ModelError, match=r"scale 0\.5.* where it needs .*scale 0\.25"):
        branching(relu, relu, x=("TENSOR_QUANT8_ASYMM", [1], 0.25), out=("TENSOR_QUANT8_ASYMM", [1], 0.5))


def loop_part():
    """Its values are a list that grows, a counter that is only state, and a limit that is only read."""
    maker = ModelMaker()
    return maker, maker.input(FLOAT, [0]), maker.input(INT, [1]), maker.input(INT, [1])


def below_limit(dims=(1,)):
    maker, _, counter, limit = loop_part()
    return maker.finish(maker.apply("LESS", counter, limit, out=maker.operand(BOOL, dims)))


def doubling(step=1, order=(0, 1)):
    maker, values, counter, _ = loop_part()
    joined = maker.apply("CONCATENATION", values, values, 0) if step else maker.apply("NEG", values)
    results = joined, maker.apply("ADD", counter, maker.constant(INT, [step]), 0)
    return maker.finish(*(results[position] for position in order))


def looping(condition, body, outputs=(FLOAT,)):
    maker, *values = loop_part()
    return maker.finish(*maker.apply("WHILE", condition, body, *values, out=[*map(maker.operand, outputs)]))


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("rounds", [0, 3])
def test_loop_values_may_grow(engine, rounds):
    session = goldnn.Session(looping(below_limit(), doubling()), engine=engine)
    assert session.run(np.float32([1, 2]), np.int32([0]), np.int32([rounds]))[0].tolist() == [1, 2] * 2**rounds


def test_an_endless_loop_misses_its_deadline():
    session = goldnn.Session(looping(below_limit(), doubling(step=0)), deadline=0.01)
    with pytest.raises(goldnn.RunError, match=r"WHILE\): the loop missed its deadline"):
        session.run(np.float32([1]), np.int32([0]), np.int32([1]))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ((doubling(), doubling()), "condition, .* has 2 outputs, where it needs 1"),
        ((below_limit([1, 1]), doubling()), r"has bool \[1, 1\] as its output 0"),
        ((NEG, doubling()), "condition, .* has 1 inputs, where it needs 3"),
        ((below_limit(), doubling(order=(1, 0))), "body, .* as its output 0"),
        ((below_limit(), doubling(), (FLOAT, INT, INT)), "body, .* has 2 outputs, where it needs 3"),
    ],
)
def test_invalid_loops_are_refused(parts, message):
    with pytest.raises(goldnn.ModelError, match=message):
        looping(*parts)
