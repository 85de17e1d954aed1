"""Moves take stored values where a conversion stands beside them."""

import numpy as np
import pytest
from native_layers import HOST_TARGETS, assert_equals_definition, compiled, specialized

from goldnn.graph import Builder, Quantization, Tensor, int32
from goldnn.native.rewrites import rewrite
from goldnn.ops import OPERATORS

F = np.float32
SHAPE = (1, 4, 6, 5)


def check(graph, inputs, profile):
    """Gives the types that the graph's moves write."""
    assert_equals_definition(graph, inputs, compiled(graph, HOST_TARGETS[0], profile)(inputs, None), profile)
    nodes = rewrite(specialized(graph, profile)).nodes
    return {node.outputs[0].dtype for node in nodes if node.op in OPERATORS and OPERATORS[node.op].moves}


@pytest.mark.parametrize(("dtype", "profile"), [(np.uint8, "onnxruntime"), (np.int16, "litert")])
def test_quantizing_rises_above_padding_and_constants(dtype, profile):
    rng = np.random.default_rng(0)
    builder = Builder()
    x = Tensor(F, SHAPE)
    joined = builder.apply("concat", x, Tensor.constant(F(rng.normal(size=SHAPE))), x, axis=3)
    border = int32([(0, 0), (1, 1), (2, 0), (0, 0)])
    padded = builder.apply("pad", builder.apply("pad", joined, border), border, Tensor.constant(F(0.25)))
    blocks = builder.apply("space_to_depth", padded, block=2)
    out = builder.apply("convert", blocks, like=Tensor(dtype, None, Quantization(0.1, 7)))
    values = F(rng.normal(size=SHAPE))
    values.flat[:3] = np.nan, np.inf, -np.inf
    assert check(builder.graph([x], [out]), [values], profile) == {np.dtype(dtype)}


def test_dequantizing_sinks_below_a_slice_but_not_below_a_tiling():
    builder = Builder()
    x = Tensor(np.int8, SHAPE, Quantization(0.1, 7))
    real = builder.apply("transpose", builder.apply("convert", x, like=Tensor(F)), int32([0, 3, 1, 2]))
    part = builder.apply("slice", real, int32([0, 1, 1, 0]), int32([1, 3, 2, 5]))
    inputs = [np.arange(x.size, dtype=np.int8).reshape(SHAPE)]
    assert check(builder.graph([x], [part]), inputs, "onnxruntime") == {np.dtype(np.int8)}
    tiled = builder.apply("tile", part, int32([1, 1, 2, 2]))
    assert check(builder.graph([x], [tiled]), inputs, "onnxruntime") == {np.dtype(np.int8), np.dtype(F)}


def test_a_scale_that_arrives_at_run_time_lets_transposes_cancel():
    builder = Builder()
    x, scale = Tensor(F, SHAPE), Tensor(F, ())
    scaled = builder.apply("mul", builder.transpose(x, (0, 3, 1, 2)), scale)
    graph = builder.graph([x, scale], [builder.apply("transpose", scaled, int32([0, 2, 3, 1]))])
    check(graph, [np.arange(x.size, dtype=F).reshape(SHAPE), np.array(0.3, F)], "onnxruntime")
    assert "transpose" not in [node.op for node in rewrite(specialized(graph)).nodes]
