import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from planted_backends import DroppedTail, Faithful, NarrowSums, Unlucky, WrongTies

from goldnn.backends import Device
from goldnn.cases import judge
from goldnn.cases.generator import GRAPH, catalogue
from goldnn.fuzz import Plan, fuzz
from goldnn.tflite import to_bytes

LAYERS = Plan(count=100, operators=["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], types=["int8"])


def summary(report):
    findings = [(f.trial, f.count, f.symptom, f.details, to_bytes(f.reproducer)) for f in report.findings]
    return report.passed, report.refusals, findings


def test_a_plan_comes_round_to_every_operator_and_type():
    trials = list(Plan(count=1000))
    assert {trial[:2] for trial in trials} == set(catalogue())
    assert len(set(trials)) == 1000 and not set(trials) & set(Plan(count=1000, seed=1))


def test_a_faithful_back_end_passes():
    report = fuzz(Faithful(), LAYERS, jobs=1)
    assert (report.ok, report.passed, report.failed, report.refused) == (True, 100, 0, 0)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("backend", "operator", "symptom", "most_outputs"),
    [
        (WrongTies(), "CONV_2D", "off by one", 9),
        (DroppedTail(), "DEPTHWISE_CONV_2D", "wrong values", 15),
        (NarrowSums(), "FULLY_CONNECTED", "wrong values", 1),
    ],
)
def test_planted_faults_are_found_and_shrunk(backend, operator, symptom, most_outputs):
    report = fuzz(backend, LAYERS, jobs=1)
    assert {finding.operators[-1] for finding in report.findings} == {operator}
    finding = next(finding for finding in report.findings if finding.operators == (operator,))
    case = finding.reproducer
    assert finding.symptom == symptom and case.expected[0].size <= most_outputs
    assert judge(case, lambda: Faithful().load(to_bytes(case))(case.inputs)).passed
    assert not judge(case, lambda: backend.load(to_bytes(case))(case.inputs)).passed


def test_a_tolerance_forgives_rounding_and_nothing_more():
    plan = Plan(count=50, operators=LAYERS.operators, types=["int8"], tolerance=1)
    assert GRAPH not in {trial.operator for trial in plan}
    assert fuzz(WrongTies(), plan, jobs=1).ok and not fuzz(DroppedTail(), plan, jobs=1).ok


def test_a_profile_can_describe_the_device():
    plan = Plan(count=50, operators=["CONV_2D"], types=["int8"], arithmetic=WrongTies.profile)
    assert fuzz(WrongTies(), plan, jobs=1).ok


@pytest.mark.sampled(1)
@pytest.mark.parametrize("mishap", ["failed", "crashed"])
def test_a_mishap_is_a_finding_and_the_campaign_goes_on(mishap):
    report = fuzz(Unlucky("SIN", mishap), Plan(names=["cos_float32_1", "sin_float32_1", "cos_float32_2"]), jobs=1)
    (finding,) = report.findings
    assert (report.passed, finding.symptom, finding.operators) == (2, mishap, ("SIN",))
    assert "last words" in finding.details and finding.reproducer.inputs[0].size == 1


def test_refusals_are_not_passes():
    some = fuzz(Device(Unlucky("SIN", "refused")), Plan(count=6, operators=["SIN", "COS"]), jobs=1)
    assert (some.ok, some.passed, some.refused) == (True, 3, 3) and "no SIN here" in some.refusals["SIN", "float32"][1]
    assert not fuzz(Unlucky("SIN", "refused"), Plan(count=3, operators=["SIN"]), jobs=1).ok


@pytest.mark.thorough
def test_results_do_not_depend_on_the_workers():
    plan = Plan(count=60, operators=["CONV_2D"], types=["int8"])
    alone = summary(fuzz(WrongTies(), plan, jobs=1))
    assert summary(fuzz(WrongTies(), plan, jobs=2)) == alone
    with ThreadPoolExecutor(3) as threads:
        assert summary(fuzz(WrongTies(), plan, executor=threads)) == alone


@pytest.mark.thorough
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    plan = Plan(count=250, operators=LAYERS.operators, types=["int8"])
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        victim = cluster.workers[0].pid
        done = []

        def kill_midway(count):
            done.append(count)
            if len(done) == 1:
                os.kill(victim, signal.SIGKILL)

        report = fuzz(
            WrongTies(), plan, scheduler=cluster.scheduler_address, progress=lambda *_: nullcontext(kill_midway)
        )
        assert cluster.workers[0].pid != victim
    assert summary(report) == summary(fuzz(WrongTies(), plan, jobs=1))
