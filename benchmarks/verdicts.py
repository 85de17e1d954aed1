"""Measures the verdicts of `goldnn diff` on mock devices of drawn arithmetic, with faults planted in them.

    python benchmarks/verdicts.py --processes 2
    python benchmarks/verdicts.py --devices 3 --kinds sound stuck-bit --dumps all

The exit status is 1 if, with all tensors dumped, a case fails or too few causes are named.
"""

import argparse
import multiprocessing
import os
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from goldnn import diagnose

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "support"))

from mock_devices import MockDevice, Spec, draw_spec  # noqa: E402
from mock_faults import FAULTS, evaluate, fusions, kernels_of, plant  # noqa: E402
from mock_graphs import read_graph, tensor_names  # noqa: E402
from mock_kernels import RANGES  # noqa: E402

FOLDER = ROOT.parent / "shared" / "models"
PHOTOS = ("cat.jpg", "parrot.jpg", "grace_hopper.bmp")
NOISE_STEPS = 15
SMALL_MODELS = ("kws_int8", "vww_int8", "mobilenet_v1_025_uint8", "resnet8_int8")
MODELS = (*SMALL_MODELS, "mobilenet_v2_int8")
ROTATION = (*SMALL_MODELS * 5, "mobilenet_v2_int8")
SOUND = ("sound", "fused-sound")
KINDS = (*SOUND, *FAULTS)
WAYS = {"all": "All tensors dumped", "third": "Every third tensor dumped, and the outputs"}
PLACES = ("channel", "row", "border", "tile", "saturated")
SOUND_ACCUMULATOR = 32
LEAST_SHARE_NAMED = 0.9

NO_CHANGE = "no dumped value changed"
PASSED = "passed though a value changed"
ESTIMATED = "of those, said to be an estimate"
WRONG_OPERATOR = "wrong operator"
OTHERS_BLAMED = "another operator blamed too"
NAMED = "cause named rightly"
MISNAMED = "cause named wrongly"
UNKNOWN = "cause unknown"
BLAMED = "sound device blamed"
RAISED = "diff raised"
COLUMNS = (NO_CHANGE, PASSED, ESTIMATED, WRONG_OPERATOR, OTHERS_BLAMED, NAMED, MISNAMED, UNKNOWN, BLAMED, RAISED)
FAILURES = {PASSED, WRONG_OPERATOR, OTHERS_BLAMED, MISNAMED, BLAMED, RAISED}


class Case(NamedTuple):
    device: int
    model: str
    kind: str

    def __str__(self):
        return f"{self.device}:{self.model}:{self.kind}"

    @classmethod
    def parse(cls, text):
        device, model, kind = text.split(":")
        if model not in MODELS or kind not in KINDS:
            raise ValueError(text)
        return cls(int(device), model, kind)


class Result(NamedTuple):
    case: Case
    way: str
    marks: tuple  # of COLUMNS
    account: str  # what was planted, and what was reported

    @property
    def failed(self):
        return not FAILURES.isdisjoint(self.marks)

    def __str__(self):
        return f"--only {self.case} --dumps {self.way}  # {', '.join(self.marks) or 'right'}: {self.account}"


@cache
def load(model):
    content = (FOLDER / f"{model}.tflite").read_bytes()
    return content, read_graph(content), tensor_names(content)


def sound_device(seed):
    """The drawn device, without the overflows and crude tables that count as faults."""
    spec = draw_spec(seed)

    def widen(rule):
        return replace(rule, accumulator=max(rule.accumulator, SOUND_ACCUMULATOR))

    return MockDevice(Spec(widen(spec.rule), tuple((*scope, widen(rule)) for *scope, rule in spec.overrides)))


def draw_input(tensor, seed):
    """A photograph if the model takes one, or else noise about the zero point."""
    lowest, highest = RANGES[tensor.dtype]
    _, height, width, channels = tensor.shape
    if channels == 3:
        with Image.open(FOLDER / PHOTOS[seed % len(PHOTOS)]) as photo:
            values = np.asarray(photo.convert("RGB").resize((width, height)), np.int64) + lowest
    else:
        values = np.random.default_rng(seed).normal(tensor.zero, NOISE_STEPS, tensor.shape).round()
    return np.clip(values, lowest, highest).astype(tensor.dtype).reshape(tensor.shape)


@lru_cache(maxsize=4)
def sound_run(device, model, fuses):
    _, graph, _ = load(model)
    kernels = kernels_of(sound_device(device), graph, fuses)
    given = {index: tensor.data for index, tensor in enumerate(graph.tensors) if tensor.data is not None}
    given |= {index: draw_input(graph.tensors[index], device) for index in graph.inputs}
    return kernels, evaluate(kernels.values(), given)


def is_fused(kind):
    return kind.startswith("fused")


@cache
def can_have(model, kind):
    _, graph, _ = load(model)
    if is_fused(kind):
        return bool(fusions(graph))
    return kind in SOUND or any(map(FAULTS[kind].applies, sound_device(0).kernels(graph)))


def cases(devices, models=MODELS, kinds=KINDS):
    """Each device with each kind, on the next model in turn that can have that kind."""
    rotation = [model for model in ROTATION if model in models]
    found = []
    for device in devices:
        for kind in kinds:
            turn = (device + KINDS.index(kind)) % len(rotation)
            fitting = [model for model in rotation[turn:] + rotation[:turn] if can_have(model, kind)]
            found += [Case(device, model, kind) for model in fitting[:1]]
    return sorted(found)  # so that neighbours share a sound run


def dumped(graph, kernels, way, device):
    """The indices of the tensors that are shown. Which third that is depends on the device."""
    step = 1 if way == "all" else 3
    shown = {kernel.operator.output for index, kernel in kernels.items() if index % step == device % step}
    return sorted(shown | set(graph.outputs))


def stated_widths(reason):
    """From "a 16-bit accumulator", or "an accumulator of 18-20, 22 bits"."""
    lists = re.findall(r"(\d[-\d, ]*?)[- ]bit", reason)
    spans = [[*map(int, span.split("-"))] for listed in lists for span in listed.split(",")]
    return {width for span in spans for width in range(span[0], span[-1] + 1)}


def judge_cause(finding, planted):
    fault = planted.fault
    if finding.symptom == fault.symptom:
        return NAMED if "width" not in fault.parameters or fault.width in stated_widths(finding.reason) else MISNAMED
    # "constant" claims no cause. Where the planted one does make all values the same, that is true but unhelpful.
    is_truly_constant = finding.symptom == "constant" and np.ptp(planted.values[fault.operator.output]) == 0
    # Nor does the place of the wrong values in a later operator's result.
    is_later_place = finding.symptom in PLACES and finding.operator.index != planted.operator
    return UNKNOWN if is_truly_constant or is_later_place or finding.symptom in (None, "", "unknown") else MISNAMED


def judge(report, planted, innocent):
    """The marks for a report. `innocent` operators have their results dumped, and must not be blamed."""
    faults = report.faults
    if planted is None:
        return (BLAMED,) if faults else ()
    if not faults:
        is_estimate = any(each.is_estimate and planted.operator in each.suspects for each in report.operators)
        return (PASSED, ESTIMATED) if is_estimate else (PASSED,)
    hits = [finding for finding in faults if planted.operator in finding.suspects]
    if not hits:
        return (WRONG_OPERATOR,)
    cause = judge_cause(hits[0], planted)
    blames_others = len(hits) < len(faults) or any(innocent.intersection(finding.suspects) for finding in hits)
    return (cause, OTHERS_BLAMED) if blames_others else (cause,)


def describe(planted, faults):
    what = "nothing planted"
    if planted:
        kind = planted.fault.operator.kind
        what = f"{planted.fault!r} changed {planted.changed} values of {kind} {planted.operator}"
    told = [f"{list(finding.suspects)} {finding.symptom} ({finding.reason})" for finding in faults[:2]]
    return "; ".join([what, f"faults reported: {len(faults)}", *told])


def run_case(case, ways=tuple(WAYS)):
    """A result for each way of dumping."""
    content, graph, names = load(case.model)
    kernels, sound = sound_run(case.device, case.model, is_fused(case.kind))
    planted = None if case.kind in SOUND else plant(FAULTS[case.kind], kernels, sound, str(case))
    values = planted.values if planted else sound
    inputs = [sound[index] for index in graph.inputs]

    def run(way):
        shown = dumped(graph, kernels, way, case.device)
        if case.kind not in SOUND and all(np.array_equal(values[index], sound[index]) for index in shown):
            return (NO_CHANGE,), describe(planted, [])
        try:
            report = diagnose.diff(content, inputs, dumps={names[index]: values[index] for index in shown})
        except Exception as error:  # one crash must not lose the whole campaign
            return (RAISED,), f"{describe(planted, [])}; {error!r}"
        innocent = set(kernels) - {planted.operator} if planted and way == "all" else set()
        return judge(report, planted, innocent), describe(planted, report.faults)

    return [Result(case, way, *run(way)) for way in ways]


def campaign(chosen, ways=tuple(WAYS), processes=0):
    """Yields the results of these cases, in order. With no `processes`, they are run in this one."""
    run = partial(run_case, ways=ways)
    if not processes:
        for case in chosen:
            yield from run(case)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for results in pool.map(run, chosen, chunksize=4):
            yield from results


def tally(results):
    return Counter(mark for result in results for mark in result.marks)


def causes_named(results):
    """(named rightly, faults that changed a dumped value)."""
    faulty = [result for result in results if result.case.kind not in SOUND and NO_CHANGE not in result.marks]
    return tally(faulty)[NAMED], len(faulty)


def table(results):
    """The Markdown for the results of one way of dumping."""
    groups = {kind: [result for result in results if result.case.kind == kind] for kind in KINDS}
    rows = [("kind", "cases", *COLUMNS), ("---", *["--:"] * (1 + len(COLUMNS)))]
    for name, group in (groups | {"**total**": results}).items():
        if group:
            counts = tally(group)
            rows.append((name, len(group), *(counts[column] for column in COLUMNS)))
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    named, faults = causes_named(results)
    sound = sum(len(groups[kind]) for kind in SOUND)
    share = f" ({named / faults:.1%})" if faults else ""
    closing = f"Sound devices blamed: {tally(results)[BLAMED]} of {sound}. Causes named: {named} of {faults}{share}."
    return "\n".join([*lines, "", closing])


def meets_goal(results):
    whole = [result for result in results if result.way == "all"]
    named, faults = causes_named(whole)
    return not any(result.failed for result in whole) and named >= LEAST_SHARE_NAMED * faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", type=int, default=50, help="how many")
    parser.add_argument("--first-device", type=int, default=0, help="its seed")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--dumps", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--only", nargs="+", type=Case.parse, metavar="DEVICE:MODEL:KIND")
    options = parser.parse_args()
    devices = range(options.first_device, options.first_device + options.devices)
    chosen = options.only or cases(devices, options.models, options.kinds)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for the workers: on busy cores, BLAS threads only spin

    start = time.perf_counter()
    results = []
    for result in campaign(chosen, options.dumps, options.processes):
        results.append(result)
        if options.only or result.failed or (result.way == "all" and UNKNOWN in result.marks):
            print(f"    {result}", flush=True)

    shares = ", ".join(f"{model} {count}" for model, count in Counter(case.model for case in chosen).most_common())
    print(f"\n{len(chosen)} cases in {time.perf_counter() - start:.0f} s.", end=" ")
    print(f"Each device meets each kind on one model. The model rotates, MobileNetV2 least often: {shares}.")
    for way in options.dumps:
        print(f"\n## {WAYS[way]}\n\n{table([result for result in results if result.way == way])}")
    return 0 if meets_goal(results) else 1


if __name__ == "__main__":
    sys.exit(main())
