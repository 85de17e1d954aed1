"""Large int8 models against onnxruntime and OpenVINO: speed, the time to a first result, and peak memory.

    python benchmarks/large.py FOLDER [THREADS]

`make_large_models.py` fills the folder. The last two figures come from a new process with an empty cache.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from peers import valid_input

import goldnn
from goldnn.backends import Device
from goldnn.bench import medians, peer_call
from goldnn.comparison import sqnr
from goldnn.formats import ModelFile

SECONDS = 2
PLAINLY_WRONG_SQNR = 5
FIRST_RUNS = {
    "goldnn": "import goldnn; goldnn.Session(path, threads=threads).run(**feeds)",
    "onnxruntime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
onnxruntime.InferenceSession(path, options).run(None, feeds)""",
}
SCRIPT = """
import re, sys, numpy
path, threads, feeds = sys.argv[1], int(sys.argv[2]), dict(numpy.load(sys.argv[3]))
{}
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def first_run(runtime, path, threads, feeds):
    """Seconds and megabytes."""
    with TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), **feeds)
        command = [sys.executable, "-c", SCRIPT.format(FIRST_RUNS[runtime]), path, str(threads), inputs]
        start = time.perf_counter()
        kilobytes = subprocess.check_output(command, env=os.environ | {"GOLDNN_CACHE": folder})
        return time.perf_counter() - start, int(kilobytes) / 1024


def print_row(path, threads):
    file = ModelFile.of(path)
    session = goldnn.Session(file, threads=threads)
    generator = np.random.default_rng(0)
    feeds = {port.name: valid_input(port, generator) for port in session.inputs}
    inputs = [*feeds.values()]
    with Device("onnxruntime") as oracle:
        (expected,) = oracle.run(file, inputs)
    agreement = sqnr(session.run(*inputs)[0], expected)
    contenders = {"goldnn": lambda: session.run(*inputs), "usual": peer_call("onnxruntime", file, inputs, threads)}
    with suppress(goldnn.Error):  # it is missing, or it refuses the model or crashes
        call = peer_call("openvino", file, inputs, threads)
        if sqnr(call()[0], expected) > PLAINLY_WRONG_SQNR:
            contenders["OpenVINO"] = call
    ours, *others = medians(contenders, SECONDS, threads).values()
    seconds, megabytes = first_run("goldnn", path, threads, feeds)
    _, usual_megabytes = first_run("onnxruntime", path, threads, feeds)
    times = [f"{each * 1e3:.3g}" for each in (ours, *others)] + ["-"] * (2 - len(others))
    cells = [*times, f"{min(others) / ours:.2f}x", f"{seconds:.1f} s", f"{megabytes:.0f}", f"{usual_megabytes:.0f}"]
    print(
        "|", " | ".join([path.stem, *cells, "equal" if agreement == np.inf else f"{agreement:.0f} dB"]), "|", flush=True
    )


def main(folder, threads=1):
    print(
        "| Model | goldnn | onnxruntime | OpenVINO | Over the faster | First result | MB | onnxruntime's MB | Output |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for path in sorted(folder.glob("*.onnx")):
        print_row(path, threads)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
