"""Dense layers with weights of 2 and 4 bits and float inputs, against LiteRT's default: one token, and a prompt.

python benchmarks/narrow.py [THREADS]
"""

import sys

import numpy as np

import goldnn
from goldnn.bench import litert_call, medians
from goldnn.graph import INT2, INT4, Builder, Quantization, Tensor
from goldnn.tflite import to_bytes
from goldnn.tflite.blocks import SizedBlocks

FORMS = [(INT4, 32), (INT4, 128), (INT4, None), (INT2, None)]
"""The weights' type, and the size of their blocks if they have more than one scale for each output."""
SIZES = [(1, 640, 640), (1, 2048, 2048), (1, 4096, 24576), (7, 1152, 1000), (128, 1152, 2304)]
"""Rows, depth and outputs."""


def one_layer(element, block, rows, depth, outputs):
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.01, 0.02, (outputs, depth // (block or depth))).astype(np.float16)
    quantization = SizedBlocks.blockwise(scales, 0, {0: 1, 1: block}) if block else Quantization(scales, 0, 0)
    values = rng.integers(*element.limits, (outputs, depth), np.int8, endpoint=True)
    x = Tensor(np.float32, (rows, depth))
    builder = Builder()
    y = builder.apply("dense", x, Tensor(element, values.shape, quantization, value=values))
    return to_bytes(builder.graph([x], [y]))


def race(element, block, size, threads):
    content = one_layer(element, block, *size)
    session = goldnn.Session(content, threads=threads)
    x = np.random.default_rng(1).normal(size=size[:2]).astype(np.float32)
    oracle = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if block else "BUILTIN_REF"
    np.testing.assert_equal(session.run(x), litert_call(content, [x], 1, oracle)())
    contenders = {"goldnn": lambda: session.run(x), "LiteRT": litert_call(content, [x], threads)}
    ours, theirs = medians(contenders, 0.3, threads).values()
    form = f"{element}, blocks of {block}" if block else f"{element}, per channel"
    print(f"| {form} | {' x '.join(map(str, size))} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f}x |")


def main(threads=1):
    print("| Weights | Rows x depth x outputs | goldnn, ms | LiteRT, ms | Over LiteRT |\n|---|---|--:|--:|--:|")
    for element, block in FORMS:
        for size in SIZES:
            race(element, block, size, threads)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
