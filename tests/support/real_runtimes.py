"""Asking the runtime that a profile is named after for its results."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import goldnn

WORKER = Path(__file__).parent / "run_in_runtime.py"
OLDER_RELEASES = {"litert-2.3": "GOLDNN_PYTHON_LITERT_2_3", "tflite-2.14": "GOLDNN_PYTHON_TFLITE_2_14"}


def python_for(profile):
    """The interpreter that has the runtime. Without one, the test is skipped."""
    if profile not in OLDER_RELEASES:
        pytest.importorskip("tflite_micro" if profile == "tflm" else "ai_edge_litert")
        return sys.executable
    if OLDER_RELEASES[profile] not in os.environ:
        pytest.skip(f"{profile} needs an environment of its own: run tools/check-profiles")
    return os.environ[OLDER_RELEASES[profile]]


def real_outputs(profile, jobs):
    """For each (graph or file, inputs), the runtime's outputs, or None if it refuses the model or aborts on it."""
    python = python_for(profile)
    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name, f"{position}.tflite") for position in range(len(jobs))]
        for path, (model, inputs) in zip(paths, jobs, strict=True):
            path.symlink_to(model) if isinstance(model, Path) else goldnn.save(model, path)
            np.savez(path.with_suffix(".in.npz"), *inputs)
        subprocess.run([python, WORKER, profile, name], check=True)
        results = [path.with_suffix(".out.npz") for path in paths]
        return [list(np.load(result).values()) if result.exists() else None for result in results]
