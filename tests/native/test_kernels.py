"""Each kernel against its definition, on every target that this CPU can run."""

import numpy as np
import pytest
from native_layers import HOST_TARGETS, KINDS, Layers, assert_equals_definition, compiled, layer, specialized

from goldnn.arithmetic import PROFILES, Profile
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native.code import assembly
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.targets import TARGETS, Target
from goldnn.native.targets.x86 import Avx512Vnni, AvxVnni
from goldnn.ops.values import NO_CLAMP, RELU

every_target = pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)


def check(graph, inputs, target, arithmetic="litert", what=""):
    program = compiled(graph, target, arithmetic)
    assert not program.declined, what
    assert_equals_definition(graph, inputs, program(inputs, None), arithmetic, what)
    return [step.kernel for step in program.parts[0].image.calls]


@every_target
@pytest.mark.parametrize("kind", KINDS)
def test_kernel_equals_definition(kind, target):
    first = 100 * HOST_TARGETS.index(target)
    for seed in range(first, first + 10):
        check(*layer(kind, seed), target, what=f"seed {seed}")


@every_target
def test_every_tail_of_channels_and_pixels(target):
    for count in range(1, 2 * target.lanes + 2):
        layers = Layers(count, "int8")
        x = layers.input(1, 1, count, count)
        layers.weighted("conv", x, (count, 1, 1, count), 0, count)
        layers.weighted("depthwise_conv", x, (1, 3, 3, count), 3, 9, padding="same")
        layers.apply("add", x, layers.input(*x.dims))
        layers.apply("tanh", x)
        check(layers.graph(), list(layers.feeds.values()), target, what=f"{count} channels and pixels")


@pytest.mark.parametrize("profile", PROFILES)
def test_every_profile_runs_natively(profile):
    for seed, kind in enumerate(
        ["conv", "depthwise_conv", "dense", "binary", "unary", "quantize", "pool", "reduce"] * 2
    ):
        graph, inputs = layer(kind, seed, ["int8", "uint8"][seed // 8])
        check(graph, inputs, HOST_TARGETS[seed % 2 * -1], profile, f"{kind} {seed}")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_winograd_is_used_where_it_pays_and_survives_extreme_sums(dtype):
    target = TARGETS["generic"]
    layers = Layers(0, dtype)
    x = layers.input(1, 9, 11, 512)
    layers.weighted("conv", x, (16, 3, 3, 512), 0, 9 * 512 * (1 if dtype == "float32" else 10**4), padding="same")
    if dtype != "float32":
        layers.feeds[x][...] = x.limits[1]
        layers.builder.nodes[0].inputs[1].value[:8] = x.limits[0]
    kernels = check(layers.graph(), list(layers.feeds.values()), target)
    assert any(kernel.name.startswith("winograd") for kernel in kernels)


@every_target
@pytest.mark.parametrize("op", ["add", "sub", "mul"])
def test_every_pair_of_bytes(op, target):
    for seed in range(4):
        layers = Layers(seed, ["int8", "uint8"][seed % 2])
        a = layers.input(256, 256)
        b = layers.input(256, 256)
        layers.apply(op, a, b, out=layers.tensor(layers.scale() * (1 + seed)), clamp=[NO_CLAMP, RELU][seed // 2])
        check(layers.graph(), [each.astype(layers.dtype) for each in np.indices((256, 256))], target)


def every_sum(multipliers, bias, zero_point, clamp):
    """A layer whose sums take every value from bias - 32,000 to bias + 32,000, so that it crosses every step."""
    sums = np.arange(-32000, 32000)
    coarse, fine = np.divmod(sums, 127)
    x = Tensor(np.int8, (len(sums), 3), Quantization(1.0))
    weights = Tensor.constant(np.tile(np.int8([1, 127, 127]), (len(bias), 1)), Quantization(multipliers, 0, 0))
    builder = Builder()
    out = Tensor(np.int8, None, Quantization(0.9999999, zero_point))
    builder.apply("dense", x, weights, Tensor.constant(np.int32(bias)), out=out, clamp=clamp)
    return builder.graph([x], [out]), [np.stack([fine, coarse // 2, coarse - coarse // 2], axis=1).astype(np.int8)]


@every_target
@pytest.mark.parametrize("rule", ["two-step", "two-step-up", "one-step", "short", "float64", "float32-even"])
def test_rescaling_steps_at_the_very_same_sums(rule, target):
    rng = np.random.default_rng(0)
    profile = Profile.of("litert").override({"dense": rule})
    for exponents in ([-7.9, -4], [-13, -8], [-2, 6], [-34, -15]):
        for zero_point, clamp in ((-128, RELU), (5, NO_CLAMP)):
            multipliers = 2 ** rng.uniform(*exponents, 16)
            # Each channel's sums are centered on a step, however far away its multiplier puts that.
            bias = np.clip((rng.integers(-2, 3, 16) + 0.5) / multipliers, -(2**30), 2**30)
            if exponents[0] == -7.9 and clamp == RELU:
                bias = np.full(16, 31000)
            check(*every_sum(multipliers, bias, zero_point, clamp), target, profile, f"{exponents} {zero_point}")


@every_target
def test_a_range_of_one_step_keeps_its_threshold(target):
    multipliers = np.geomspace(0.01, 0.99, 32)
    for clamp in ((-1.0, 0.0), (0.0, 1.0), (-2.0, -1.0)):
        check(*every_sum(multipliers, np.zeros(32), 0, clamp), target)


@every_target
def test_a_bias_beyond_32_bits_stays_native(target):
    x = Tensor(np.int16, (40, 1), Quantization(1.0))
    weights = Tensor.constant(np.int8([[127], [-127], [5]]), Quantization([1e-7, 3e-8, 0.01], 0, 0))
    builder = Builder()
    out = Tensor(np.int16, None, Quantization(1.0))
    builder.apply("dense", x, weights, Tensor.constant(np.int64([2**36, -(2**38), 7])), out=out)
    inputs = [np.linspace(-32768, 32767, 40).astype(np.int16)[:, None]]
    check(builder.graph([x], [out]), inputs, target, Profile.of("litert").override({"dense": "short"}))


@pytest.mark.parametrize(
    ("rule", "target"), [*zip(["two-step", "one-step", "short", "float64"], HOST_TARGETS[::-1] * 4, strict=False)]
)
@pytest.mark.parametrize(("weight_type", "depth"), [(np.int8, 1500), (np.int16, 200), (np.int16, 700)])
def test_int16_products_at_the_ends_of_their_range(weight_type, depth, rule, target):
    rng = np.random.default_rng(depth)
    least = np.iinfo(weight_type).min
    x = rng.integers(-(2**15), 2**15, (5, depth), np.int16)
    w = rng.integers(least, -least, (19, depth), weight_type)
    x[:2] = [[-(2**15)], [2**15 - 1]]
    w[:2] = [[least], [~least]]
    a = Tensor(np.int16, x.shape, Quantization(1.0))
    b = Tensor(weight_type, w.shape, Quantization(1.0))
    builder = Builder()
    # The largest sums just reach the end of one result's range, and the ordinary ones fill that of the other.
    coarse, fine = (Tensor(np.int16, None, Quantization(-least * factor)) for factor in (depth * 1.01, depth**0.5))
    builder.apply("matmul", a, b, transpose_b=True, out=coarse)
    bias = Tensor.constant(rng.integers(-(2**33), 2**33, 19))
    builder.apply("dense", a, b.holding(w), bias, out=fine, clamp=RELU)
    profile = Profile.of("litert").override({"dense": rule, "matmul": rule})
    check(builder.graph([a, b], [coarse, fine]), [x, w], target, profile)


def test_a_mean_whose_product_with_the_multiplier_passes_64_bits():
    x = Tensor(np.int16, (2, 300_000), Quantization(1.0))
    builder = Builder()
    out = builder.apply("reduce", x, Tensor.constant(np.int32([1])), kind="mean")
    program = compiled(builder.graph([x], [out]), HOST_TARGETS[0])
    assert not program.declined
    assert program([np.int16([[-31_000], [30_000]]).repeat(300_000, 1)], None)[0].tolist() == [-31_000, 30_000]


def test_sums_that_may_overflow_are_left_to_the_definition():
    x = Tensor(np.int8, (1, 70_000), Quantization(1.0, 127))
    builder = Builder()
    weights = Tensor.constant(np.full((1, 70_000), -128, np.int8), Quantization(2.0**-25))
    graph = builder.graph([x], [builder.apply("dense", x, weights, out=Tensor(np.int8, None, Quantization(1.0)))])
    program = compiled(graph, HOST_TARGETS[0])
    assert list(program.declined.values()) == ["its sums may pass 32 bits"]
    assert program([np.full(x.dims, -128, np.int8)], None)[0].item() == round(70_000 * 255 * 128 / 2**25)


@every_target
@pytest.mark.parametrize("op", ["exp", "log", "tanh", "logistic"])
def test_float_functions_keep_their_precision_everywhere(op, target):
    magnitudes = np.concatenate([np.geomspace(1e-44, 3e38, 3000), np.linspace(0, 110, 3000), [np.inf, np.nan]])
    values = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    builder = Builder()
    x = Tensor(np.float32, values.shape)
    program = compiled(builder.graph([x], [builder.apply(op, x)]), target)
    assert not program.declined
    with np.errstate(all="ignore"):
        wide = values.astype(float)
        expected = (1 / (1 + np.exp(-wide)) if op == "logistic" else getattr(np, op)(wide)).astype(np.float32)
    np.testing.assert_allclose(program([values], None)[0], expected, rtol=1e-6, atol=1e-38)


@every_target
@pytest.mark.parametrize("length", [8, 16, 32, 256])
def test_every_byte_is_looked_up_in_vectors_of_any_width(length, target):
    builder = Builder()
    x = Tensor(np.int8, (length,), Quantization(0.37, 3))
    real = builder.apply("sin", builder.apply("convert", x, out=Tensor(np.float32)))
    graph = builder.graph([x], [builder.apply("convert", real, out=Tensor(np.int8, None, Quantization(1 / 127, 0)))])
    program = compiled(graph, target)
    assert program.parts[0].image.calls[0].kernel.name.startswith("table")
    for values in np.random.default_rng(0).permutation(256).astype(np.int8).reshape(-1, length):
        assert_equals_definition(graph, [values], program([values], None), "litert", "")


class EmulatedAvxVnni(AvxVnni):
    dot = Target.dot


class EmulatedAvx512Vnni(Avx512Vnni):
    """A CPU without AVX-512 also lacks its packing and rounding, so those take their plain forms too."""

    dot = Target.dot
    narrow = Target.narrow
    narrow_floats = Target.narrow_floats
    rounds_down = False


@pytest.mark.skipif(TARGETS["avx2"] not in HOST_TARGETS, reason="needs AVX2")
@pytest.mark.parametrize("emulated", [EmulatedAvxVnni, EmulatedAvx512Vnni])
def test_vnni_kernels_are_exact_on_a_cpu_without_it(emulated):
    target = emulated("emulated", TARGETS["avx2"].features)
    for seed, kind in enumerate(["conv", "depthwise_conv", "dense"] * 2):
        check(*layer(kind, seed, ["int8", "uint8"][seed % 2]), target)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("avx512-vnni", "vpdpbusd"),
        ("avx-vnni", "vpdpbusd"),
        ("avx2", "vpmaddwd"),
        ("neon-dot", "sdot"),
        ("neon", "smlal"),
    ],
)
@pytest.mark.parametrize("shape", [(56, 24, 144), (14, 384, 64), (7, 960, 320), (1, 1280, 1000)])
def test_the_inner_loop_multiplies_without_spilling(name, instruction, shape):
    (size, inputs, outputs) = shape
    layers = Layers(0, "int8")
    layers.weighted("conv", layers.input(1, size, size, inputs), (outputs, 1, 1, inputs), 0, inputs)
    (image,) = partition(rewrite(specialized(layers.graph())), TARGETS[name], 1).parts
    kernel = next(step.kernel for step in image.calls if step.kernel.dot)
    blocks = assembly(kernel.text, TARGETS[name]).split("\n.LBB")
    (block,) = (block for block in blocks if instruction in block)
    label = block.partition(":")[0]
    inner = block[: block.index(f".LBB{label}\n")]
    assert instruction in inner
    assert "rsp" not in inner and "[sp" not in inner
