"""Shapes that the kernels were not tuned on, against XNNPACK: batches, large images and awkward single layers.

python benchmarks/shapes.py MODELS_FOLDER [THREADS]
"""

import sys
from pathlib import Path

import numpy as np
from peers import verify

import goldnn
from goldnn.bench import litert_call, medians
from goldnn.data import random_input
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.values import RELU
from goldnn.tflite import to_bytes

RESIZED = [
    ("mobilenet_v2_int8", (32, 224, 224, 3)),
    ("mobilenet_v2_int8", (1, 704, 704, 3)),
    ("resnet8_int8", (32, 32, 32, 3)),
    ("anomaly_int8", (32, 640)),
]
LAYERS = [
    ("conv", (1, 112, 112, 3), (3, 3, 3, 3), {}),
    ("conv", (1, 224, 224, 3), (64, 7, 7, 3), {"stride": 2}),
    ("conv", (1, 37, 37, 17), (17, 5, 5, 17), {}),
    ("conv", (1, 17, 17, 160), (192, 1, 7, 160), {}),
    ("conv", (1, 33, 33, 64), (64, 3, 3, 64), {"dilation": 6}),
    ("conv", (1, 7, 7, 1001), (1001, 1, 1, 1001), {}),
    ("conv", (1, 28, 28, 128), (128, 3, 3, 32), {}),
    ("depthwise_conv", (1, 112, 112, 3), (1, 3, 3, 3), {}),
    ("depthwise_conv", (1, 57, 57, 17), (1, 5, 5, 17), {"stride": 2}),
    ("depthwise_conv", (1, 14, 14, 1001), (1, 7, 7, 1001), {}),
    ("depthwise_conv", (1, 33, 33, 256), (1, 3, 3, 256), {"dilation": 4}),
    ("depthwise_conv", (1, 1, 500, 64), (1, 1, 31, 64), {}),
    ("dense", (17, 1001), (1001, 1001), {}),
]


def one_layer(op, shape, weights_shape, attributes):
    rng = np.random.default_rng(0)
    builder = Builder()
    axis = 3 if op == "depthwise_conv" else 0
    channels = weights_shape[axis]
    x = Tensor(np.int8, shape, Quantization(0.05, -3))
    scales = rng.uniform(0.5, 1, channels) / 100 / (np.prod(weights_shape) / channels) ** 0.5
    weights = Tensor.constant(rng.integers(-127, 128, weights_shape).astype(np.int8), Quantization(scales, 0, axis))
    bias = Tensor.constant(rng.integers(-999, 999, channels).astype(np.int32), Quantization(0.05 * scales, 0, 0))
    padding = {} if op == "dense" else {"padding": "same"}
    out = Tensor(np.int8, None, Quantization(0.05, -128))
    y = builder.apply(op, x, weights, bias, out=out, clamp=RELU, **padding, **attributes)
    return to_bytes(builder.graph([x], [y]))


def for_any_batch(path):
    """The classifiers end in a reshape to a batch of one."""
    graph = goldnn.load(path)
    shapes = [node.inputs[1] for node in graph.nodes if node.op == "reshape"]
    return to_bytes(graph.rewired({shape: shape.holding(np.int32([-1, *shape.data[1:]])) for shape in shapes}))


def spelled(shape):
    return "x".join(map(str, shape))


def race(title, content, shape, threads):
    session = goldnn.Session(goldnn.load(content).resized(shape), threads=threads)
    inputs = [random_input(session.inputs[0], np.random.default_rng(0))]
    verify(session.run(*inputs), litert_call(content, inputs, 1, "BUILTIN_REF")(), title)
    contenders = {"goldnn": lambda: session.run(*inputs), "XNNPACK": litert_call(content, inputs, threads)}
    ours, theirs = medians(contenders, 0.4, threads).values()
    print(f"| {title} | {spelled(shape)} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f}x |", flush=True)


def main(folder, threads=1):
    print("| Model | Input | goldnn | XNNPACK | Over XNNPACK |\n|---|---|--:|--:|--:|")
    for name, shape in RESIZED:
        race(name, for_any_batch(folder / f"{name}.tflite"), shape, threads)
    for op, shape, weights, attributes in LAYERS:
        settings = [f"{key} {value}" for key, value in attributes.items()]
        title = ", ".join([f"{op} {spelled(weights)}", *settings])
        race(title, one_layer(op, shape, weights, attributes), shape, threads)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
