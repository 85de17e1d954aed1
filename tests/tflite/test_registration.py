"""A registration takes effect or is refused."""

import numpy as np
import pytest
from tflite_files import model, operator, subgraph, tensor

import goldnn
from goldnn.ops import OPERATORS

X = np.array([1, 2, 3], np.float32)


@pytest.fixture(autouse=True)
def _forget_registrations():
    known = set(OPERATORS)
    yield
    for name in OPERATORS.keys() - known:
        del OPERATORS[name]


def run(kind, result=(3,)):
    return goldnn.Session(model(subgraph([tensor([3]), tensor(result)], [0], [1], operator(kind, [0], [1])))).run(X)[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("LOGISTIC", "LOGISTIC is a built-in"),
        ("STABLEHLO_SORT", "is a built-in"),
        ("STABLEHLO_CASE", "is a built-in"),
        ("TFLite_Detection_PostProcess", "its own definition"),
        ("edgetpu-custom-op", "compiled for the Edge TPU"),
        (b"Scale", "not the name"),
        (14, "not the name"),
        ("", "not the name"),
    ],
)
def test_name_that_would_never_be_looked_up_is_refused(name, message):
    with pytest.raises(goldnn.InputError, match=message):
        goldnn.register(name, np.negative)


def test_shape_must_be_a_function():
    with pytest.raises(goldnn.InputError, match="shape of Scale is a tuple"):
        goldnn.register("Scale", np.negative, shape=(3,))


def test_definition_needs_no_signature():
    goldnn.register("Largest", max)
    assert run("Largest", result=()) == 3


@pytest.mark.parametrize(
    ("shape", "message"),
    [(lambda shape: shape[5], "raised IndexError"), (lambda shape: [3], r"gave \[3\]"), (lambda _: None, "gave None")],
)
def test_faulty_shape_function_is_blamed(shape, message):
    goldnn.register("Scale", np.negative, shape=shape)
    with pytest.raises(goldnn.RunError, match=f"Scale.*its registered shape function {message}"):
        run("Scale")


@pytest.mark.parametrize(("kind", "offered"), [("Scale", True), ("STABLEHLO_SORT", False)])
def test_registration_is_offered_only_where_it_would_help(kind, offered):
    with pytest.raises(goldnn.UnsupportedError) as caught:
        run(kind)
    assert ("goldnn.register" in str(caught.value)) == offered


def test_only_the_custom_operators_are_named_with_the_offer():
    steps = operator("STABLEHLO_SORT", [0], [1]), operator("Scale", [1], [2]), operator("Xamesake", [2], [3])
    content = model(subgraph([tensor([3]) for _ in range(4)], [0], [3], *steps)).replace(b"Xamesake", b"LOGISTIC")
    with pytest.raises(goldnn.UnsupportedError, match=r"SORT, Scale, LOGISTIC with .*adds a custom operator: Scale$"):
        goldnn.Session(content)
