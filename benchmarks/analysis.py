"""Measures `goldnn analyze`: whether it finds a bad scale, whether its SQNRs are the runtimes', and what it costs.

python benchmarks/analysis.py ranking --trials 100 --coarse 16 --narrow 8
python benchmarks/analysis.py sqnr
python benchmarks/analysis.py cost --images 25 100 400
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "support"))

from model_pairs import PAIRS, crop, runtime_sqnrs, samples  # noqa: E402
from planted_scales import planter  # noqa: E402

from goldnn.analysis import analyze  # noqa: E402

SHARED = ROOT.parent / "shared"
PLANTED_NETWORKS = ("resnet8", "vww", "vit", "kws", "yunet")


def ranking(options, folder, random):
    """Each trial draws a layer and samples, and is analyzed with and without the float model."""
    factors = {"coarse": options.coarse, "narrow": 1 / options.narrow}
    firsts = Counter()
    counts = Counter()
    for fault, name in islice(cycle(product(factors, options.networks)), options.trials):
        pair = PAIRS[name]
        models = planter(SHARED / pair.quantized)
        layer = int(random.choice(models.layers))
        model = models.planted(layer, factors[fault])
        np.savez(folder / "data.npz", **samples(SHARED, pair, options.samples, random))
        for mode, float_model in {"with": SHARED / pair.floats, "without": None}.items():
            report = analyze(model, folder / "data.npz", float_model=float_model, quantize=True, top=0, jobs=1)
            place = report.ranking.index(layer)
            counts[mode, fault] += 1
            firsts[mode, fault] += place == 0
            if place:
                first, planted = report.ranked[0], report.ranked[place]
                told = f"{planted.sensitivity:.1f} dB; first is {first.index} {first.kind}, {first.sensitivity:.1f} dB"
                print(f"{name}, {fault} {layer} {planted.kind}, {mode}: place {place + 1} at {told}", flush=True)
    for mode, fault in sorted(counts):
        print(f"{mode} the float model, too {fault}: first in {firsts[mode, fault]} of {counts[mode, fault]}")


def sqnr(options, folder, random):
    for name, pair in PAIRS.items():
        stacks = samples(SHARED, pair, options.samples, random)
        np.savez(folder / "data.npz", **stacks)
        are_real = any(stack.dtype.kind == "f" for stack in stacks.values())
        models = {"model": SHARED / pair.quantized, "float_model": SHARED / pair.floats}
        report = analyze(data=folder / "data.npz", quantize=are_real, top=0, jobs=1, **models)
        paired = [t for operator in report.operators for t in operator.tensors if t.paired_by and t.index is not None]
        expected = runtime_sqnrs(SHARED, pair, stacks, {tensor.name: tensor.paired_with for tensor in paired})
        gaps = [abs(t.accumulated_sqnr - expected[t.name]) for t in paired if t.accumulated_sqnr != expected[t.name]]
        ways = Counter(tensor.paired_by for tensor in paired)
        print(
            f"{name}: {ways['name']} paired by name, {ways['structure']} by structure, {len(report.unpaired)} unpaired;"
            f" the lowest is at {min(expected.values()):.1f} dB, and the largest gap is {max(gaps, default=0):.5f} dB"
        )


def cost(options, folder, random):
    """The whole command in a new process, on MobileNetV2. Memory is the largest process's."""
    for count in options.images:
        for number in range(len([*folder.iterdir()]), count):
            crop(SHARED, (500, 375), random).save(folder / f"{number}.jpg")
        model = SHARED / "models" / "mobilenet_v2_int8.tflite"
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "goldnn", "analyze", model, folder], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        times = f"{time.perf_counter() - started:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"
        print(f"{count} images: {times}, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def main():
    measures = {measure.__name__: measure for measure in (ranking, sqnr, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--networks", nargs="+", choices=PAIRS, default=PLANTED_NETWORKS)
    parser.add_argument("--coarse", type=float, default=16, help="a scale is multiplied by this")
    parser.add_argument("--narrow", type=float, default=8, help="or divided by this")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--images", type=int, nargs="+", default=[25, 100, 400], help="in rising order")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](options, Path(folder), np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
