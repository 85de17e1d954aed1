"""The demo's CNN, in floats and in int8.

Nothing is downloaded or trained: its first convolution is a bank of edge filters, its second has random weights, and
its dense layer is fitted by least squares.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.demo.drawings import CLASSES, SIZE, drawings
from goldnn.graph import Builder, Graph, Quantization, Tensor
from goldnn.ops.values import RELU
from goldnn.session import Session

_DIRECTIONS = 8
_CORNERS = 16
_LEAST_EDGE = 0.15
_FITTED_DRAWINGS = 200
_RIDGE = 0.05

CALIBRATED = {
    "drawing": Quantization(1 / 255, -128),
    "edges": Quantization(0.8 / 255, -128),
    "corners": Quantization(1.2 / 255, -128),
    "pooled": Quantization(1.2 / 255, -128),
    "scores": Quantization(1 / 100, -50),
}
# As one outlier in the calibration data would leave it. A pool keeps its operand's range.
MISCALIBRATED = CALIBRATED | dict.fromkeys(["corners", "pooled"], Quantization(48 / 255, -128))


class Layer(NamedTuple):
    weights: Array
    """With the output channels first."""
    bias: Array


def fit_layers() -> list[Layer]:
    layers = [_edge_filters(), _corner_filters()]
    pixels, classes = drawings(_FITTED_DRAWINGS, seed=0)
    batched = Session(network(layers), engine="reference").resized(pixels.shape)
    (pooled,) = batched.run(pixels / np.float32(255))
    features = np.column_stack([pooled.reshape(len(pixels), -1), np.ones(len(pixels))])
    wanted = np.eye(len(CLASSES))[classes]
    solution = np.linalg.solve(features.T @ features + _RIDGE * np.eye(features.shape[1]), features.T @ wanted)
    rounded = solution.round(3)  # so that the last bits of this machine's float sums do not reach the files
    return [*layers, Layer(rounded[:-1].T, rounded[-1])]


def _edge_filters() -> Layer:
    angles = np.arange(_DIRECTIONS)[:, None, None] * 2 * np.pi / _DIRECTIONS
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    filters = np.cos(angles) * sobel + np.sin(angles) * sobel.T
    return Layer(filters[..., None].round(3), np.full(_DIRECTIONS, -_LEAST_EDGE))


def _corner_filters() -> Layer:
    weights = np.random.default_rng(0).normal(0, 0.15, (_CORNERS, 3, 3, _DIRECTIONS))
    return Layer(weights, np.zeros(_CORNERS))


def network(layers: list[Layer], quantizations: Mapping[str, Quantization] | None = None) -> Graph:
    """In floats, or in int8 if its activations have quantizations. With two layers, it ends before the dense one."""

    def activation(name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        if quantizations:
            return Tensor(np.int8, shape, quantizations[name], name=name)
        return Tensor(np.float32, shape, name=name)

    def add_layer(op: str, x: Tensor, layer: Layer, name: str, **attributes: Any) -> Tensor:
        constants = _quantized(layer, x) if quantizations else [Tensor.constant(part.astype("f4")) for part in layer]
        return builder.apply(op, x, *constants, out=activation(name), **attributes)

    builder = Builder()
    drawing = activation("drawing", (1, SIZE, SIZE, 1))
    edges = add_layer("conv", drawing, layers[0], "edges", padding="valid", clamp=RELU)
    corners = add_layer("conv", edges, layers[1], "corners", padding="same", stride=2, clamp=RELU)
    result = builder.apply("average_pool", corners, out=activation("pooled"), size=5, stride=3)
    if len(layers) > 2:
        result = add_layer("dense", result, layers[2], "scores")
    return builder.graph([drawing], [result])


def _quantized(layer: Layer, x: Tensor) -> list[Tensor]:
    """Symmetric int8 weights with a scale for each output channel, and the int32 bias that goes with them."""
    scales = abs(layer.weights).reshape(len(layer.weights), -1).max(axis=1) / 127
    weights = np.rint(layer.weights.T / scales).T.astype(np.int8)
    bias = np.rint(layer.bias / (scales * x.scale)).astype(np.int32)
    return [
        Tensor.constant(weights, Quantization(scales, axis=0)),
        Tensor.constant(bias, Quantization(scales * x.scale, axis=0)),
    ]
