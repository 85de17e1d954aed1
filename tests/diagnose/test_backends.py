import numpy as np
import pytest
from planted_backends import FusesWrongly, Unlucky, WrappedTail

import goldnn
from goldnn.backends import Device, DeviceError
from goldnn.data import read_inputs
from goldnn.diagnose import cut, diff


def test_xnnpack_on_mobilenet_is_rounding_and_its_profile_reproduces_it(shared):
    pytest.importorskip("ai_edge_litert")
    model = shared / "models" / "mobilenet_v2_int8.tflite"
    session = goldnn.Session(model, engine="reference")
    parrot, cat = (read_inputs(session, [str(model.with_name(name))])[0].array for name in ("parrot.jpg", "cat.jpg"))
    with Device("litert") as device:
        report = diff(model, parrot, backend=device)
        theirs = device.trace(model, [cat])
    assert (report.verdict, len(report.compared)) == ("rounding", 68)
    assert max(finding.own.largest for finding in report.operators) == 1
    assert report.operators[1].reason.startswith("float32-even")
    ours = goldnn.Session(model, engine="reference", arithmetic=report.profile).trace(cat)
    assert all(np.array_equal(ours[index], array) for index, array in theirs.items())


def test_tflite_micro_is_traced_to_its_dense_rule(shared):
    pytest.importorskip("tflite_micro")
    report = diff(shared / "models" / "anomaly_int8.tflite", backend="tflm")
    (found,) = report.rules
    assert (report.verdict, found.key, found.usual, found.reproduced) == ("rounding", "dense.int8", "float64", 10)
    assert found.rule.startswith("two-step")


@pytest.mark.parametrize("shows_inner_tensors", [True, False])
def test_a_bug_is_found_with_or_without_inner_tensors(shows_inner_tensors, network):
    report = diff(*network, backend=WrappedTail(shows_inner_tensors))
    assert [(finding.suspects, finding.reason) for finding in report.faults] == [((5,), "one bad channel: 15 of 16")]
    assert report.first_difference == 0


@pytest.mark.parametrize("mishap", ["crashed", "failed"])
def test_a_mishap_is_traced_to_its_operator(mishap, network):
    report = diff(*network, backend=Unlucky("ADD", mishap))
    assert (report.first_fault, report.faults[0].symptom) == (3, mishap)


def test_a_refusal_is_no_verdict(network):
    with pytest.raises(DeviceError, match="no ADD here"):
        diff(*network, backend=Unlucky("ADD", "refused"))


@pytest.mark.thorough
def test_a_fault_that_hides_when_tensors_are_shown_is_reported(network):
    report = diff(*network, backend=FusesWrongly())
    assert report.verdict == "fault"
    assert "fusion" in str(report)


@pytest.mark.thorough
def test_a_shrunk_scrambled_operator_still_fails(network):
    graph, x = network
    with Device(WrappedTail()) as device:
        found = cut(graph, x, backend=device, shrink=True, scramble=True)
        (actual,) = device.run(found.model, found.inputs)
    (node,) = goldnn.load(found.model).nodes
    (golden,) = found.outputs
    assert node.op == "depthwise_conv"
    assert golden.shape == (1, 1, 1, 9)
    assert abs(actual.astype(int) - golden).max() > 1
    assert b"net/" not in found.model
