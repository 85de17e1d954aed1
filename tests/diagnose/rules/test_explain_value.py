from fractions import Fraction

import numpy as np
import pytest

from goldnn.arithmetic import PROFILES
from goldnn.cases.generator import generate
from goldnn.diagnose import explain, open_session
from goldnn.graph import Builder, Quantization, Tensor


def test_a_tie_worked_by_hand():
    """(3 - 1) * 2 + (-4 - 1) * 3 + 1 = -10, times 1/4, is -2.5."""
    builder = Builder()
    x = Tensor(np.int8, (1, 1, 1, 2), Quantization(0.5, 1))
    weights = Tensor.constant(np.array([[[[2, 3]]]], np.int8), Quantization(0.25))
    out = Tensor(np.int8, None, Quantization(0.5, 10), name="y")
    builder.apply("conv", x, weights, Tensor.constant(np.array([1], np.int32)), out=out)
    found = explain(builder.graph([x], [out]), np.array([[[[3, -4]]]], np.int8), "y", (0, 0, 0, 0))
    assert {name: value for name, value, _ in found.lines} == {
        "sum of products": -11,
        "bias": 1,
        "accumulator": -10,
        "real multiplier": 0.25,
        "exact product": -2.5,
        "multiplier": 2**30,
        "shift": -1,
        "first rounding": -5,
        "second rounding": -3,
        "plus zero point": 7,
        "clamp": 7,
        "result": 7,
        "real value": -1.5,
    }
    assert [found.profiles[name][0] for name in ("litert", "xnnpack")] == [7, 8]

    namesake = PROFILES["xnnpack"].override({}, name="litert")
    graph = builder.graph([x], [out])
    assert explain(graph, np.array([[[[3, -4]]]], np.int8), "y", (0, 0, 0, 0), arithmetic=namesake).value == 8


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "MUL"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_the_steps_lead_to_the_engines_value(kind, dtype):
    for seed in range(3):
        case = generate(kind, dtype, seed)
        (golden,) = case.expected
        index = open_session(case).graph.outputs[0].index
        at = np.unravel_index(np.random.default_rng(seed).integers(golden.size), golden.shape)
        found = explain(case, case.inputs, index, at)
        steps = {name: value for name, value, _ in found.lines}
        assert steps["result"] == golden[at] and found.profiles.keys() == PROFILES.keys()
        assert (
            steps["clamp"] == golden[at]
            if "clamp" in steps
            else abs(steps["unrounded"] - golden[at]) < 2 or dtype == "int16"
        )
        if "first rounding" in steps:
            quotient = Fraction(steps["first rounding"], 2 ** max(-steps["shift"], 0))
            assert abs(quotient - steps["second rounding"]) <= 0.5


def test_other_operators_show_the_value_before_rounding():
    builder = Builder()
    x = Tensor(np.int8, (1, 3), Quantization(1))
    out = builder.apply("softmax", x, out=Tensor(np.int8, None, Quantization(1 / 256, -128), name="y"))
    found = explain(builder.graph([x], [out]), np.zeros((1, 3), np.int8), "y", (0, 1))
    assert found.lines[0][:2] == ("unrounded", pytest.approx(256 / 3 - 128))
