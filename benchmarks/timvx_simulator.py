"""A model's time in goldnn under the `vx` profile, beside its time on VeriSilicon's simulator.

python benchmarks/timvx_simulator.py SDK [MODEL]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

import goldnn
from goldnn.backends import Device

MODEL = Path(__file__).resolve().parents[2] / "shared" / "models" / "mobilenet_v2_uint8.tflite"
OUR_RUNS = 200
TIME_LIMIT_SECONDS = 3600

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sdk", type=Path)
    parser.add_argument("model", nargs="?", type=Path, default=MODEL)
    options = parser.parse_args()

    session, our_load = timed(lambda: goldnn.Session(options.model, arithmetic="vx", threads=1))
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 256, port.shape).astype(port.dtype) for port in session.inputs]
    our_run = min(timed(lambda: session.run(*inputs))[1] for _ in range(OUR_RUNS))
    with Device(f"timvx:{options.sdk}", TIME_LIMIT_SECONDS) as device:
        _, their_load = timed(lambda: device.load(options.model))
        theirs, their_run = timed(lambda: device.invoke(inputs))
    print(f"goldnn     load {our_load:7.2f} s   run {our_run * 1e3:10.2f} ms")
    print(f"simulator  load {their_load:7.2f} s   run {their_run * 1e3:10.2f} ms")
    print("the outputs are", "identical" if all(map(np.array_equal, session.run(*inputs), theirs)) else "different")


if __name__ == "__main__":
    main()
