"""Recurrent models against LiteRT's default, and what it takes to compile long sequences with an empty cache.

python benchmarks/loops.py MODELS_FOLDER [MODEL.tflite ...]
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import peak_megabytes, verify

import goldnn
from goldnn.bench import litert_call, medians
from goldnn.data import random_inputs
from goldnn.graph import Builder, State, Tensor
from goldnn.tflite import to_bytes

LARGE_UNITS = 1024


def large_lstm(steps):
    """Eight float matrices of 4 MB each."""
    rng = np.random.default_rng(0)
    units = LARGE_UNITS
    matrices = [Tensor.constant(rng.uniform(-0.03, 0.03, (units, units)).astype(np.float32)) for _ in range(8)]
    biases = [Tensor.constant(np.zeros(units, np.float32)) for _ in range(4)]
    x = Tensor(np.float32, (1, steps, units))
    old = [Tensor(np.float32, (1, units)) for _ in range(2)]
    builder = Builder()
    y, *new = builder.apply_many("lstm", x, *matrices, None, None, None, *biases, None, None, *old, like=[x, *old])
    state = [State(*entry, np.zeros((1, units), np.float32)) for entry in zip(("h", "c"), old, new, strict=True)]
    return to_bytes(builder.graph([x], [y], state=state))


def resized(path, steps):
    graph = goldnn.load(path)
    batch, _, features = graph.inputs[0].usual_dims
    return to_bytes(graph.resized((batch, steps, features)))


def compile_and_run(path):
    """In a process of its own: the CPU seconds to compile, and the most megabytes that it has held after one run."""
    start = time.process_time()
    session = goldnn.Session(path, threads=1)
    seconds = time.process_time() - start
    session.run(*random_inputs(session.inputs, 0))
    return seconds, peak_megabytes()


def report(name, model, folder):
    path = Path(folder, "model.tflite")
    path.write_bytes(model)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, megabytes = pool.apply(compile_and_run, [path])
    session = goldnn.Session(model, threads=1)
    assert not session.program().declined, session.program().declined
    inputs = random_inputs(session.inputs, 0)
    verify(session.run(*inputs), litert_call(model, inputs, 1, "BUILTIN_REF")(), name)
    times = medians({"ours": lambda: session.run(*inputs), "theirs": litert_call(model, inputs, 1)})
    sizes = f"{len(model) / 2**20:.2f} | {seconds:.2f} | {megabytes:.0f}"
    print(f"| {name} | {sizes} | {times['ours'] * 1e6:.1f} | {times['theirs'] / times['ours']:.2f} |", flush=True)


def main(models, *others):
    os.environ["GOLDNN_CACHE"] = "off"
    print("| Model | File, MB | Compiling, s | Peak memory, MB | A run, µs | Times as fast as LiteRT |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for path in map(Path, others):
            report(path.stem, path.read_bytes(), folder)
        for steps in (1, 1_000, 10_000):
            report(f"dtln_lstm_int8, {steps:,} steps", resized(Path(models, "dtln_lstm_int8.tflite"), steps), folder)
        for steps in (100, 1_000):
            report(f"float LSTM of {LARGE_UNITS:,} units, {steps:,} steps", large_lstm(steps), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
