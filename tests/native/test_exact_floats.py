"""Float layers whose sums are exact run as integers, and give the definition's bits either way."""

import numpy as np
import pytest
from native_layers import compiled

from goldnn import Session
from goldnn.graph import Builder, Quantization, Tensor, int32
from goldnn.native.targets import host_target
from goldnn.ops.values import NO_CLAMP, RELU6


def products_of(graph, image):
    """The types that its kernels multiply."""
    program = compiled(graph, host_target(), "onnxruntime")
    expected = Session(graph, engine="reference", arithmetic="onnxruntime").run(image)
    np.testing.assert_equal(program([image], None), expected)
    return {step.kernel.dot.inputs.kind.replace("u", "i") for step in program.parts[0].image.calls if step.kernel.dot}


def chain(op, image, weights, bias, out, scale=0.25, **attributes):
    """From a channels-first image."""
    x = Tensor(image.dtype, image.shape, Quantization(scale, 0 if image.dtype == np.uint8 else 3))
    builder = Builder()
    real = builder.apply("transpose", builder.apply("convert", x, out=Tensor(np.float32)), int32((0, 2, 3, 1)))
    constants = (Tensor.constant(np.float32(each)) for each in (weights, bias))
    return builder.graph([x], [builder.apply("convert", builder.apply(op, real, *constants, **attributes), out=out)])


@pytest.mark.parametrize(
    ("op", "shape", "channel_steps", "bias_step", "out_scale", "clamp"),
    [
        ("conv", (20, 3, 3, 5), False, 2**-6, 8, NO_CLAMP),
        ("conv", (20, 1, 1, 5), True, 1, 16, RELU6),  # the bound is no whole number of steps
        ("conv", (20, 1, 1, 5), True, 1, 0.25, RELU6),
        ("conv", (20, 3, 3, 5), False, 0.3, 8, NO_CLAMP),
        ("conv", (20, 3, 3, 5), False, 1, 7.7, NO_CLAMP),
        ("depthwise_conv", (1, 3, 3, 5), True, 1, 16, NO_CLAMP),
    ],
)
def test_layers_on_powers_of_two_multiply_integers(op, shape, channel_steps, bias_step, out_scale, clamp):
    rng = np.random.default_rng(0)
    image = rng.integers(-16, 16, (1, 5, 30, 30), np.int8) * np.int8(8) + np.int8(3)  # so that ties are common
    channels = shape[0] if op == "conv" else shape[-1]
    steps = 2.0 ** -rng.integers(2, 5, channels) if channel_steps else np.full(channels, 2**-4)
    weights = rng.integers(-128, 128, shape) * (steps[:, None, None, None] if op == "conv" else steps)
    bias = rng.integers(-99, 99, channels) * bias_step
    out = Tensor(np.int8, None, Quantization(out_scale, -7))
    assert products_of(chain(op, image, weights, bias, out, clamp=clamp), image) == {"i"}


@pytest.mark.parametrize("excess", [0, 1])
def test_sums_that_float32_may_round_stay_floats(excess):
    weights = np.zeros(600)
    norm = 2**24 // 255 + excess
    weights[: norm // 127] = 127
    weights[-1] = norm % 127
    image = np.zeros((1, 600, 1, 2), np.uint8)
    image[0, :, 0, 0] = 255 - excess
    graph = chain("conv", image, weights.reshape(1, 1, 1, -1), [0], Tensor(np.int8, None, Quantization(2**16)))
    assert products_of(graph, image) == {"f" if excess else "i"}


@pytest.mark.parametrize(("scale", "weight"), [(0.75, 1), (0.25, 129), (0.25, 2**-7)])
def test_other_scales_and_weights_stay_floats(scale, weight):
    image = np.arange(8, dtype=np.uint8).reshape(1, 2, 2, 2)
    graph = chain("conv", image, [[[[weight, 3]]]], [0], Tensor(np.int8, None, Quantization(4)), scale)
    assert products_of(graph, image) == {"f"}
