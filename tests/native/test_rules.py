"""Rules from the whole space of parameters run as machine code, and give their definitions' bytes."""

import random

import numpy as np
import pytest
from native_layers import HOST_TARGETS, Layers, assert_equals_definition, compiled, layer

import goldnn
from goldnn.arithmetic import Rule
from goldnn.arithmetic.accumulator import Accumulator, Bias, Overflow
from goldnn.arithmetic.averages import Average, By, Order
from goldnn.arithmetic.families import CONTRACTION_FAMILIES
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import Carry, FixedPoint, FloatingPoint, Offset, Shift
from goldnn.arithmetic.weights import Weights

LITERT = goldnn.Profile.of("litert")


def any_rounding(rng, shifts=(Shift.OWN,)):
    mode = rng.choice([*Mode])
    offset = rng.choice([*Offset])
    if rng.random() < 0.3:
        return FloatingPoint(rng.choice([np.float32, np.float64]), mode, offset)
    return FixedPoint(
        mode,
        first=rng.choice([None, rng.choice([*Mode])]),
        bits=rng.choice([8, 31, rng.randint(8, 31)]),
        mantissa=rng.choice([Mode.AWAY, Mode.FLOOR]),
        carry=rng.choice([*Carry]),
        shift=rng.choice(shifts),
        zero_point=offset,
    )


def any_profile(seed):
    rng = random.Random(seed)
    bits = rng.choice([64, 32, 16, rng.randint(12, 22)])
    accumulator = Accumulator(bits, rng.choice([*Overflow]), rng.choice([*Bias]))
    size = rng.choice([{"fraction_bits": rng.randint(4, 31)}, {"bits": 9}, {"parts": 255}])
    width = rng.choice([{}, {"by": By.RECIPROCAL}, {"by": By.RECIPROCAL, "fraction_bits": rng.randint(6, 31)}])
    average = Average(order=rng.choice([*Order]), **width)
    rules = {
        **dict.fromkeys(CONTRACTION_FAMILIES, Rule(any_rounding(rng, [*Shift]), accumulator=accumulator)),
        **dict.fromkeys(["add", "sub"], Rule(any_rounding(rng), weights=rng.choice([None, Weights(**size)]))),
        **dict.fromkeys(["average_pool", "mean"], Rule(any_rounding(rng), average=average)),
        **dict.fromkeys(["mul", "requantize", "relu", "leaky_relu", "sum"], Rule(any_rounding(rng))),
    }
    return LITERT.override(rules)


def check(graph, inputs, target, profile):
    program = compiled(graph, target, profile)
    assert_equals_definition(graph, inputs, program(inputs, None), profile, profile.name)
    return program


@pytest.mark.sampled(7)
@pytest.mark.parametrize("kind", ["conv", "depthwise_conv", "dense", "wide_conv", "binary", "pool", "reduce"])
@pytest.mark.parametrize("batch", range(3))
def test_any_rule_runs_natively(kind, batch):
    for seed in range(12 * batch, 12 * batch + 12):
        graph, inputs = layer(kind, seed, ["int8", "uint8", "int8"][batch])
        profile = any_profile(f"{kind} {seed}")
        assert not check(graph, inputs, HOST_TARGETS[seed % len(HOST_TARGETS)], profile).declined, profile.name


@pytest.mark.parametrize("kind", ["conv", "dense", "binary", "pool", "reduce"])
def test_any_rule_on_16_bits(kind):
    for seed in range(6):
        check(*layer(kind, seed, "int16"), HOST_TARGETS[-seed % len(HOST_TARGETS)], any_profile(seed))


def check_every_step(seed, profile):
    """One weight of 1 and one of 127 take each channel's sum through every value that matters."""
    rng = np.random.default_rng(seed)
    builder = goldnn.graph.Builder()
    quantization = goldnn.graph.Quantization
    x = goldnn.graph.Tensor(np.dtype(np.int8), (1, 256, 128, 2), quantization(0.0213, 0))
    scales = rng.uniform(0.002, 0.03, 19).astype(np.float32)
    weights = np.tile(np.array([127, 1], np.int8), (19, 1, 1, 1))
    operands = (
        goldnn.graph.Tensor.constant(weights, quantization(scales, 0, axis=0)),
        goldnn.graph.Tensor.constant(rng.integers(-9000, 9000, 19).astype(np.int32)),
    )
    out = goldnn.graph.Tensor(np.dtype(np.int8), None, quantization(0.0371, int(rng.integers(-128, 100))))
    clamp = [(0.0, 6.0), (-np.inf, np.inf)][seed % 3 > 0]
    graph = builder.graph([x], [builder.apply("conv", x, *operands, out=out, clamp=clamp)])
    inputs = [np.stack(np.mgrid[-128:128, 0:128], axis=-1)[None].astype(np.int8)]
    assert not check(graph, inputs, HOST_TARGETS[0], profile).declined


@pytest.mark.parametrize("batch", range(4))
def test_every_step_of_every_channel(batch):
    for seed in range(25 * batch, 25 * batch + 25):
        check_every_step(seed, any_profile(seed))


@pytest.mark.parametrize("offset", Offset)
@pytest.mark.parametrize("first", [Mode.AWAY, Mode.TRUNCATE])
@pytest.mark.parametrize("mode", [Mode.EVEN, Mode.TOWARD_ZERO])
def test_every_step_under_rules_that_take_two_multipliers(mode, first, offset):
    for seed, overflow in enumerate(Overflow):
        rule = Rule(FixedPoint(mode, first, zero_point=offset), accumulator=Accumulator(15, overflow, Bias.LATE))
        check_every_step(seed + 1, LITERT.override({"conv": rule}))


def to_odd(x, multiplier):
    fraction, exponent = np.frexp(multiplier)
    product = x * np.round(fraction * 2**12).astype(np.int64)
    shift = np.clip(12 - exponent.astype(np.int64), 0, 62)
    product |= (product & ((1 << shift) - 1) != 0) << shift
    return product >> shift


def with_zero_point(x, multiplier, zero_point):
    return np.where(multiplier > 0.01, np.round(x * multiplier + zero_point), np.floor(x * multiplier) + zero_point)


def one_by_one(x, multiplier):
    return np.vectorize(lambda each, factor: int(each * factor))(x, multiplier)


@pytest.mark.parametrize(("function", "is_native"), [(to_odd, True), (with_zero_point, True), (one_by_one, False)])
@pytest.mark.parametrize("kind", ["conv", "mul"])
def test_a_registered_rounding_is_machine_code_where_it_can_be_traced(function, is_native, kind):
    goldnn.register_rounding(function.__name__, function)
    layers = Layers(3, "int8")
    x = layers.input(1, 5, 6, 21)
    if kind == "conv":
        layers.conv(x, 37)
    else:
        layers.apply("mul", x, layers.input(*x.dims), out=layers.tensor(0.05))
    profile = LITERT.override({kind: function.__name__})
    program = check(layers.graph(), [*layers.feeds.values()], HOST_TARGETS[0], profile)
    assert bool(program.declined) != is_native


def test_a_registered_rounding_that_has_changed_is_compiled_again():
    layers = Layers(1, "int8")
    x = layers.input(1, 4, 4, 8)
    for _ in range(15):
        layers.weighted("conv", x, (8, 1, 1, 8), 0, 8)
    for function in (np.floor, np.ceil):
        goldnn.register_rounding("changing", lambda x, multiplier, function=function: function(x * multiplier))
        profile = LITERT.override({"conv": "changing"})
        inputs = [*layers.feeds.values()]
        outputs = goldnn.Session(layers.graph(), arithmetic=profile).run(*inputs)
        assert_equals_definition(layers.graph(), inputs, outputs, profile)


@pytest.mark.parametrize("offset", Offset)
@pytest.mark.parametrize("mode", Mode)
def test_float32_products_on_and_beside_every_tie(mode, offset):
    """Each channel's multiplier puts a sum of 1 on a tie, or on the float next to it."""
    ties = np.float32([0.5, 1, 1.5, 2.5, 7.5, 8, 16.5])
    scales = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(99))])
    builder = goldnn.graph.Builder()
    x = goldnn.graph.Tensor(np.int8, (1, 1, 9, 1), goldnn.graph.Quantization(1, 0))
    ones = np.ones((len(scales), 1, 1, 1), np.int8)
    weights = goldnn.graph.Tensor.constant(ones, goldnn.graph.Quantization(scales, 0, axis=0))
    outs = [goldnn.graph.Tensor(np.int8, None, goldnn.graph.Quantization(1, zero)) for zero in (0, 3, -8)]
    graph = builder.graph([x], [builder.apply("conv", x, weights, out=out) for out in outs])
    profile = LITERT.override({"conv": Rule(FloatingPoint(np.float32, mode, offset))})
    assert not check(graph, [np.arange(-4, 5, dtype=np.int8).reshape(x.shape)], HOST_TARGETS[0], profile).declined


@pytest.mark.parametrize("operator", ["add", "sub"])
@pytest.mark.parametrize(
    "rule",
    [
        "fixed(mode=even)/weights(fraction-bits=8)",
        "fixed(mode=truncate)/weights(fraction-bits=16)",
        "fixed(mode=even, first=away, bits=12, zero-point=before)/weights(parts=255)",
    ],
)
def test_sums_with_uneven_ties_take_a_layers_epilogue_for_every_pair_of_bytes(operator, rule):
    builder = goldnn.graph.Builder()
    quantization = goldnn.graph.Quantization
    a = goldnn.graph.Tensor(np.int8, (256, 256), quantization(0.031, -7))
    b = goldnn.graph.Tensor(np.int8, (256, 256), quantization(0.052, 20))
    out = goldnn.graph.Tensor(np.int8, None, quantization(0.061, 3))
    graph = builder.graph([a, b], [builder.apply(operator, a, b, out=out)])
    inputs = [*np.mgrid[-128:128, -128:128].astype(np.int8)]
    for target in HOST_TARGETS:
        (part,) = check(graph, inputs, target, LITERT.override({operator: rule})).parts
        assert any(step.kernel.name.startswith("weighted") for step in part.image.calls)


@pytest.mark.parametrize("kind", ["conv", "depthwise_conv", "dense", "binary", "pool", "reduce"])
@pytest.mark.parametrize("name", ["vx", "vx-0x88"])
def test_an_npus_kernels_run_natively(kind, name):
    for seed in range(8):
        graph, inputs = layer(kind, seed, ["int8", "uint8"][seed % 4 == 3])
        assert not check(graph, inputs, HOST_TARGETS[seed % len(HOST_TARGETS)], goldnn.Profile.of(name)).declined


@pytest.mark.parametrize("zero_point", [-128, -1, 0])
@pytest.mark.parametrize("steps", [64, 100.5])
@pytest.mark.parametrize("limit", [2**22, 2**23])
def test_a_float32_product_on_both_sides_of_where_a_sums_bits_stop_being_a_float(limit, steps, zero_point):
    """Each channel's sums are its bias plus every byte, and one at the limit is so many steps of the result."""
    quantization = goldnn.graph.Quantization
    x = goldnn.graph.Tensor(np.dtype(np.int8), (256, 1), quantization(1))
    inputs = [np.arange(-128, 128, dtype=np.int8)[:, None]]
    scales = np.float32([steps / limit] * 2 + [1 / 4] * 2)
    weights = goldnn.graph.Tensor.constant(np.ones((4, 1), np.int8), quantization(scales, 0, axis=0))
    for peak in (limit - 1, limit + 99):
        builder = goldnn.graph.Builder()
        bias = goldnn.graph.Tensor.constant(np.int32([peak - 128, 128 - peak, 0, 301]))
        out = goldnn.graph.Tensor(np.dtype(np.int8), None, quantization(1, zero_point))
        graph = builder.graph([x], [builder.apply("dense", x, weights, bias, out=out)])
        assert not check(graph, inputs, HOST_TARGETS[0], goldnn.Profile.of("onnxruntime")).declined
