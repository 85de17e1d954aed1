"""Rewrites keep every result, and do what they are there for."""

import numpy as np
import pytest
from native_layers import HOST_TARGETS, Layers, assert_equals_definition, compiled, specialized

from goldnn.graph import Quantization, Tensor
from goldnn.native.rewrites import originals, rewrite
from goldnn.native.targets import host_target


def ints(*values):
    return Tensor.constant(np.array(values, np.int32))


def rewritten(layers, *outputs):
    """The operators of each remaining node, and the names of the kernels."""
    graph = layers.graph(outputs)
    inputs = list(layers.feeds.values())
    program = compiled(graph, host_target())
    assert_equals_definition(graph, inputs, program(inputs, None))
    groups = ["+".join(node.op for node in originals(group)) for group in rewrite(specialized(graph)).nodes]
    return groups, [step.kernel.name for step in program.parts[0].image.calls]


def test_transposes_cancel_across_elementwise_nodes_and_concatenation():
    layers = Layers(0, "int8")
    first = layers.apply("transpose", layers.input(1, 5, 6, 7), ints(0, 3, 1, 2))
    slopes = Tensor.constant(layers.values((7, 1, 1), layers.dtype), Quantization(0.01))
    joined = layers.apply("concat", first, layers.apply("prelu", first, slopes), axis=-3)
    groups, _ = rewritten(layers, layers.apply("transpose", joined, ints(0, 2, 3, 1)))
    assert groups == ["prelu", "concat", "identity"]


def test_a_pad_moves_into_the_convolution():
    layers = Layers(0, "uint8")
    padded = layers.apply("pad", layers.input(1, 9, 9, 20), ints([0, 0], [1, 2], [0, 1], [0, 0]))
    groups, _ = rewritten(
        layers, layers.weighted("depthwise_conv", padded, (1, 3, 3, 20), 3, 9, padding="same", stride=2)
    )
    assert groups == ["depthwise_conv"]


def test_a_large_max_pool_takes_one_axis_at_a_time():
    for seed, dtype in enumerate(["int8", "float32"]):
        layers = Layers(seed, dtype)
        window = {"size": (7, 9), "stride": (1 + seed, 2), "padding": ((3, 1), (0, 4)), "clamp": (0.0, 6.0)}
        groups, _ = rewritten(layers, layers.apply("max_pool", layers.input(2, 11, 12, 48), **window))
        assert groups == ["max_pool", "max_pool"]


def test_an_activation_moves_into_a_float_layer():
    layers = Layers(0, "float32")
    sums = layers.apply("conv", layers.input(1, 9, 9, 4), layers.operand(5, 3, 3, 4))
    groups, _ = rewritten(layers, layers.apply("clamp", sums))
    assert groups == ["conv"]


def test_a_convolution_with_a_group_for_each_channel_is_depthwise():
    layers = Layers(0, "int8")
    _, kernels = rewritten(layers, layers.weighted("conv", layers.input(1, 9, 9, 20), (20, 7, 7, 1), 0, 49))
    assert any(name.startswith("depthwise") for name in kernels)


def test_a_chain_from_bytes_to_bytes_is_one_table():
    layers = Layers(0, "int8")
    real = layers.apply("convert", layers.input(300), out=Tensor(np.float32))
    stored = layers.apply("convert", layers.apply("sin", real), out=layers.tensor(0.01))
    groups, kernels = rewritten(layers, layers.apply("tanh", stored))
    assert groups == ["convert+sin+convert+tanh"]
    assert all(name.startswith("table") for name in kernels)


def test_a_chain_from_one_int16_tensor_is_one_table():
    """Softplus as converters write it: a choice between x and log(1 + exp(x)), by way of floats."""
    layers = Layers(0, "int16")
    x = layers.input(2**16)
    layers.feeds[x][:] = np.arange(-(2**15), 2**15)
    real = layers.apply("convert", x, out=Tensor(np.float32))
    is_large = layers.apply("greater", real, Tensor.constant(np.float32(3)), out=Tensor(bool))
    soft = layers.apply("log", layers.apply("add", layers.apply("exp", real), Tensor.constant(np.float32(1))))
    chosen = layers.apply("select_rows", is_large, x, layers.apply("convert", soft, like=x), like=x)
    groups, kernels = rewritten(layers, chosen)
    assert len(groups) == 1
    assert all(name.startswith("table") for name in kernels)


def test_group_normalization_works_on_the_unsplit_channels():
    layers = Layers(0, "float32")
    split = layers.apply("reshape", layers.input(1, 6, 6, 32), ints(1, 6, 6, 8, 4))
    mean = layers.apply("reduce", split, ints(1, 2, 4), kind="mean", keep_dims=True)
    joined = layers.apply("reshape", layers.apply("sub", split, mean), ints(1, 6, 6, 32))
    groups, _ = rewritten(layers, layers.apply("tanh", joined))
    assert groups[0] == "reduce"
    assert groups[-1] == "sub+tanh"


def test_swish_is_one_table():
    layers = Layers(0, "int8")
    x = layers.input(300)
    assert rewritten(layers, layers.apply("mul", x, layers.apply("logistic", x)))[0] == ["logistic+mul"]


def test_a_tensor_that_is_a_result_is_not_fused_away():
    layers = Layers(0, "float32")
    inner = layers.apply("tanh", layers.input(30))
    assert rewritten(layers, inner, layers.apply("abs", inner))[0] == ["tanh", "abs"]


def test_layers_write_straight_into_a_concatenation():
    layers = Layers(0, "int8")
    x = layers.input(1, 7, 7, 8)
    out = layers.tensor(0.1)
    parts = [layers.weighted("conv", x, (32, 1, 1, 8), 0, 8) for _ in range(2)]
    for part in parts:
        part.quantization = out.quantization
    joined = layers.apply("concat", *parts, axis=3)
    _, kernels = rewritten(layers, layers.weighted("conv", joined, (32, 1, 1, 64), 0, 64))
    first = next(n for n, name in enumerate(kernels) if name.startswith("gemm"))
    assert all(name.startswith("gemm") for name in kernels[first : first + 3])


def test_an_input_or_a_repeated_tensor_as_output_gets_its_own_array():
    layers = Layers(0, "int8")
    x = layers.input(10)
    y = layers.apply("tanh", x)
    arrays = [layers.feeds[x], *compiled(layers.graph([x, y, y]), host_target())([layers.feeds[x]], None)]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    np.testing.assert_array_equal(arrays[0], arrays[1])
    np.testing.assert_array_equal(arrays[2], arrays[3])


def test_a_layer_norm_and_the_sum_before_it_are_one_kernel_with_both_results():
    layers = Layers(0, "float32")
    x = layers.apply("add", layers.input(11, 50), layers.input(11, 50))
    normalized = layers.apply("normalize", x, layers.operand(50), layers.operand(50), axes=(1,), epsilon=1e-3)
    groups, _ = rewritten(layers, x, normalized)
    assert len(groups) == 1


def test_dynamic_layers_on_one_tensor_quantize_it_once():
    layers = Layers(0, "float32")
    x = layers.input(9, 64)
    weights = [Tensor.constant(layers.values((16, 64), np.int8), Quantization(0.01)) for _ in range(3)]
    groups, _ = rewritten(layers, *(layers.apply("dense", x, each, asymmetric_inputs=True) for each in weights))
    assert sum("reduce" in group for group in groups) == 1


def test_a_softmax_has_one_kernel_for_rows_of_any_length():
    kernels = set()
    for length in (70, 99, 131):
        layers = Layers(0, "float32")
        layers.apply("softmax", layers.input(length, length))
        program = compiled(layers.graph(), host_target())
        kernels |= {step.kernel.text for step in program.parts[0].image.calls if "softmax" in step.kernel.name}
    assert len(kernels) == 1


def test_nodes_that_differ_only_in_an_operands_extent_do_not_share_a_kernel():
    for size in (1, 48):
        layers = Layers(0, "float32")
        scaled = layers.apply("mul", layers.input(9, 48), layers.input(size))
        groups, _ = rewritten(layers, layers.apply("softmax", scaled))
        assert groups == ["mul+softmax"]


@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize(
    ("bias_shape", "arithmetic"),
    [((37,), "litert"), ((37,), "onnxruntime"), ((35, 1), "litert"), ((2, 1, 1, 37), "litert")],
)
def test_a_long_formula_of_bytes_and_a_bias_is_a_table_for_each_channel(target, bias_shape, arithmetic):
    layers = Layers(1, ["int8", "uint8"][HOST_TARGETS.index(target) % 2])
    x = layers.weighted("conv", layers.input(2, 2, 35, 9), (37, 1, 1, 9), 0, 9)
    real = layers.builder.apply("convert", x, out=Tensor(np.float32))
    biased = layers.builder.apply("add", real, Tensor.constant(layers.rng.normal(size=bias_shape).astype(np.float32)))
    graph = layers.graph([layers.apply("convert", layers.builder.apply("gelu", biased), out=layers.tensor(0.02))])
    inputs = list(layers.feeds.values())
    program = compiled(graph, target, arithmetic, threads=len(bias_shape))
    assert_equals_definition(graph, inputs, program(inputs, None), arithmetic)
    assert any(step.kernel.name.startswith("channel_table") for step in program.parts[0].image.calls)
