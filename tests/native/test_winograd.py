"""Winograd's convolutions: the edges of the bounds that make them exact, their geometry, and their floats."""

import sys

import numpy as np
import pytest
from native_layers import HOST_TARGETS, Layers, assert_equals_definition, compiled
from native_loops import looped
from native_stepping import run_fenced

from goldnn import Session
from goldnn.arithmetic import PROFILES
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native.kernels.winograd_forms import F2, FLOAT_F4, WHOLE_F4
from goldnn.native.lowering import winograd_tiling

BEST = HOST_TARGETS[0]
GREATEST_NORM = (2**26 - 1) // 255
"""Of one channel's weights, under F(4x4)."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def only(monkeypatch):
    """Offers one side of tile alone, whether or not it pays. Edges are the direct method's always, or never."""

    def offer(side, direct_edges=False):
        monkeypatch.setattr(winograd_tiling, "EDGE_CYCLES", -1e9 if direct_edges else 1e9)
        monkeypatch.setattr(winograd_tiling, "WHOLE_FORMS", [{2: F2, 4: WHOLE_F4}[side]])
        monkeypatch.setattr(winograd_tiling, "FLOAT_FORMS", [{2: F2, 4: FLOAT_F4}[side]])
        monkeypatch.setattr(winograd_tiling, "MIN_GAIN", 1e-3)

    return offer


def methods(program):
    names = {step.kernel.name.partition("_")[0] for step in program.parts[0].image.calls}
    return {name for name in names if name.startswith(("winograd", "gemm"))}


def check_sums(image, weights, target=BEST):
    """A layer whose int32 results are its sums. Gives the methods that it took."""
    x = Tensor(image.dtype, image.shape, Quantization(1.0, 0))
    builder = Builder()
    out = Tensor(np.int32, None, Quantization(1.0))
    builder.apply("conv", x, Tensor.constant(weights, Quantization(1.0, 0)), out=out)
    program = compiled(builder.graph([x], [out]), target)
    windows = np.lib.stride_tricks.sliding_window_view(image.astype(np.int64), (3, 3), (1, 2))
    np.testing.assert_array_equal(program([image], None)[0], np.einsum("nyxcij,oijc->nyxo", windows, weights))
    return methods(program)


@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_greatest_transformed_inputs(dtype, target, only, rng):
    """Each point has two channels, whose bytes are extreme with and against the signs of its coefficients."""
    only(4)
    coefficients = np.array(WHOLE_F4.input_transform(*np.eye(6, dtype=int)))
    grids = np.einsum("ay,bx->yxab", coefficients, coefficients).reshape(1, 6, 6, 36)
    assert np.abs(grids).sum(axis=(1, 2)).max() == 100
    image = np.where(np.concatenate([grids, -grids], axis=3) > 0, np.iinfo(dtype).max, np.iinfo(dtype).min)
    weights = rng.choice([np.iinfo(np.int8).min, 127], (16, 3, 3, 72)).astype(dtype)
    assert check_sums(image.astype(dtype), weights, target) == {"winograd4"}


@pytest.mark.parametrize(("side", "total"), [(4, 2047), (4, -2048), (2, 32767), (2, -32768)])
@pytest.mark.parametrize("excess", [0, 1])
def test_the_greatest_transformed_weight(side, total, excess, only, rng):
    """At the point 1, it is the sum of the nine taps, times 16 under F(4x4)."""
    only(side)
    weights = rng.integers(-9, 9, (16, 3, 3, 16), np.int16)
    weights[3, :, :, 5] = total // 9
    weights[3, 1, 1, 5] += total % 9 + excess * np.sign(total)
    image = rng.integers(-128, 128, (1, 6, 6, 16), np.int8)
    assert check_sums(image, weights) == {"gemm" if excess else f"winograd{side}"}


@pytest.mark.parametrize("target", [BEST, HOST_TARGETS[-1]], ids=lambda target: target.name)
@pytest.mark.parametrize("excess", [0, 1])
def test_the_widest_range_of_sums(excess, target, only, rng):
    """Channels of one sign, of the other and of both reach their least and their greatest sums."""
    only(4)
    magnitudes = np.full(9 * 256, GREATEST_NORM // (9 * 256))
    magnitudes[: GREATEST_NORM % len(magnitudes) + excess] += 1
    signs = np.stack([np.ones(256), -np.ones(256), *rng.choice([-1, 1], (14, 256))])
    weights = (magnitudes.reshape(3, 3, 256) * signs[:, None, None]).astype(np.int8)
    pixels = np.where(np.concatenate([signs[:3], -signs[:3]]) > 0, 127, -128).astype(np.int8)
    image = np.tile(pixels[:, None, None], (1, 6, 6, 1))
    assert check_sums(image, weights, target) == {"gemm" if excess else "winograd4"}


def test_random_weights_of_256_channels_qualify(rng):
    weights = rng.integers(-128, 128, (64, 3, 3, 256), np.int8)
    assert check_sums(rng.integers(-128, 128, (1, 22, 22, 256), np.int8), weights) == {"winograd4"}


@pytest.mark.parametrize("side", [20, 28])
def test_two_threads_share_an_odd_number_of_tiles(side):
    layers = Layers(0, "int8")
    layers.weighted("conv", layers.input(1, side, side, 64), (64, 3, 3, 64), 0, 9 * 64, padding="same")
    (partition,) = compiled(layers.graph(), BEST, threads=2).parts
    assert [step.is_shared for step in partition.image.calls if step.kernel.name.startswith("winograd")] == [True]


@pytest.mark.parametrize("profile", PROFILES)
def test_every_profile(profile, only):
    only(4)
    layers = Layers(sorted(PROFILES).index(profile), "int8")
    layers.weighted("conv", layers.input(1, 9, 8, 24), (32, 3, 3, 24), 0, 9 * 24, padding="same")
    graph, inputs = layers.graph(), [*layers.feeds.values()]
    program = compiled(graph, BEST, profile)
    assert methods(program) == {"winograd4"}
    assert_equals_definition(graph, inputs, program(inputs, None), profile)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", range(16))
def test_any_geometry_on_any_threads(seed, only):
    """The second layer reads the first one's result, and writes into the third one's padded input."""
    side = [4, 4, 2][seed % 3]
    only(side, direct_edges=seed % 5 < 2)
    layers = Layers(seed, ["int8", "float32", "uint8", "float32"][seed % 4])
    y = layers.input(layers.pick(1, 2), layers.size(27, 17), layers.size(27, 17), layers.pick(32, layers.size(50, 16)))
    for _ in range(2):
        pads = [(layers.pick(0, 1, 1, 1, 2), layers.pick(0, 1, 1, 1)) for _ in range(2)]
        window = {"padding": tuple(pads), "dilation": layers.pick(1, 1, 2, (1, 3), (2, 1))}
        y = layers.weighted("conv", y, (layers.size(90, 16), 3, 3, y.dims[-1]), 0, 9 * y.dims[-1], **window)
    y = layers.weighted("conv", y, (8, 3, 3, y.dims[-1]), 0, 9 * y.dims[-1], stride=2, padding="same")
    graph, inputs = layers.graph([y]), [*layers.feeds.values()]
    if seed % 7 == 1:
        graph, inputs = looped(graph, inputs)
    target = HOST_TARGETS[seed % len(HOST_TARGETS)]
    alone = compiled(graph, target)
    assert methods(alone) & {"winograd2", f"winograd{side}"}  # floats that are clamped on both sides take F(2x2)
    expected = alone(inputs, None)
    assert_equals_definition(graph, inputs, expected)
    (partition,) = compiled(graph, target, threads=2 + seed // 8).parts
    for at_end in (False, True):
        np.testing.assert_equal(run_fenced(partition, inputs, at_end), expected)


@pytest.mark.parametrize(("huge", "dilation"), [(1e2, 1), (1e4, 1), (1e20, 1), (1e20, (2, 3))])
def test_a_huge_float_spoils_no_result_outside_its_windows(huge, dilation, only, rng):
    only(4)
    x = Tensor(np.float32, (1, 12, 12, 20))
    builder = Builder()
    weights = Tensor.constant(rng.normal(0, 0.1, (20, 3, 3, 20)).astype(np.float32))
    graph = builder.graph([x], [builder.apply("conv", x, weights, padding="same", dilation=dilation)])
    image = rng.normal(size=x.dims).astype(np.float32)
    image[0, [0, 5, 11], [1, 7, 11], 3] = huge
    (expected,) = Session(graph, engine="reference").run(image)
    (actual,) = compiled(graph, BEST)([image], None)
    assert (abs(actual - expected) < 1e-5 * abs(expected).max(axis=3, keepdims=True)).all()


def test_whole_floats_have_exact_sums(rng):
    x = Tensor(np.float32, (1, 16, 16, 32))
    builder = Builder()
    weights = Tensor.constant(rng.integers(-99, 99, (32, 3, 3, 32)).astype(np.float32))
    graph = builder.graph([x], [builder.apply("conv", x, weights, padding="same")])
    image = rng.integers(-99, 99, x.dims).astype(np.float32)
    program = compiled(graph, BEST)
    assert methods(program) == {"winograd2"}
    np.testing.assert_equal(program([image], None), Session(graph, engine="reference").run(image))
