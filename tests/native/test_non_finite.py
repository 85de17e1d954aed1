"""An infinite or NaN input reaches only the results that depend on it, and reaches them as in the definition."""

import numpy as np
import pytest
from native_layers import HOST_TARGETS, KINDS, Layers, compiled, layer

from goldnn import Session

pytestmark = pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)


def check(graph, inputs, target, threads=1):
    expected = Session(graph, engine="reference").run(*inputs)
    for actual, wanted in zip(compiled(graph, target, threads=threads)(inputs, None), expected, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(actual, wanted, 0, 1e-5 * largest, err_msg=str(graph), strict=True)


@pytest.mark.sampled(28)
@pytest.mark.parametrize("kind", KINDS)
def test_any_layer(kind, target):
    first = 100 * HOST_TARGETS.index(target)
    for seed in range(first, first + 3):
        graph, inputs = layer(kind, seed, "float32")
        rng = np.random.default_rng(seed)
        for values in (array for array in inputs if array.dtype.kind == "f"):
            values.flat[rng.integers(values.size, size=3)] = [np.inf, -np.inf, np.nan]
        check(graph, inputs, target)


@pytest.mark.parametrize("odd", [np.inf, np.nan, 3e38])
@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("conv", (20, 3, 3, 24), {"padding": "same"}),  # Winograd
        ("conv", (12, 3, 3, 4), {}),
        ("conv", (60, 1, 1, 12), {}),
        ("depthwise_conv", (1, 3, 3, 48), {}),
        ("transpose_conv", (6, 2, 2, 8), {"stride": 3}),
    ],
)
def test_layers_whose_kernels_multiply_more_than_the_definition(op, shape, attributes, odd, target):
    layers = Layers(0, "float32")
    x = layers.input(1, 12, 12, 24)
    layers.weighted(op, x, shape, 3 if op == "depthwise_conv" else 0, 100, **attributes)
    if not np.isfinite(odd):  # true zeros among the weights do give NaN
        layers.builder.nodes[0].inputs[1].value.flat[5:7] = [-0.0, -0.0]
    layers.feeds[x][0, 4, 5, 6] = odd
    layers.feeds[x][0, 4, 7, 6] = -odd
    check(layers.graph(), [layers.feeds[x]], target, threads=2)
