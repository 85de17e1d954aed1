"""Symptoms that the campaign of planted faults does not reach."""

import numpy as np
import pytest
from planted_faults import by_index, device_tensors

from goldnn.diagnose import diff
from goldnn.graph import Builder, Quantization, Tensor

GENERATOR = np.random.default_rng(0)
IMAGE = GENERATOR.normal(size=(1, 8, 8, 4)).astype(np.float32)
WEIGHTS = GENERATOR.normal(size=(6, 3, 3, 4)).astype(np.float32)
BIAS = GENERATOR.normal(size=6).astype(np.float32)


def convolved(weights=WEIGHTS, bias=BIAS, fill=0.0, least=0.0):
    padded = np.pad(IMAGE, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.maximum(np.einsum("nhwcij,oijc->nhwo", windows, weights) + bias, least).astype(np.float32)


def float_layer():
    builder = Builder()
    x = Tensor(np.float32, IMAGE.shape, index=0)
    operands = map(Tensor.constant, (WEIGHTS, BIAS))
    y = builder.apply("conv", x, *operands, out=Tensor(np.float32, index=1), padding="same", clamp=(0.0, np.inf))
    return builder.graph([x], [y])


FLOAT_FAULTS = {
    "flipped kernel": convolved(weights=WEIGHTS[:, ::-1, ::-1]),
    "bias": convolved(bias=0),
    "clamp": convolved(least=-np.inf),
    "scale": convolved() * np.float32(1.0625),
    "shift": np.roll(convolved(), 1, axis=2),
    "border": convolved(fill=0.3),
    "unknown": convolved(weights=WEIGHTS[..., ::-1]),
}


@pytest.mark.parametrize("kind", FLOAT_FAULTS)
def test_floats_are_replayed_within_tolerance(kind):
    (fault,) = diff(float_layer(), IMAGE, dumps={1: FLOAT_FAULTS[kind]}).faults
    assert fault.symptom == kind


def test_a_hypothesis_that_misses_one_value_is_not_named(network):
    graph, x = network
    dumps = by_index(device_tensors(graph, [x], "zero point", 2, "litert"), only={0, 1, 2})
    dumps[max(dumps)][0, 3, 3, 3] ^= 0x10
    (fault,) = diff(graph, x, dumps=dumps).faults
    assert fault.symptom == "unknown" and "no known cause" in fault.reason


def test_a_scale_is_given_with_enough_digits():
    builder = Builder()
    x = Tensor(np.int16, (4096,), Quantization(0.003), index=0)
    graph = builder.graph([x], [builder.apply("convert", x, out=Tensor(np.int16, None, Quantization(0.0071), index=1))])
    inputs = np.arange(-32768, 32768, 16).astype(np.int16)
    wrong_scale = np.float32(float(np.float32(0.0071)) / 1.003)
    dumped = np.rint(inputs * float(np.float32(0.003)) / float(wrong_scale)).astype(np.int16)
    (fault,) = diff(graph, inputs, dumps={1: dumped}).faults
    assert fault.reason.startswith("a wrong scale: the values are 1.003 times")


def test_swapped_outputs_hold_each_other():
    builder = Builder()
    x = Tensor(np.float32, IMAGE.shape, index=0)
    outputs = [builder.apply(op, x, out=Tensor(np.float32, index=index)) for index, op in [(1, "tanh"), (2, "exp")]]
    dumps = {"a": np.exp(IMAGE), "b": np.tanh(IMAGE)}
    report = diff(builder.graph([x], outputs), IMAGE, dumps=dumps, mapping={"a": 1, "b": 2})
    assert [fault.reason for fault in report.faults] == [f"it holds the values of tensor {index}" for index in (2, 1)]
