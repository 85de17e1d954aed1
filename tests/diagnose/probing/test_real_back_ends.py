"""From a wrong base, the probe learns real runtimes well enough to pass generated cases that it has never seen."""

import numpy as np
import pytest

from goldnn import diagnose
from goldnn.arithmetic import Rule
from goldnn.diagnose.probing.subjects import SUBJECTS
from goldnn.fuzz import Plan, fuzz

SAMPLES = {
    "litert-reference": ("vx", ["dense.uint8", "mean.uint8"], "FULLY_CONNECTED MEAN", "uint8"),
    "tflm": ("nnapi", ["matmul.int8", "mul.int8"], "BATCH_MATMUL MUL", "int8"),
    "litert": ("vx", ["conv.uint8", "transpose_conv.uint8"], "CONV_2D TRANSPOSE_CONV", "uint8"),
    "litert-optimized": ("nnapi", ["depthwise.int8", "add.int8", "mean.int8"], "DEPTHWISE_CONV_2D ADD MEAN", "int8"),
}
MAX_KEYS = 47
"""With more, a device that refuses something in every group could need over 60 runs."""


@pytest.mark.sampled(1)
@pytest.mark.parametrize("backend", SAMPLES)
def test_a_probed_profile_passes_generated_cases(backend):
    pytest.importorskip("tflite_micro" if backend == "tflm" else "ai_edge_litert")
    base, families, operators, type_ = SAMPLES[backend]
    found = diagnose.probe(backend, arithmetic=base, families=families)
    assert {family.status for family in found.families} == {"learned"}
    assert any(family.rule != found.base.rule(family.key) for family in found.families)

    plan = Plan(count=60, operators=operators.split(), types=[type_], arithmetic=found.profile)
    report = fuzz(backend, plan, jobs=1)
    assert report.failed == 0
    assert report.passed >= 30


@pytest.mark.parametrize("key", ["conv.int8", "depthwise.uint8", "dense.int8.weights4", "requantize.int8", "mul.int8"])
def test_the_checks_put_ties_into_tails(key):
    subject = SUBJECTS[key](key, 0, False)
    away, up = map(Rule.named, ("two-step", "two-step-up"))
    in_tails = 0
    for _ in range(16):
        question = subject.ordinary()
        differs = question.result(away) != question.result(up)
        in_tails += np.count_nonzero(differs[..., differs.shape[-1] // 8 * 8 :])
    assert in_tails >= 10


def test_the_keys_fit_into_the_runs():
    assert len(SUBJECTS) <= MAX_KEYS
