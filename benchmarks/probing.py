"""Probes seeded mock devices, and holds each learned profile to every tensor of six public models on both engines.

python benchmarks/probing.py --devices 200
python benchmarks/probing.py --speed 40
python benchmarks/probing.py --slowest
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

import goldnn
from goldnn import diagnose
from goldnn.bench import medians
from goldnn.data import random_inputs

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "support"))
from mock_devices import MockDevice, draw_spec  # noqa: E402

FOLDER = ROOT.parent / "shared" / "models"
MODELS = ["resnet8_int8", "kws_int8", "vww_int8", "anomaly_int8", "mobilenet_v2_int8", "mobilenet_v2_uint8"]
KEYS_OF_MODELS = [
    *("conv.int8.per-channel", "depthwise.int8.per-channel", "conv.uint8", "depthwise.uint8", "dense.int8"),
    *("add", "average_pool", "mean.int8", "requantize.int8.retype", "requantize.uint8.retype", "softmax"),
]
TIMED_MODEL = FOLDER / "mobilenet_v2_int8.tflite"
FAMILIES_OF_TIMED_MODEL = ["conv.int8.per-channel", "depthwise.int8.per-channel", "add.int8", "mean.int8"]


def wrong_tensors(device, profile, name, seed, engines=("reference", "native")):
    """The indexes of the tensors that differ from the device's, by engine."""
    model = (FOLDER / f"{name}.tflite").read_bytes()
    sessions = {engine: goldnn.Session(model, engine=engine, arithmetic=profile, threads=1) for engine in engines}
    inputs = random_inputs(sessions[engines[0]].inputs, seed)
    wanted = device.tensors(model, inputs)
    wrong = {}
    for engine, session in sessions.items():
        trace = session.trace(*inputs)
        written = [tensor.index for node in session.graph.nodes for tensor in node.outputs]
        if indexes := [index for index in written if not np.array_equal(trace[index].ravel(), wanted[index].ravel())]:
            wrong[engine] = indexes
    return wrong


def check_devices(seeds, families):
    exact = 0
    seconds = []
    runs = []
    for seed in seeds:
        device = MockDevice(draw_spec(seed))
        start = time.perf_counter()
        found = diagnose.probe(device, families=families)
        seconds.append(time.perf_counter() - start)
        runs.append(found.runs)
        wrong = {name: each for name in MODELS if (each := wrong_tensors(device, found.profile, name, seed))}
        exact += not wrong
        unknown = [family.key for family in found.unknown]
        print(f"device {seed}: {seconds[-1]:.1f} s, {found.runs} runs, unknown {unknown}, wrong {wrong}", flush=True)
    print(f"{exact} of {len(seeds)} exact; at most {max(runs)} runs")
    print(f"a probe takes {np.median(seconds):.1f} s in the median, and {max(seconds):.1f} s at most")
    return exact == len(seeds)


def learned_profiles(seeds):
    for seed in seeds:
        yield diagnose.probe(MockDevice(draw_spec(seed)), families=FAMILIES_OF_TIMED_MODEL).profile


def slowest_profiles():
    """The rules that take most instructions: ties that go by both sign and parity, after a narrow accumulator."""
    roundings = (
        "fixed(mode=even, first=truncate, zero-point=before)",
        "fixed(mode=even, first=away, bits=10)",
        "fixed(mode=toward-zero, first=truncate, zero-point=between)",
        "float32(mode=toward-zero, zero-point=between)",
    )
    for rounding, accumulator in product(roundings, ("bits=16", "bits=16, overflow=wrap", "bits=18", "bits=20")):
        layer = f"{rounding}/accumulator({accumulator}, bias=late)"
        rules = {"conv": layer, "depthwise": layer, "add": f"{rounding}/weights(parts=255)"}
        yield goldnn.Profile.of("litert").override(rules)


def time_profiles(profiles):
    usual = goldnn.Session(TIMED_MODEL, threads=1)
    inputs = random_inputs(usual.inputs, 0)
    ratios = []
    for profile in profiles:
        learned = goldnn.Session(TIMED_MODEL, threads=1, arithmetic=profile)
        contenders = {"usual": lambda: usual.run(*inputs), "learned": lambda learned=learned: learned.run(*inputs)}
        times = medians(contenders, 0.5, 1)
        ratios.append(times["usual"] / times["learned"])
        print(f"{ratios[-1]:.2f}", *(profile.rule(key) for key in FAMILIES_OF_TIMED_MODEL), flush=True)
    print(f"speed beside the litert profile: {min(ratios):.2f} at least, {np.median(ratios):.2f} in the median")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first device's seed")
    parser.add_argument("--speed", type=int, metavar="DEVICES", help="time MobileNetV2 under so many learned profiles")
    parser.add_argument("--slowest", action="store_true", help="time it under the slowest rules of the space")
    parser.add_argument("--only-used", action="store_true", help="probe only the keys that the models have")
    arguments = parser.parse_args()
    if arguments.slowest:
        time_profiles(slowest_profiles())
    elif arguments.speed:
        time_profiles(learned_profiles(range(arguments.first, arguments.first + arguments.speed)))
    else:
        families = KEYS_OF_MODELS if arguments.only_used else ()
        sys.exit(not check_devices(range(arguments.first, arguments.first + arguments.devices), families))
