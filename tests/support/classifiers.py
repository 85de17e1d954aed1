"""A classifier whose answers can be told by eye, and data for it."""

import numpy as np
from PIL import Image

from goldnn import nnapi
from goldnn.tflite import to_bytes

COLORS = {"red": (200, 30, 10), "green": (30, 200, 10), "blue": (10, 30, 200)}


def saved_classifier(path, weights, quantized=True):
    """Scores are the weights times the values of an image of one pixel."""
    model = nnapi.Model()
    weights = np.asarray(weights)
    kind, bias_kind = ("TENSOR_QUANT8_ASYMM", "TENSOR_INT32") if quantized else ("TENSOR_FLOAT32",) * 2
    scale = float(quantized)
    x = model.add_operand(kind, [1, 1, weights.shape[1] // 3, 3], scale / 2)
    w = model.add_operand(kind, weights.shape, scale)
    bias = model.add_operand(bias_kind, [len(weights)], scale / 2)
    activation = model.add_operand("INT32")
    y = model.add_operand(kind, [1, len(weights)], scale / 2)
    for operand, value in ((w, weights.tolist()), (bias, [0] * len(weights)), (activation, 0)):
        model.set_operand_value(operand, value)
    model.add_operation("FULLY_CONNECTED", [x, w, bias, activation], [y])
    model.identify_inputs_and_outputs([x], [y])
    path.write_bytes(to_bytes(model.finish()))
    return path


def saved_image(path, color):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 3), COLORS[color]).save(path, "PNG")


def saved_samples(path, count, classes=9):
    """For the classifier of identity weights. Few values, so that scores often tie."""
    generator = np.random.default_rng(0)
    inputs = generator.integers(0, 4, (count, 1, classes // 3, 3), np.uint8) * np.uint8(85)
    labels = generator.integers(0, classes, count)
    np.savez(path, inputs=inputs, labels=labels)
    return inputs, labels
