"""Runs `goldnn diff` on every public model against the real back ends, and lists each fault that it reports.

python benchmarks/real_verdicts.py
python benchmarks/real_verdicts.py --backends tflm --models kws_int8

The exit status is 1 on a fault that is not among the known faults of the reference.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import goldnn
from goldnn import diagnose
from goldnn.backends import Device

SHARED = Path(__file__).resolve().parents[2] / "shared"
BACKENDS = ("litert-reference", "litert-optimized", "litert", "tflm")
NO_RESULT = ("crashed", "hung", "failed")


def outcome(model, device):
    """A word for the tally, and what to print."""
    try:
        report = diagnose.diff(model, backend=device)
    except goldnn.Error as error:
        return "not run", str(error)
    told = "; ".join(f"{each.operator.index} {each.operator.kind}: {each.reason}" for each in report.faults)
    symptoms = {finding.symptom for finding in report.faults}
    if symptoms == {"reference"}:
        return "known fault", told
    return ("not run" if symptoms.intersection(NO_RESULT) else report.verdict), told


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--models", nargs="+", help="their names, without a suffix")
    options = parser.parse_args()
    models = [path for folder in ("models", "recent") for path in sorted((SHARED / folder).glob("*.tflite"))]
    tallies = {name: Counter() for name in options.backends}
    for name, tally in tallies.items():
        with Device(name) as device:
            for model in (path for path in models if not options.models or path.stem in options.models):
                start = time.perf_counter()
                word, told = outcome(model, device)
                tally[word] += 1
                print(f"{name} {model.stem} {time.perf_counter() - start:.1f} s: {word} {told}", flush=True)
    for name, tally in tallies.items():
        print(f"{name}: {dict(tally)}")
    return any(tally["fault"] for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main())
