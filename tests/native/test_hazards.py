"""Corners where a shortcut must step aside, or where unused lanes and neighbours must not reach a result."""

import numpy as np
import pytest
from native_layers import HOST_TARGETS, assert_equals_definition, compiled

from goldnn.graph import INT4, Builder, Quantization, Tensor

pytestmark = pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(builder, feeds, target, arithmetic="litert"):
    graph = builder.graph(feeds, builder.nodes[-1].outputs)
    inputs = list(feeds.values())
    assert_equals_definition(graph, inputs, compiled(graph, target, arithmetic)(inputs, None), arithmetic)


def floats(rng, *shape):
    return Tensor.constant(rng.uniform(0.5, 1, shape).astype(np.float32))


@pytest.mark.parametrize("widths", [(6, 10), (4, 4), (3, 1)])
def test_rows_that_fill_a_vector_only_together_do_not_overwrite_each_other(widths, rng, target):
    builder = Builder()
    x = Tensor(np.float32, (1, 8))
    parts = [builder.apply("dense", x, floats(rng, width, 8)) for width in widths]
    builder.apply("concat", *parts[::-1], axis=1)
    check(builder, {x: floats(rng, 1, 8).data}, target)


def test_infinities_in_unused_lanes_stay_there(rng, target):
    builder = Builder()
    x = Tensor(np.float32, (1, 8, 16, 4))
    builder.apply(
        "conv", builder.apply("rsqrt", builder.apply("conv", x, floats(rng, 5, 1, 1, 4))), floats(rng, 4, 1, 1, 5)
    )
    check(builder, {x: floats(rng, *x.dims).data}, target)


def test_an_infinite_pixel_spares_its_neighbours(rng, target):
    builder = Builder()
    x = Tensor(np.float32, (1, 8, 16, 3))
    builder.apply("conv", x, floats(rng, 4, 1, 1, 3), clamp=(0.0, 6.0))
    image = np.ones(x.dims, np.float32)
    image[0, 3, 3, 0] = np.inf
    check(builder, {x: image}, target)


def test_weights_too_wide_for_winograd(rng, target):
    builder = Builder()
    x = Tensor(np.int8, (1, 10, 10, 16), Quantization(0.05))
    weights = Tensor.constant(rng.integers(-20000, 20000, (16, 3, 3, 16), np.int16), Quantization(1e-6))
    builder.apply("conv", x, weights, out=Tensor(np.int8, None, Quantization(0.01)))
    check(builder, {x: rng.integers(-128, 128, x.dims, np.int8)}, target)


def test_a_saturated_bias_clamps_every_result(target):
    builder = Builder()
    x = Tensor(np.int8, (8, 16), Quantization(1.0))
    weights = Tensor.constant(np.full((2, 16), 100, np.int8), Quantization(0.14))
    builder.apply("dense", x, weights, Tensor.constant(np.int32([2**31 - 1, 1 - 2**31])))
    check(builder, {x: np.linspace(-128, 127, 8)[:, None].repeat(16, 1).astype(np.int8)}, target, "nnapi")


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("exp", [np.float64([1, 100, -200])]),
        ("add", [np.bool_([0, 1, 0, 1]), np.bool_([0, 0, 1, 1])]),
        ("transpose", [np.arange(6, dtype=np.complex128).reshape(2, 3)]),
        ("transpose", [np.arange(6, dtype=np.float16).reshape(2, 3)]),
    ],
)
def test_unusual_types(op, operands, target):
    builder = Builder()
    feeds = {Tensor(array.dtype, array.shape): array for array in operands}
    builder.apply(op, *feeds)
    check(builder, feeds, target)


def test_parts_are_requantized_into_four_bits(target):
    builder = Builder()
    x = Tensor(np.int8, (20,), Quantization(1.0))
    builder.apply("concat", x, x, axis=0, out=Tensor(INT4, None, Quantization(2.0)))
    check(builder, {x: np.arange(-100, 100, 10, np.int8)}, target)


def test_a_sum_of_forty_tensors(rng, target):
    builder = Builder()
    feeds = {Tensor(np.float32, (5,)): floats(rng, 5).data for _ in range(40)}
    builder.apply("add_n", *feeds)
    check(builder, feeds, target)


def test_a_long_mean_keeps_its_precision(target):
    builder = Builder()
    x = Tensor(np.float32, (2**22,))
    builder.apply("reduce", x, Tensor.constant(np.int32([0])), kind="mean")
    check(builder, {x: np.full(x.dims, 0.1, np.float32)}, target)
