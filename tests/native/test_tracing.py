"""Tracing changes no result, and integers that pass through elementwise floats are the same on both engines."""

import math

import numpy as np
import pytest
from native_layers import Layers

from goldnn import Session
from goldnn.graph import Builder, Quantization, Tensor

FLOAT = Tensor(np.float32)
CHAINS = ["exp", "log", "tanh", "logistic", "gelu", "swish", "erf", "exp log tanh", "exp sin", "tanh identity exp"]


def numbered(graph):
    for index, tensor in enumerate(graph.tensors):
        tensor.index = index
    return graph


def assert_trace_equals_run(graph, inputs):
    session = Session(numbered(graph))
    outputs = session.run(*inputs)
    trace = session.trace(*inputs)
    assert len(trace) == len(graph.tensors)
    for tensor, output in zip(graph.outputs, outputs, strict=True):
        np.testing.assert_array_equal(trace[tensor.index], output, strict=True)
    return outputs


def through_floats(builder, x, chain):
    y = builder.apply("convert", x, out=FLOAT.blank())
    for op in chain.split():
        y = builder.apply(op, y)
    return y


@pytest.mark.parametrize("also_output", [False, True])
@pytest.mark.parametrize("chain", CHAINS)
def test_every_int16_through_floats(chain, also_output):
    builder = Builder()
    x = Tensor(np.int16, (2**16,), Quantization(1.3e-4))
    real = through_floats(builder, x, chain)
    # So fine a scale shows a float's last bit.
    y = builder.apply("convert", real, out=Tensor(np.int32, None, Quantization(2.0**-24)))
    graph = builder.graph([x], [y, real][: 1 + also_output])
    inputs = [np.arange(-(2**15), 2**15, dtype=np.int16)]
    outputs = assert_trace_equals_run(graph, inputs)
    np.testing.assert_array_equal(outputs[0], Session(graph, engine="reference").run(*inputs)[0])


def test_exp_is_the_nearest_float_to_the_true_value():
    builder = Builder()
    x = Tensor(np.int16, (2**16,), Quantization(2.0**-14))
    y = builder.apply("convert", through_floats(builder, x, "exp"), out=Tensor(np.int32, None, Quantization(2.0**-27)))
    steps = np.arange(-(2**15), 2**15, dtype=np.int16)
    expected = np.float32([math.exp(step / 2**14) for step in steps.tolist()]) * 2**27
    np.testing.assert_array_equal(Session(builder.graph([x], [y])).run(steps)[0], expected)


def test_floats_that_lead_to_no_integer_stay_machine_code():
    builder = Builder()
    x = Tensor(np.int8, (64,), Quantization(0.1))
    assert not Session(builder.graph([x], [through_floats(builder, x, "logistic")])).program().declined


@pytest.mark.parametrize("seed", range(12))
def test_float_sums_keep_their_order(seed):
    """Nodes without kernels, which fuse into a table or are dead, stand between two layers."""
    layers = Layers(seed, "float32")
    x = layers.weighted("conv", layers.input(1, 7, 9, 8), (40, 1, 1, 8), 0, 8)
    byte = layers.apply("convert", x, out=Tensor(np.int8, None, Quantization(0.02)))
    other = layers.apply("convert", through_floats(layers.builder, byte, "sin"), out=byte.blank())
    for op in layers.pick(["tanh"], ["exp", "cos"], ["logistic", "sin", "tanh"]):
        x = layers.apply(op, x)
    layers.apply("atan", x)
    x = layers.weighted("conv", x, (24, 3, 3, 40), 0, 360, stride=2)
    y = layers.apply("convert", layers.apply("logistic", x), out=Tensor(np.int32, None, Quantization(2.0**-24)))
    assert_trace_equals_run(layers.graph([other, x, y]), list(layers.feeds.values()))


def test_mish_between_int16_tensors_equals_litert(shared):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path = shared / "recent" / "mish_cnn_int16x8.tflite"
    oracle = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    oracle.allocate_tensors()
    (port,) = oracle.get_input_details()
    (out,) = oracle.get_output_details()
    sessions = [Session(path), Session(path, engine="reference")]
    for seed in range(4):
        x = np.random.default_rng(seed).integers(-(2**15), 2**15, port["shape"], np.int16)
        oracle.set_tensor(port["index"], x)
        oracle.invoke()
        for session in sessions:
            np.testing.assert_array_equal(session.run(x)[0], oracle.get_tensor(out["index"]))
            np.testing.assert_array_equal(session.trace(x)[out["index"]], oracle.get_tensor(out["index"]))
