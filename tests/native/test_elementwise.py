"""Every operator that is declared elementwise runs as machine code, and gives its definition's results."""

import re

import numpy as np
import pytest
from native_layers import HOST_TARGETS, compiled

from goldnn import Session
from goldnn.arithmetic.elementary import exp, log
from goldnn.arithmetic.trigonometry import sin
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native.code import assembly
from goldnn.native.ir import Function
from goldnn.native.targets import TARGETS
from goldnn.ops import OPERATORS

MADE_BY_PASSES = {"formula", "measured_table"}
# The steps of recurrent layers take only the types that their layer gives them, and are tested with it.
ELEMENTWISE = sorted(
    name
    for name, operator in OPERATORS.items()
    if operator.elementwise and name not in MADE_BY_PASSES and ".recurrent." not in operator.definition.__module__
)
NEED_DOUBLE_ANGLES = {(name, "int32") for name in ("sin", "cos", "tan")}
ATTRIBUTES = {"alpha": 0.3, "beta": 0.7, "gamma": 1.1}
TRUTH_VALUED = ("equal", "not_equal", "less", "greater", "logical")

EDGES = np.float32([0, 0.5, 1, 2, 3, 88.7, 2**25, 1e-45, 3.4e38, np.inf, np.nan])
SIZES = np.float32([*EDGES, *np.geomspace(1e-40, 1e38, 245), *np.linspace(0, 12, 256)])
TYPES = {
    "float32": Tensor(np.float32),
    "int8": Tensor(np.int8, None, Quantization(0.03, -7)),
    "uint8": Tensor(np.uint8, None, Quantization(0.05, 100)),
    "int16": Tensor(np.int16, None, Quantization(2.0**-12)),
    "int32": Tensor(np.int32),
}


def values(like, rng):
    if like.is_float:
        return rng.permutation(np.concatenate([SIZES, -SIZES]))
    if like.dtype == bool:
        return rng.random(2 * SIZES.size) < 0.5
    spread = rng.integers(*like.limits, 2 * SIZES.size, like.dtype, endpoint=True)
    return spread >> rng.integers(0, 8 * like.dtype.itemsize, spread.size, like.dtype)


def example(name, like):
    """The operator on inputs of one type, with a builder to which more can be added."""
    operator = OPERATORS[name]
    rng = np.random.default_rng(0)
    types = [Tensor(bool) if each.name == "condition" else like for each in operator.operand_parameters]
    if name == "add_n":
        types *= 3
    inputs = [values(each, rng) for each in types]
    operands = [each.shaped(array.shape) for each, array in zip(types, inputs, strict=True)]
    attributes = {key: value for key, value in ATTRIBUTES.items() if key in operator.signature.parameters}
    builder = Builder()
    out = builder.apply(name, *operands, like=Tensor(bool) if name.startswith(TRUTH_VALUED) else like, **attributes)
    return builder, operands, out, inputs


def both_engines(graph, inputs, target):
    program = compiled(graph, target)
    assert not program.declined
    return program(inputs, None)[0], Session(graph, engine="reference").run(*inputs)[0]


def target_for(*names):
    """The targets take turns."""
    return HOST_TARGETS[sum("".join(names).encode()) % len(HOST_TARGETS)]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_type_is_native(name):
    for type_name, like in TYPES.items():
        if like.dtype.kind not in OPERATORS[name].takes or (name, type_name) in NEED_DOUBLE_ANGLES:
            continue
        builder, operands, out, inputs = example(name, like)
        actual, expected = both_engines(builder.graph(operands, [out]), inputs, target_for(name, type_name))
        if out.is_float:
            np.testing.assert_allclose(actual, expected, 2e-6, 2e-7, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, type_name, strict=True)


@pytest.mark.parametrize(
    "target", [target for target in TARGETS.values() if target.name != "generic"], ids=lambda target: target.name
)
def test_no_function_is_left_to_the_c_library(target):
    for lanes in (1, 2, target.lanes):
        f = Function("functions", ["ptr"])
        target.equip(f)
        (memory,) = f.parameters
        for dtype in (np.float32, np.float64):
            memory.store(log(exp(sin(memory.load(dtype, lanes)))))
        assert not re.search(r"\b(callq?|bl)\s", assembly(f.text(), target))


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE if "f" in OPERATORS[name].takes])
def test_floats_behind_an_integer_have_every_bit_of_the_definition(name):
    builder, operands, out, inputs = example(name, TYPES["float32"])
    graph = builder.graph(operands, [out, builder.apply("cast", out, like=Tensor(np.int32))])
    np.testing.assert_array_equal(*both_engines(graph, inputs, target_for(name)), strict=True)
