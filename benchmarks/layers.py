"""Single int8 3x3 convolutions against XNNPACK and OpenVINO, with exactness checked in the same run.

    python benchmarks/layers.py [--threads 1 2]

The weights are random over their whole range. Times include reading and writing the caller's arrays.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from peers import openvino_call, verify

import goldnn
from goldnn.bench import litert_call, medians
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native.targets import host_target
from goldnn.tflite import to_bytes

SIZES = [
    (20, 64, 64),
    (22, 64, 64),
    (40, 64, 64),
    (56, 64, 64),
    (80, 64, 64),
    (52, 64, 128),
    (38, 96, 96),
    (20, 128, 128),
    (21, 128, 128),
    (28, 128, 128),
    (40, 128, 128),
    (64, 128, 64),
    (26, 128, 256),
    (32, 160, 160),
    (20, 256, 256),
    (28, 256, 256),
    (40, 256, 256),
]
"""The image's side, and the channels of the input and of the result."""


def one_layer(side, inputs, outputs):
    rng = np.random.default_rng(0)
    x = Tensor(np.int8, (1, side, side, inputs), Quantization(0.05, -3))
    scales = rng.uniform(1e-3, 2e-3, outputs).astype(np.float32)
    weights = Tensor.constant(rng.integers(-127, 128, (outputs, 3, 3, inputs), np.int8), Quantization(scales, 0, 0))
    bias = Tensor.constant(rng.integers(-9000, 9000, outputs, np.int32), Quantization(scales * x.scale, 0, 0))
    out = Tensor(np.int8, None, Quantization(0.03 * inputs**0.5, 5))
    builder = Builder()
    return to_bytes(builder.graph([x], [builder.apply("conv", x, weights, bias, out=out, padding="same")]))


def race(path, threads, seconds):
    content = path.read_bytes()
    session = goldnn.Session(content, threads=threads)
    x = np.random.default_rng(1).integers(-128, 128, session.inputs[0].shape, np.int8)
    verify(session.run(x), litert_call(content, [x], 1, "BUILTIN_REF")(), path.name)
    contenders = {"goldnn": lambda: session.run(x), "XNNPACK": litert_call(content, [x], threads)}
    if call := openvino_call(path, [x], threads):
        contenders["OpenVINO"] = call
    return medians(contenders, seconds, threads)


def print_table(folder, threads, seconds):
    print(f"\nThreads: {threads}, target: {host_target().name}. Times are in milliseconds.\n")
    print("| Pixels | Channels | goldnn | XNNPACK | OpenVINO | Over the faster |\n|---|---|--:|--:|--:|--:|")
    ratios = []
    for side, inputs, outputs in SIZES:
        path = folder / f"conv_{side}_{inputs}_{outputs}.tflite"
        path.write_bytes(one_layer(side, inputs, outputs))
        times = race(path, threads, seconds)
        ours, xnnpack, openvino = (times.get(each) for each in ("goldnn", "XNNPACK", "OpenVINO"))
        ratios.append(min(xnnpack, openvino or xnnpack) / ours)
        cells = " | ".join(f"{time * 1e3:.3g}" if time else "-" for time in (ours, xnnpack, openvino))
        print(f"| {side}x{side} | {inputs} to {outputs} | {cells} | {ratios[-1]:.2f}x |", flush=True)
    print(f"| **geometric mean** | | | | | **{statistics.geometric_mean(ratios):.2f}x** |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.3, help="for each contender on each layer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for threads in options.threads:
            print_table(Path(folder), threads, options.seconds)


if __name__ == "__main__":
    main()
