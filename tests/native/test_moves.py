"""Moves as loop nests: the tiles of transposes, patterns that take many boxes, and what compiling costs."""

import sys

import numpy as np
import pytest
from large_graphs import CHANNELS, GRAPHS, cost_of_compiling
from native_layers import HOST_TARGETS, Layers, assert_equals_definition, compiled
from native_stepping import run_fenced

from goldnn.graph import Builder, Tensor, int32

needs_mprotect = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def check(builder, x, results, target, threads):
    graph = builder.graph([x], results)
    inputs = [np.random.default_rng(0).integers(-128, 128, x.shape).astype(x.dtype)]
    (partition,) = compiled(graph, target, threads=threads).parts
    for at_end in (False, True):
        assert_equals_definition(graph, inputs, run_fenced(partition, inputs, at_end))
    return {step.kernel.name for step in partition.image.calls}


@needs_mprotect
@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize(("dtype", "cell"), [("int8", 1), ("int8", 3), ("int16", 2), ("int32", 1)])
def test_every_short_side_of_a_transpose(dtype, cell, target):
    builder = Builder()
    x = Tensor(dtype, (2 * 3 * 4 * 5 * 7 * 11 * cell,))
    results = []
    for side in (2, 3, 5, 7, 12, 20)[HOST_TARGETS.index(target) % 2 :: 2]:
        for shape in [(side, -1, cell), (-1, side, cell)]:
            results.append(builder.apply("transpose", builder.reshape(x, shape), int32([1, 0, 2])))
    kernels = check(builder, x, results, target, threads=1 + cell)
    assert any(name.startswith("transpose") for name in kernels)


@needs_mprotect
@pytest.mark.parametrize("groups", [2, 3])
def test_a_shuffle_of_blocked_channels_goes_in_tiles(groups):
    layers = Layers(0, "int8")
    x = layers.input(1, 9, 11, 8)
    y = layers.weighted("conv", x, (24 * groups, 1, 1, 8), 0, 8)
    shuffled = layers.apply("channel_shuffle", y, groups=groups)
    assert "copy_x1" not in check(layers.builder, x, [shuffled], HOST_TARGETS[0], threads=groups)


@needs_mprotect
def test_a_chain_with_no_regular_pattern_is_copied_in_stages():
    builder = Builder()
    x = y = Tensor(np.int16, (499, 307))
    for _ in range(3):
        y = builder.apply("reshape", builder.apply("transpose", y), int32(x.shape))
    check(builder, x, [y], HOST_TARGETS[0], threads=3)


@needs_mprotect
@pytest.mark.parametrize("kind", GRAPHS)
def test_compiling_lists_no_elements(kind):
    side = 1000
    _, peak_bytes = cost_of_compiling(kind, side)
    assert peak_bytes < CHANNELS * side**2 / 2
