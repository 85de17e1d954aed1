"""What it takes to compile large channel shuffles with an empty cache, and single moves and gathers against LiteRT.

python benchmarks/moves.py [MODEL.tflite ...]
"""

import multiprocessing
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from peers import peak_megabytes, verify

import goldnn
from goldnn.bench import litert_call, medians
from goldnn.data import random_inputs
from goldnn.graph import Builder, Quantization, Tensor, int32
from goldnn.tflite import to_bytes

RNG = np.random.default_rng(0)
STEP = Quantization(0.05)
SHUFFLES = 8
CHANNELS = 48


def values(dtype, *shape):
    return RNG.normal(0, 30, shape).clip(-127, 127).astype(dtype)


def indexes(limit, *shape):
    return RNG.integers(0, limit, shape, np.int32)


def constant(array):
    return Tensor.constant(array, STEP if array.dtype == np.int8 else None)


floats = partial(values, np.float32)
int8s = partial(values, np.int8)


def operators():
    """Operands that are arrays arrive at run time."""
    return {
        "512 rows of 30,000x256 floats": ("gather", [constant(floats(30_000, 256)), indexes(30_000, 1, 512)], {}),
        "500 columns of 64x1,000 floats": ("gather", [floats(64, 1000), indexes(1000, 500)], {"axis": 1}),
        "5,000 single bytes": ("gather_nd", [int8s(100, 100, 17), indexes(17, 5000, 3)], {}),
        "256 rows of 512 bytes, as floats": (
            "embedding_lookup",
            [indexes(30_000, 256), constant(int8s(30_000, 512))],
            {"out": Tensor(np.float32)},
        ),
        "a row of a 2 MB cache": ("update_slice", [floats(1024, 8, 64), floats(1, 8, 64), np.int32([7, 0, 0])], {}),
        "8x200x128 floats": ("reverse_sequence", [floats(8, 200, 128), indexes(200, 8)], {"axis": 1}),
        "40 of 256,000": ("top_k", [floats(1, 256_000), int32(40)], {}),
        "300 of 8,400": ("top_k", [floats(1, 8400), int32(300)], {}),
        "2 of 8, in 512 rows": ("top_k", [floats(512, 8), int32(2)], {}),
        "224x224x3 floats to planes": ("transpose", [floats(1, 224, 224, 3), int32([0, 3, 1, 2])], {}),
        "1,024x1,024 floats": ("transpose", [floats(1024, 1024), int32([1, 0])], {}),
        "180x320x9 bytes": ("depth_to_space", [int8s(1, 180, 320, 9)], {"block": 3}),
        "65x65x21 bytes to the nearest of 257x257": (
            "resize",
            [int8s(1, 65, 65, 21), int32([257, 257])],
            {"method": "nearest"},
        ),
    }


def shuffles(height, width):
    """Pointwise layers, each followed by a shuffle of two groups as converters write it."""
    builder = Builder()
    y = x = Tensor(np.int8, (1, height, width, CHANNELS), STEP)
    for _ in range(SHUFFLES):
        y = builder.apply("conv", y, Tensor.constant(int8s(CHANNELS, 1, 1, CHANNELS), Quantization(0.005)))
        y = builder.apply("reshape", y, int32([1, height, width, 2, CHANNELS // 2]))
        y = builder.apply("reshape", builder.apply("transpose", y, int32([0, 1, 2, 4, 3])), int32(x.shape))
    return to_bytes(builder.graph([x], [y]))


def compile_and_run(model):
    """In a process of its own: the CPU seconds to compile, and the most megabytes by then and after one run."""
    start = time.process_time()
    session = goldnn.Session(model, threads=1)
    seconds = time.process_time() - start
    assert not session.program().declined
    compiled = peak_megabytes()
    session.run(*random_inputs(session.inputs, 0))
    return seconds, compiled, peak_megabytes()


def report_compiling(name, model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, compiled, after_run = pool.apply(compile_and_run, [model])
    print(f"| {name} | {seconds:.2f} | {compiled:.0f} | {after_run:.0f} |", flush=True)


def report_operator(name, op, operands, attributes):
    inputs = [each for each in operands if isinstance(each, np.ndarray)]
    tensors = [each if isinstance(each, Tensor) else constant(each).shaped(each.shape) for each in operands]
    builder = Builder()
    if op == "top_k":
        results = builder.apply_many(op, *tensors, like=[tensors[0], Tensor(np.int32)])
    else:
        results = [builder.apply(op, *tensors, **attributes)]
    model = to_bytes(builder.graph([tensor for tensor in tensors if tensor.value is None], results))
    session = goldnn.Session(model, threads=1)
    verify(session.run(*inputs), litert_call(model, inputs, 1, "BUILTIN_REF")(), name)
    times = medians({"ours": lambda: session.run(*inputs), "theirs": litert_call(model, inputs, 1)})
    print(f"| `{op}` | {name} | {times['ours'] * 1e6:.1f} | {times['theirs'] / times['ours']:.2f}x |", flush=True)


def main(*paths):
    os.environ["GOLDNN_CACHE"] = "off"
    print("| Model | Compiling, s | Peak memory, MB | After a run, MB |\n|---|--:|--:|--:|")
    for path in map(Path, paths):
        report_compiling(path.stem, path.read_bytes())
    for height, width in [(360, 640), (1140, 2024)]:
        report_compiling(f"{SHUFFLES} shuffles of {height * width * CHANNELS / 1e6:.0f} MB", shuffles(height, width))
    print("\n| Operator | On | goldnn, µs | Over LiteRT |\n|---|---|--:|--:|")
    for name, operator in operators().items():
        report_operator(name, *operator)


if __name__ == "__main__":
    main(*sys.argv[1:])
