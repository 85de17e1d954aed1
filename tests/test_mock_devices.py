"""The mock devices themselves, against LiteRT's reference and numbers worked out by hand."""

import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import mock_devices
import numpy as np
import pytest
from mock_devices import FAMILIES, LITERT_LIKE, OUTSIDERS, MockDevice, Rule, Spec, draw_spec
from mock_numbers import scale
from mock_specs import ROUNDINGS
from tflite_files import constant, invoke, model, operator, reference, subgraph, tensor


def once(**fields):
    return Rule(first_rounding=None, **fields)


def single(kind, tensors, options=None, **fields):
    """A model of one operator, whose output is the last tensor."""
    *operands, last = range(len(tensors))
    inputs = [index for index in operands if tensors[index].data is None]
    return model(subgraph(tensors, inputs, [last], operator(kind, operands, [last], options, **fields)))


def computed(rule, content, *inputs):
    (output,) = MockDevice(Spec(rule)).load(content)([np.array(values, np.int8) for values in inputs])
    return output.ravel().tolist()


def int8(shape, step=1.0, zero=0):
    return tensor(shape, "INT8", scale=step, zero=zero)


def random_case(kind, dtype, seed):
    random = np.random.default_rng(seed)
    limits = np.iinfo(dtype)
    middle = limits.min + 128

    def values(*shape):
        return random.integers(limits.min + 1, limits.max + 1, shape).astype(dtype)

    def activations(shape, step):
        zero = middle + int(random.integers(-30, 30))
        return tensor(shape, dtype.upper(), scale=step * random.uniform(0.7, 1.4), zero=zero)

    def layer(shape, axis, output_shape):
        steps = np.float32(2.0 ** random.integers(-9, -7, shape[axis] if dtype == "int8" else 1))
        weights = constant(values(*shape), dtype, scale=steps, zero=0 if dtype == "int8" else 120)
        weights.quantization.quantizedDimension = axis
        bias = constant(random.integers(-999, 999, shape[axis]), np.int32, scale=steps / 32)
        output = tensor(output_shape, dtype.upper(), scale=2.0 ** (-4 if axis else -2), zero=middle - 9)
        return [tensor(x.shape, dtype.upper(), scale=1 / 32, zero=middle + 7), weights, bias, output]

    x = activations((2, 9, 8, 24), 0.03)
    fused = {"fusedActivationFunction": seed % 4}
    window = {"strideH": 2, "strideW": 1, "padding": seed % 2, **fused}
    positions = (2, 4, 4) if seed % 2 else (2, 5, 8)
    if kind == "CONV_2D":
        tensors = layer((32, 3, 3, 24), 0, (*positions, 32))
        content = single(kind, tensors, "Conv2DOptions", dilationWFactor=2, **window)
    elif kind == "DEPTHWISE_CONV_2D":
        tensors = layer((1, 3, 3, 48), 3, (*positions, 48))
        content = single(kind, tensors, "DepthwiseConv2DOptions", dilationWFactor=2, depthMultiplier=2, **window)
    elif kind == "FULLY_CONNECTED":
        tensors = layer((20, 48), 0, (72, 20))
        tensors[-1].quantization.scale = [0.11]
        content = single(kind, tensors, "FullyConnectedOptions", **fused)
    elif kind in ("ADD", "SUB", "MUL"):
        tensors = [x, activations((8, 1), 0.02), activations(x.shape, 0.05)]
        content = single(kind, tensors, f"{kind.title()}Options", **fused)
    elif kind == "AVERAGE_POOL_2D":
        tensors = [x, tensor((*positions, 24), dtype.upper(), quantization=x.quantization)]
        content = single(kind, tensors, "Pool2DOptions", filterHeight=3, filterWidth=5, **window)
    elif kind == "MEAN":
        tensors = [x, constant([1, -2], np.int32), activations((2, 24), 0.01)]
        content = single(kind, tensors, "ReducerOptions")
    elif kind == "QUANTIZE":
        tensors = [x, tensor(x.shape, ("INT8", "UINT8")[seed % 2], scale=0.1, zero=60)]
        content = single(kind, tensors)
    else:
        step, zero = (1 / 128, middle) if kind == "TANH" else (1 / 256, limits.min)
        tensors = [x, tensor(x.shape, dtype.upper(), scale=step, zero=zero)]
        content = single(kind, tensors, "SoftmaxOptions", beta=1.5) if kind == "SOFTMAX" else single(kind, tensors)
    return content, [values(*made.shape) for made in tensors[:-1] if made.data is None]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", [*FAMILIES, "LOGISTIC", "TANH", "SOFTMAX"])
def test_each_operator_equals_litert(kind, dtype):
    for seed in range(4):
        content, inputs = random_case(kind, dtype, seed)
        (expected,) = invoke(reference(content), *inputs)
        np.testing.assert_array_equal(MockDevice(LITERT_LIKE).load(content)(inputs)[0], expected, strict=True)


@pytest.mark.parametrize("name", ["resnet8_int8", "kws_int8"])
def test_every_tensor_of_a_model_equals_litert(shared, name):
    content = (shared / "models" / f"{name}.tflite").read_bytes()
    interpreter = reference(content, experimental_preserve_all_tensors=True)
    x = np.random.default_rng(0).integers(-128, 128, interpreter.get_input_details()[0]["shape"], np.int8)
    invoke(interpreter, x)
    tensors = MockDevice(LITERT_LIKE).tensors(content, [x])
    assert len(tensors) > 12
    for index, array in tensors.items():
        np.testing.assert_array_equal(array, interpreter.get_tensor(index), strict=True)


@pytest.mark.parametrize("multiplier", ["fixed", "float32", "double"])
@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("up", [-2, -1, -1, 0, 2, 2, 3]),
        ("down", [-3, -2, -1, 0, 1, 2, 2]),
        ("away", [-3, -2, -1, 0, 2, 2, 3]),
        ("toward_zero", [-2, -1, -1, 0, 1, 2, 2]),
        ("even", [-2, -2, -1, 0, 2, 2, 2]),
        ("floor", [-3, -2, -2, 0, 1, 1, 2]),
        ("truncate", [-2, -1, -1, 0, 1, 1, 2]),
    ],
)
def test_roundings(multiplier, rounding, expected):
    quarters = np.array([-10, -6, -5, 0, 6, 7, 10])
    assert scale(quarters, 0.25, once(multiplier=multiplier, rounding=rounding)).tolist() == expected


@pytest.mark.parametrize(
    ("rule", "value", "real", "zero", "expected"),
    [
        (once(bits=8), 2560, 0.7, 0, [1790]),  # 179.2/256
        (once(bits=8), 2560, 0.6, 0, [1540]),  # 153.6/256
        (once(bits=8, cut=True), 2560, 0.6, 0, [1530]),
        (once(bits=8), 2560, 0.999, 0, [2560]),
        (once(bits=8, mantissa_saturates=True), 2560, 0.999, 0, [2550]),
        (once(bits=8), 4096, [0.6, 0.6 / 16], 0, [2464, 154]),
        (once(bits=8, shared_shift=True), 4096, [0.6, 0.6 / 16], 0, [2464, 160]),  # 9.6/256
        (once(bits=8), 3, 1000.0, 0, [3000]),
        (once(), 5, 0.25, 0, [1]),
        (Rule(), 5, 0.25, 0, [2]),  # 2.5, then 1.5
        (Rule(first_rounding="down"), 5, 0.25, 0, [1]),
        (once(), -1, 0.5, 10, [9]),
        (once(zero_point="before"), -1, 0.5, 10, [10]),
        (once(multiplier="float32", zero_point="before"), -1, 0.5, 10, [10]),
        (Rule(first_rounding="away", zero_point="between"), -3, 0.25, 10, [9]),  # -1.5, then 9
        (Rule(first_rounding="away", zero_point="before"), -3, 0.25, 10, [10]),  # 18.5, then 9.5
        (once(multiplier="float32", rounding="floor"), 2**25 - 1, 2.0**-25, 0, [1]),
        (once(multiplier="double", rounding="floor"), 2**25 - 1, 2.0**-25, 0, [0]),
        (once(), 3 * 2**39 - 1, 2.0**-40, 0, [1]),  # the product has 71 bits
        (once(rounding="floor"), -1, 2.0**-70, 0, [-1]),
    ],
)
def test_multipliers(rule, value, real, zero, expected):
    assert scale(np.array([value]), real, rule, zero).tolist() == expected


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (once(), [1, 39]),  # (600 + 600)/1024 and (600 + 39400)/1024
        (once(bias_after=True), [2, 39]),
        (once(accumulator=16), [1, 32]),
        (once(accumulator=16, wraps=True), [1, -25]),
        (once(accumulator=16, bias_after=True), [2, 39]),
        (once(accumulator=64, wraps=True), [1, 39]),
    ],
)
def test_biases_and_accumulators(rule, expected):
    weights, bias = constant([[6], [6]], np.int8, scale=1.0), constant([600, 39400], np.int32, scale=1.0)
    content = single("FULLY_CONNECTED", [int8((1, 1)), weights, bias, int8((1, 2), 1024.0)])
    assert computed(rule, content, [100]) == expected


@pytest.mark.parametrize(
    ("rule", "total", "difference"),
    [
        (once(add="fraction", add_size=3), 113, 38),  # weights of 6/8 and 3/8
        (once(add="fraction", add_size=3, add_cut=True), 100, 50),  # 6/8 and 2/8
        (once(add="parts", add_size=5), 105, 45),  # 5/5 and 2/5 of 0.75
    ],
)
def test_add_weights(rule, total, difference):
    for kind, expected in ("ADD", total), ("SUB", difference):
        content = single(kind, [int8((1,), 0.75), int8((1,), 0.35), int8((1,))])
        assert computed(rule, content, [100], [100]) == [expected]


@pytest.mark.parametrize(
    ("fields", "pooled", "mean"),
    [
        ({"average": "divide"}, 100, 50),
        ({"average": "mantissa", "average_bits": 8}, 100, 50),  # 171/512
        ({"average": "mantissa", "average_bits": 8, "average_cut": True}, 99, 49),  # 170/512
        ({"average": "fraction", "average_bits": 8}, 99, 50),  # 85/256, and 43/256 for the mean
    ],
)
def test_averages(fields, pooled, mean):
    rule = once(rounding="floor", **fields)
    window = {"filterHeight": 1, "filterWidth": 3, "strideH": 1, "strideW": 1, "padding": 1}
    pool = single("AVERAGE_POOL_2D", [int8((1, 1, 3, 1)), int8((1, 1, 1, 1))], "Pool2DOptions", **window)
    assert computed(rule, pool, [99, 100, 101]) == [pooled]
    halved = single("MEAN", [int8((3,)), constant([0], np.int32), int8((), 2.0)])
    assert computed(rule, halved, [99, 100, 101]) == [mean]


@pytest.mark.parametrize(("method", "expected"), [("divide", 0), ("scale_then_divide", 1)])
def test_a_mean_may_round_before_it_divides(method, expected):
    content = single("MEAN", [int8((2,)), constant([0], np.int32), int8((), 2.0)])
    assert computed(once(average=method), content, [0, 1]) == [expected]


@pytest.mark.parametrize(("table", "expected"), [("litert", [-59, 31]), ("piecewise", [-64, 32]), ("hard", [-51, 26])])
def test_tables(table, expected):
    content = single("LOGISTIC", [int8((2,), 0.5), int8((2,), 1 / 256, -128)])
    assert MockDevice(Spec(table=table)).load(content)([np.int8([-2, 1])])[0].tolist() == expected


def test_refusals():
    content, _ = random_case("MUL", "uint8", 0)
    for refused in "MUL", "uint8":
        with pytest.raises(ValueError, match=refused):
            MockDevice(Spec(refuses=(refused,))).load(content)
    with pytest.raises(ValueError, match="ABS"):
        MockDevice(Spec()).load(single("ABS", [int8((1,)), int8((1,))]))
    with pytest.raises(ValueError, match="float32"):
        MockDevice(Spec()).load(single("QUANTIZE", [tensor((1,)), int8((1,))]))


@pytest.mark.parametrize("name", OUTSIDERS)
def test_an_outsider_differs_in_its_family_alone(name):
    device = pickle.loads(pickle.dumps(OUTSIDERS[name]))
    differing = []
    for kind in FAMILIES:
        content, inputs = random_case(kind, "int8", 0)
        if not np.array_equal(device.load(content)(inputs), MockDevice(device.spec).load(content)(inputs)):
            differing.append(kind)
    assert differing == [device.family]


def test_draws_are_seeded_and_cover_the_space():
    specs = [draw_spec(seed) for seed in range(200)]
    assert specs == [draw_spec(seed) for seed in range(200)]
    seen = Counter(item for spec in specs for item in vars(spec.rule).items())
    options = {
        "multiplier": ("fixed", "float32", "double"),
        "rounding": ROUNDINGS,
        "first_rounding": (None, "up"),
        "zero_point": ("after", "before", "between"),
        "accumulator": (16, 32),
        "add": ("fraction", "parts"),
        "average": ("divide", "scale_then_divide", "mantissa", "fraction"),
        **dict.fromkeys(("cut", "shared_shift", "bias_after", "wraps"), (False, True)),
    }
    assert [(field, value) for field in options for value in options[field] if seen[field, value] < 10] == []
    rules = [spec.rule_for(family, "int8") for spec in specs for family in FAMILIES]
    assert {rule.bits for rule in rules} == set(range(8, 32))


def test_the_mocks_do_not_import_goldnn():
    check = "import sys, mock_devices; assert 'goldnn' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], cwd=Path(mock_devices.__file__).parent, check=True)
