"""Each layer is computed again from its files alone."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from vector_checker import check_layer, read_manifest

import goldnn
from goldnn.arithmetic import PROFILES, names
from goldnn.arithmetic.measured import Coding, Site, Table
from goldnn.cases.generator import generate
from goldnn.diagnose import cut_vectors
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.graph.tensor import int32
from goldnn.ops.values import RELU

LAYERS = ("conv", "depthwise", "transpose_conv", "dense", "matmul")
RESCALING = (*LAYERS, "add", "sub", "mul", "requantize", "relu", "mean", "sum")


def every_kind(dtype, ties):
    """A graph of each operator that has a formula. With `ties`, scales are powers of two, so that modes show."""
    rng = np.random.default_rng(ties)
    builder = Builder()
    limits = np.iinfo(dtype)
    weight_type = np.uint8 if dtype == np.uint8 else np.int8
    outputs = []

    def scale(size, count=None):
        return size * (rng.choice([1, 2], count) if ties else rng.uniform(1, 2, count))

    def tensor(size, shape=None):
        zero_point = 0 if dtype == np.int16 else limits.min + int(rng.integers(110, 146))
        return Tensor(dtype, shape, Quantization(scale(size), zero_point))

    def values(shape, like, reach):
        return (like + rng.integers(-reach, reach + 1, shape)).astype(dtype)

    def weights(shape, axis):
        zero_point = 131 if dtype == np.uint8 else 0
        reach = 3 if ties else 120
        quantization = Quantization(scale(2 ** (-2 if ties else -9), shape[axis]), zero_point, axis=axis)
        return Tensor.constant((zero_point + rng.integers(-reach, reach + 1, shape)).astype(weight_type), quantization)

    def bias(count):
        return Tensor.constant(
            rng.integers(-1, 2, count, np.int32) * rng.integers(60 if ties else 5000, dtype=np.int32)
        )

    def add(op, *operands, **attributes):
        outputs.append(builder.apply(op, *operands, out=attributes.pop("out", tensor(2**-3)), **attributes))

    x = tensor(2**-4, (1, 4, 3, 4))
    y = tensor(2**-5, (3, 1))
    add("conv", x, weights((4, 2, 3, 2), 0), bias(4), padding="same", stride=(2, 1), dilation=(2, 1), clamp=RELU)
    add("depthwise_conv", x, weights((1, 3, 2, 8), 3), bias(8), padding=((1, 0), (0, 2)), stride=2)
    add("transpose_conv", x, weights((2, 3, 2, 4), 0), bias(2), padding="same", stride=(2, 1))
    add("dense", x, weights((5, 6), 0), bias(5))
    add("matmul", x, weights((2, 3), 0), transpose_a=True, transpose_b=True)
    add("add", x, y, clamp=RELU)
    add("sub", y, x)
    add("mul", x, y)
    add("convert", x)
    add("average_pool", x, size=(3, 2), padding="same")
    add("average_pool", x, size=(9, 2), stride=2, padding="same", count_padding=True, out=x.blank())
    add("max_pool", x, size=2, padding="same", clamp=RELU, out=x.blank())
    add("reduce", x, int32([1]), kind="mean", out=x.blank())
    add("reduce", x, int32([0, 2]), kind="mean", keep_dims=True)
    add("reduce", x, int32([1, 2]), kind="sum")
    if dtype != np.int16:
        add("clamp", x)
        add("tanh", x, out=Tensor(dtype, None, Quantization(1 / 128, limits.min + 128)))
    reach = 20_000 if dtype == np.int16 else 100
    return builder.graph([x, y], outputs), [values(each.shape, each.zero_point, reach) for each in (x, y)]


def check(folder, graph, inputs, profile, registered=None):
    cut_vectors(graph, inputs, arithmetic=profile).save(folder)
    layers = read_manifest(folder)["layers"]
    golden = goldnn.Session(graph, engine="reference", arithmetic=profile).run(*inputs)
    for layer, expected in zip(layers, golden, strict=True):
        assert layer["formula"], (layer["computes"], layer["rule"])
        assert check_layer(folder, layer, registered)["output"].tolist() == expected.tolist()
    return layers


@pytest.mark.sampled(8)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("profile", PROFILES)
def test_the_built_in_profiles(tmp_path, profile, dtype):
    check(tmp_path, *every_kind(dtype, ties=False), profile)


ROUNDINGS = [
    "short",
    "two-step/wrap",
    "fixed(bits=8, mantissa=floor, mode=floor)",
    "fixed(bits=16, mode=even, zero-point=before)",
    "fixed(bits=3, carry=keep, mode=toward-zero, zero-point=between)",
    "fixed(bits=12, first=truncate, mode=down)",
    "fixed(first=even, mode=away, zero-point=before)",
    "fixed(first=away, mode=truncate, zero-point=between)",
    "float32(mode=ceiling)/reciprocal",
    "float32(mode=even, zero-point=between)",
    "float64(mode=toward-zero, zero-point=before)",
    "to-odd",
]
ACCUMULATORS = [
    "accumulator(bits=13)",
    "accumulator(bits=9, overflow=wrap, bias=outside)",
    "accumulator(bits=40, bias=late)",
    "accumulator(bits=10, overflow=wrap, bias=late-limited)",
]
WEIGHTS = [
    "weights(fraction-bits=6)",
    "weights(bits=36, mode=floor)",
    "weights(parts=100)",
    "weights(parts=255, divides=true)",
]
AVERAGES = [
    f"average({by}, order={order})"
    for order in ("folded", "beside", "first", "last", "stored")
    for by in ("by=division", "by=reciprocal", "by=reciprocal, fraction-bits=9")
]


@pytest.fixture
def to_odd(monkeypatch):
    """Registers a rounding, and gives the same in plain numbers."""

    def on_arrays(x, multiplier):
        product = x * np.floor(multiplier * 2**30).astype(np.int64)
        return (product >> 30) | (product % 2**30 != 0)

    def on_numbers(x, multiplier, zero_point):
        whole, rest = divmod(int(x) * math.floor(multiplier * 2**30), 2**30)
        return Fraction(whole | bool(rest)) + zero_point

    monkeypatch.setattr(names, "REGISTERED", {})
    goldnn.register_rounding("to-odd", on_arrays)
    return on_numbers


@pytest.mark.sampled(8)
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("rounding", [*ROUNDINGS, "float32(bits=5)"])
def test_each_rounding(tmp_path, rounding, ties, to_odd):
    profile = PROFILES["litert"].override(dict.fromkeys(RESCALING, rounding))
    check(tmp_path, *every_kind(np.int8, ties), profile, to_odd)


@pytest.mark.parametrize("bias", ["float32", "float32-cut"])
def test_a_bias_that_is_too_long_for_float32(tmp_path, bias):
    """Under a multiplier of 2^-20, the biases are 3 short of a tie, and float32 holds every eighth number."""
    builder = Builder()
    x = Tensor(np.int8, (1, 1), Quantization(1.0))
    weights = Tensor.constant(np.zeros((2, 1), np.int8), Quantization(2.0**-20))
    biases = Tensor.constant(np.array([1, -1], np.int32) * ((201 << 19) - 3))
    graph = builder.graph([x], [builder.apply("dense", x, weights, biases, like=x)])
    profile = PROFILES["litert"].override({"dense": f"fixed(mode=away)/accumulator(bias={bias})"})
    inputs = [np.zeros(x.shape, np.int8)]
    check(tmp_path, graph, inputs, profile)
    steps = 101 if bias == "float32" else 100
    assert goldnn.Session(graph, arithmetic=profile).run(*inputs)[0].tolist() == [[steps, -steps]]


@pytest.mark.sampled(10)
@pytest.mark.parametrize("number", range(4 * len(AVERAGES)))
def test_accumulators_weights_and_averages(tmp_path, number, to_odd):
    rounding = ROUNDINGS[(number + number // len(ROUNDINGS)) % len(ROUNDINGS)]
    parts = {LAYERS: ACCUMULATORS, ("add", "sub"): WEIGHTS, ("average_pool", "mean"): AVERAGES}
    rules = {key: f"{rounding}/{choices[number % len(choices)]}" for keys, choices in parts.items() for key in keys}
    check(tmp_path, *every_kind(np.uint8, ties=number % 7 < 3), PROFILES["litert"].override(rules), to_odd)


def test_a_narrow_device_has_its_widths_and_one_shift(tmp_path):
    profile = PROFILES["litert"].override({"conv": "fixed(bits=10, shift=shared)/accumulator(bits=14)"})
    conv, *_ = check(tmp_path, *every_kind(np.int8, ties=False), profile)
    arrays = check_layer(tmp_path, conv)
    assert [conv["arrays"][name]["bits"] for name in ("multiplier", "accumulator")] == [10, 14]
    assert len(set(arrays["shift"])) == 1 < len(set(arrays["multiplier"]))
    assert abs(arrays["accumulator"]).max() in (2**13 - 1, 2**13)


def test_int16_sums_that_align_by_shifts(tmp_path):
    builder = Builder()
    a, b, out = (Tensor(np.int16, (40,), Quantization(scale)) for scale in (2**-8, 2**-10, 2**-8))
    builder.apply("sub", a, b, out=out, by_shifts=True)
    inputs = np.random.default_rng(0).integers(-20_000, 20_000, (2, 40), np.int16)
    (layer,) = check(tmp_path, builder.graph([a, b], [out]), [*inputs], "litert")
    assert check_layer(tmp_path, layer)["input_1_right_shift"] == 2


def test_a_measured_table_takes_the_place_of_the_multiplier(tmp_path):
    builder = Builder()
    x, out = (Tensor(np.int8, (3,), Quantization(scale)) for scale in (0.5, 0.25))
    builder.apply("convert", x, out=out)
    values = tuple(range(127, -129, -1))
    table = Table(Site.of("convert", {}, Coding("int8", 0.5, 0), Coding("int8", 0.25, 0)), values)
    profile = PROFILES["litert"].with_tables([table])
    (layer,) = check(tmp_path, builder.graph([x], [out]), [np.array([-128, 0, 9], np.int8)], profile)
    assert layer["arrays"].keys() == {"input", "output", "table"}
    assert tuple(check_layer(tmp_path, layer)["table"]) == values


def test_an_operator_of_several_steps_shows_the_one_that_computes(tmp_path):
    builder = Builder()
    builder.origin = goldnn.graph.Origin(0, "NCHW_CONV")
    x, out = (Tensor(np.int8, shape, Quantization(0.5), index=n) for n, shape in enumerate([(1, 2, 3, 4), None]))
    weights = Tensor.constant(np.array([[[[1, -2]]]], np.int8), Quantization(0.3))
    result = builder.apply("conv", builder.transpose(x, (0, 2, 3, 1)), weights)
    builder.apply("transpose", result, int32((0, 3, 1, 2)), out=out)
    cut_vectors(builder.graph([x], [out])).save(tmp_path)
    layers = read_manifest(tmp_path)["layers"]
    whole, step = (check_layer(tmp_path, layer) for layer in layers)
    assert [layer["name"] for layer in layers] == ["op000", "op000_1"]
    assert whole["output"].tolist() == step["output"].transpose(0, 3, 1, 2).tolist() and "accumulator" in step


KINDS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "ADD", "MUL", "MEAN"]


@pytest.mark.parametrize(("kind", "dtype"), list(itertools.product(KINDS, ["int8", "int16"])))
def test_generated_cases(tmp_path, kind, dtype):
    small = (case for seed in range(99) if (case := generate(kind, dtype, seed)).expected[0].size < 400)
    for case in itertools.islice(small, 3):
        cut_vectors(case, case.inputs).save(tmp_path)
        layer = read_manifest(tmp_path)["layers"][-1]
        assert "accumulator" in layer["arrays"] or layer["arrays"]["output"]["float"]
        assert check_layer(tmp_path, layer)["output"].tolist() == case.expected[0].tolist()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_each_kernel_of_an_npu(tmp_path, dtype):
    """The built-in profiles choose among them by shapes that these operators do not all have."""
    chip = goldnn.Profile.of("vx")
    sums, pools = (chip.rule(f"{family}.{np.dtype(dtype)}").kernels for family in ("add", "average_pool"))
    for number, pool in enumerate(pools):
        rules = dict.fromkeys(("add", "sub"), sums[number % len(sums)]) | dict.fromkeys(("average_pool", "mean"), pool)
        check(tmp_path / str(number), *every_kind(dtype, ties=False), chip.override(rules))
