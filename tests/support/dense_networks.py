"""A network of dense layers in floats and in int8, with NumPy's account of it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from tflite_files import constant, model, operator, subgraph, tensor

WIDTHS = (24, 32, 32, 8)
INPUT_SCALE = 1 / 32


@dataclass
class Layer:
    weights: np.ndarray
    bias: np.ndarray
    scale: float = 0.0
    """Of its result, whose zero point is 0."""
    largest_weight: int = 127
    """In steps of the weights' scale."""

    @property
    def weights_scale(self):
        return float(np.float32(abs(self.weights).max() / self.largest_weight))

    @property
    def stored_weights(self):
        return np.rint(self.weights / self.weights_scale).clip(-127, 127).astype(np.int8)

    def stored_bias(self, input_scale):
        return np.rint(self.bias / (input_scale * self.weights_scale)).astype(np.int32)

    def __call__(self, x):
        return x @ self.weights.T.astype(np.float64) + self.bias


class DenseNetwork:
    """It is calibrated on its own `inputs`, which int8 holds exactly."""

    def __init__(self, samples=40, seed=0):
        random = np.random.default_rng(seed)
        self.inputs = random.integers(-100, 101, (samples, WIDTHS[0])).astype(np.int8)
        self.layers = [
            Layer(random.normal(0, columns**-0.5, (rows, columns)).astype(np.float32), random.normal(0, 0.2, rows))
            for columns, rows in pairwise(WIDTHS)
        ]
        self.calibrate()

    def calibrate(self):
        for layer, values in zip(self.layers, self.float_tensors()[1:], strict=True):
            layer.scale = float(np.float32(abs(values).max() / 127))

    def float_tensors(self):
        tensors = [self.inputs * INPUT_SCALE]
        for layer in self.layers:
            tensors.append(layer(tensors[-1]))
        return tensors

    @property
    def scales(self):
        return [INPUT_SCALE, *(layer.scale for layer in self.layers)]

    def quantized(self, names="layer{}"):
        tensors = [tensor([1, WIDTHS[0]], "INT8", scale=INPUT_SCALE, name="input")]
        for number, (layer, input_scale) in enumerate(zip(self.layers, self.scales, strict=False)):
            tensors += [
                constant(layer.stored_weights, np.int8, scale=layer.weights_scale),
                constant(layer.stored_bias(input_scale), np.int32, scale=input_scale * layer.weights_scale),
                tensor([1, len(layer.bias)], "INT8", scale=layer.scale, name=names.format(number)),
            ]
        return _chain(tensors)

    def floats(self, names="layer{}"):
        tensors = [tensor([1, WIDTHS[0]], name="input")]
        for number, layer in enumerate(self.layers):
            result = tensor([1, len(layer.bias)], name=names.format(number))
            tensors += [constant(layer.weights), constant(layer.bias), result]
        return _chain(tensors)


def _chain(tensors):
    """Layer n writes tensor 3 n + 3."""
    last = len(tensors) - 1
    layers = [
        operator("FULLY_CONNECTED", [n, n + 1, n + 2], [n + 3], "FullyConnectedOptions") for n in range(0, last, 3)
    ]
    return model(subgraph(tensors, [0], [last], *layers))
