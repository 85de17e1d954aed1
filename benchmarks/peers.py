"""What the benchmarks share: OpenVINO as a contender, inputs, timing a process, and checking our results."""

import importlib.util
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from goldnn.backends.openvino import import_without_telemetry
from goldnn.data import random_input

LEAST_INDEX_LIMIT = 100
"""Every model of ours takes tokens and positions under this."""
FLOAT_ERROR = 1e-4
"""As a share of an output's range."""


def valid_input(port, generator):
    """Random, with indexes in range, and with nothing hidden by a mask."""
    if port.dtype not in (np.int32, np.int64) or port.quantization:
        return random_input(port, generator)
    if "mask" in port.name:
        return np.ones(port.shape, port.dtype)
    if "type" in port.name:  # a token's segment is 0 or 1
        return random_input(port, generator)
    return generator.integers(LEAST_INDEX_LIMIT, size=port.shape, dtype=port.dtype)


def peak_megabytes():
    """The most memory that this process has held, on Linux."""
    (peak,) = (line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return int(peak) / 1024


class Spent(NamedTuple):
    seconds: float
    cpu_seconds: float


def _children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_python(arguments, bytecode, cache):
    """A new Python from its start to its end, with these folders for its bytecode and for goldnn's cache."""
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode), "GOLDNN_CACHE": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    cpu_before = _children_cpu_seconds()
    before = time.perf_counter()
    finished = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    spent = Spent(time.perf_counter() - before, _children_cpu_seconds() - cpu_before)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return spent


def openvino_call(path, inputs, threads, in_float32=False):
    """None if OpenVINO is missing or refuses the model.

    Where a CPU has bfloat16, OpenVINO uses it for float models unless told otherwise, and is then right to two digits.
    """
    if not importlib.util.find_spec("openvino"):
        return None
    openvino = import_without_telemetry()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if in_float32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    try:
        request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    except RuntimeError:
        return None
    return lambda: request.infer(inputs)


def verify(outputs, references, what):
    """Integers must equal the reference's, and floats lie within FLOAT_ERROR of it."""
    for actual, expected in zip(outputs, references, strict=True):
        slack = FLOAT_ERROR * np.ptp(expected) if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, 0, slack, err_msg=what, strict=True)
