"""Elementwise nodes in a layer's epilogue, and quantizing at the end of a formula."""

import numpy as np
import pytest
from native_layers import HOST_TARGETS, Layers, assert_equals_definition, compiled

from goldnn import Session
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native.rewrites import tails

PROFILE = "onnxruntime"
KINDS = ["conv", "wide_conv", "depthwise_conv", "transpose_conv", "dense", "matmul"]


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(tails, "MIN_SIZE", 0)
    monkeypatch.setattr(tails, "MIN_CHANNELS", 0)


def kernels(program):
    return [call.kernel.name for part in program.parts for call in part.image.calls]


def rebuilt(layers, real=False):
    """A builder with the one layer, and its result. A real result has the stored values' sums, scaled."""
    builder = Builder()
    (node,) = layers.graph().nodes
    like = Tensor(np.float32) if real else node.outputs[0].blank()
    return builder, builder.apply(node.op, *node.inputs, like=like, **node.attributes)


def float_tail(builder, x, channels, layers):
    by_channel = Tensor.constant(layers.rng.normal(size=channels).astype(np.float32))
    steps = {
        "none": lambda: x,
        "leaky": lambda: builder.apply("leaky_relu", x, alpha=0.1),
        "prelu": lambda: builder.apply("prelu", x, by_channel),
        "twice": lambda: builder.apply("mul", x, builder.apply("add", x, by_channel)),
    }
    y = steps[layers.pick(*steps)]()
    y = builder.apply("clamp", y, clamp=layers.pick((0.0, np.inf), (-1.25, 6.25), (0.5, 3.0), (-np.inf, np.inf)))
    dtype = layers.pick(np.int8, np.uint8, np.int16, np.float32)
    quantization = None if dtype is np.float32 else Quantization(layers.pick(0.5, 0.03), 7)
    return builder.apply("convert", y, like=Tensor(dtype, None, quantization))


def with_tail(kind, seed):
    form = "real" if seed % 3 else "table"
    layers = Layers(seed, ("int8", "uint8")[seed % 2])
    getattr(layers, kind)()
    builder, x = rebuilt(layers, real=form == "real")
    if form == "table":
        gate = builder.apply("logistic", x, like=Tensor(x.dtype, None, Quantization(1 / 256, x.limits[0])))
        out = builder.apply("mul", x, gate, like=Tensor(layers.pick(np.int8, np.uint8), None, Quantization(0.05, 9)))
    else:
        out = float_tail(builder, x, layers.outputs[0].shape[-1], layers)
    return builder.graph([*layers.feeds], [out]), [*layers.feeds.values()]


def check_tail(kind, seed, target):
    graph, inputs = with_tail(kind, seed)
    program = compiled(graph, target, PROFILE)
    assert_equals_definition(graph, inputs, program(inputs, None), PROFILE, f"seed {seed}")
    assert not program.declined
    return any(name.startswith(("gemm", "depthwise", "winograd")) and "+" in name for name in kernels(program))


@pytest.mark.parametrize("kind", KINDS)
def test_a_tail_changes_no_bit(kind):
    first = 6 * KINDS.index(kind)
    seeds = range(first, first + 6)
    assert sum(check_tail(kind, seed, HOST_TARGETS[seed // 2 % len(HOST_TARGETS)]) for seed in seeds)


def around_ties(scale):
    with np.errstate(over="ignore"):
        ties = np.float32((np.arange(-257, 257) + 0.5) * np.float64(scale))
    return (ties.view(np.int32)[:, None] + np.arange(-6, 7, dtype=np.int32)).view(np.float32).reshape(-1)


@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
def test_quantizing_at_every_tie_and_at_the_ends_of_float32(target):
    scales = np.float32([0.1, 0.3, 1 / 255, 0.125, 7.1e-3, 1 - 2**-24, 1.1 * 2**-60, 0.9 * 2**60, 3e-39, 1e36])
    extremes = np.float32([np.nan, np.inf, 3e38, 2**31, 2**16, 1e-45, 0])
    builder = Builder()
    inputs = [np.concatenate([around_ties(scale), extremes, -extremes]) for scale in scales]
    sources = [Tensor(np.float32, values.shape) for values in inputs]
    types = [(np.uint8, 0), (np.uint8, 255), (np.int8, -3), (np.uint16, 65300)]
    results = [
        builder.apply("convert", x, like=Tensor(dtype, None, Quantization(scale, zero_point)))
        for x, scale in zip(sources, scales, strict=True)
        for dtype, zero_point in types
    ]
    for x, scale in zip(sources[::3], scales[::3], strict=True):
        stored = builder.apply("convert", x, like=Tensor(np.int16, None, Quantization(scale, -32700)))
        results.append(builder.apply("convert", stored, like=Tensor(np.float32)))
    graph = builder.graph(sources, results)
    expected = Session(graph, engine="reference", arithmetic=PROFILE).run(*inputs)
    for actual, wanted in zip(compiled(graph, target, PROFILE)(inputs, None), expected, strict=True):
        assert actual.tobytes() == wanted.tobytes()
