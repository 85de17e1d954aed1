"""Models with state are run for a sequence."""

import json

import numpy as np
import pytest
from planted_backends import Faithful, Forgetful, OneTooHigh

from goldnn.backends import Device, DeviceError
from goldnn.cases import testing
from goldnn.cases.formats import write_case
from goldnn.cases.generator import generate
from goldnn.cases.shrink import shrink_sequence
from goldnn.fuzz import Plan, fuzz

pytest.importorskip("ai_edge_litert")

STATEFUL = ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "RNN", "SVDF", "READ_VARIABLE", "MULTINOMIAL"]


def test_only_a_model_with_state_gets_more_runs():
    assert len(generate("CONV_2D", "int8", 0).runs) == 1
    runs = generate("SVDF", "int8", 0).runs
    assert len({run.inputs[0].tobytes() for run in runs}) == len(runs) == 12


def test_a_device_that_drops_its_state_fails_on_every_stateful_operator():
    report = fuzz(Forgetful(), Plan(count=38, operators=STATEFUL, shrink_time=0), jobs=1)
    assert {finding.operators[0] for finding in report.findings} == set(STATEFUL)
    assert all(finding.run and len(finding.reproducer.runs) == finding.run + 1 for finding in report.findings)


@pytest.mark.parametrize("span", [1, 5])
def test_a_finding_has_the_fewest_runs_and_names_the_bad_one(span, tmp_path):
    (finding,) = fuzz(Forgetful(span), Plan(names=["read_variable_int32_3"]), jobs=1).findings
    assert finding.run == span and finding.details.startswith(f"first in run {span}: ")
    write_case(finding.reproducer, "tflite", tmp_path)
    folder = tmp_path / "read_variable_int32_3"
    terms, sums = np.load(folder / "input_0.npy"), np.load(folder / "expected_0.npy")
    assert terms.size == len(terms) == json.loads((folder / "case.json").read_text())["runs"] == span + 1
    np.testing.assert_array_equal(np.diff(sums, axis=0), terms[1:])


def test_runs_that_a_fault_does_not_need_are_dropped():
    case = generate("READ_VARIABLE", "int32", 3)
    runs = [[np.full_like(case.inputs[0], number)] for number in range(12)]
    _, kept = shrink_sequence(case.to_graph(), runs, lambda _, runs: {3, 9} <= {x.flat[0] for (x,) in runs})
    assert [x.ravel().tolist() for (x,) in kept] == [[3], [9]]


def test_the_pytest_helper_checks_every_run():
    case = generate("LSTM", "int8", 1)
    testing.assert_passes(case)
    with Device(Forgetful(3)) as device, pytest.raises(AssertionError, match="first in run 3"):
        testing.assert_passes(case, device=device)


@pytest.mark.parametrize(("backend", "counts"), [(Faithful(), (0, 0, 1)), (OneTooHigh(), (0, 1, 0))])
def test_a_back_end_that_refuses_sequences_can_fail_but_not_pass(backend, counts):
    class OneRunOnly:
        takes_sequences = True

        def load(self, model):
            return backend.load(model)

        def run_sequence(self, model, runs):
            raise DeviceError("it keeps no state", kind="refused")

    report = fuzz(OneRunOnly(), Plan(names=["svdf_int8_1"], shrink_time=0), jobs=1)
    assert (report.passed, report.failed, report.refused) == counts
