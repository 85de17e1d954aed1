import numpy as np
import pytest
from planted_faults import FAULTS, FORMATS, by_index, can_have, device_tensors

import goldnn
from goldnn.data import random_input
from goldnn.diagnose import diff


@pytest.mark.sampled(6)
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_clean_dumps_raise_no_alarm(form, network, tmp_path):
    graph, x = network
    report = diff(graph, x, dumps=form.write(device_tensors(graph, [x]), tmp_path))
    assert (report.verdict, len(report.compared)) == ("rounding", 8)
    assert "xnnpack" in report.resembles
    assert not any(match.doubt for match in report.matches)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_a_fault_is_blamed_on_its_operator_alone_and_named(kind, form, network, tmp_path):
    graph, x = network
    able = [n for n, array in enumerate(device_tensors(graph, [x]).values()) if can_have(kind, array)]
    at = np.random.default_rng([FORMATS.index(form), len(kind)]).choice(able)
    report = diff(graph, x, dumps=form.write(device_tensors(graph, [x], kind, at), tmp_path))
    assert [(finding.operator.index, finding.symptom) for finding in report.faults] == [(at, kind)]


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8", "mobilenet_v1_025_uint8"])
def test_faults_in_public_models(name, shared, tmp_path):
    graph = goldnn.load(shared / "models" / f"{name}.tflite")
    generator = np.random.default_rng(0)
    x = random_input(goldnn.Session(graph, engine="reference").inputs[0], generator)
    for kind in FAULTS:
        at = generator.integers(9)
        form = FORMATS[generator.integers(9)]
        dumps = form.write(device_tensors(graph, [x], kind, at), tmp_path / kind)
        assert diff(graph, x, dumps=dumps).first_fault == at, (kind, form)


def test_own_error_is_told_from_inherited(network):
    graph, x = network
    report = diff(graph, x, dumps=by_index(device_tensors(graph, [x], "zero point", 2, "litert")))
    assert [finding.own.largest for finding in report.operators] == [0, 0, 7, 0, 0, 0, 0, 0]
    assert [finding.inherited.largest > 0 for finding in report.operators] == [False] * 3 + [True] * 5
    assert report.operators[2].reason == "a wrong zero point: 10 in place of 3 (these fit too: bias)"


def test_blame_narrows_to_the_operator_whose_hypothesis_gives_the_next_dump(network):
    graph, x = network
    report = diff(graph, x, dumps=by_index(device_tensors(graph, [x], "scale", 4), only={0, 3, 6}))
    assert [(finding.suspects, finding.cleared) for finding in report.faults] == [((4,), (5, 6))]
    assert "fault in operator 4, seen at operator 6" in str(report)
    assert [finding.operator.index for finding in report.compared] == [0, 3, 6]
    assert "nothing is known of 7" in str(report)


@pytest.mark.thorough
def test_a_long_segment_is_not_blamed_for_rounding(network):
    graph, x = network
    assert diff(graph, x, dumps=by_index(device_tensors(graph, [x]), only={6})).rules[0].rule.startswith("float32")
    odd = goldnn.Profile.of("litert").override({"conv": "one-step", "depthwise": "short", "add": "float32-truncate"})
    report = diff(graph, x, dumps=by_index(device_tensors(graph, [x], arithmetic=odd), only={6}))
    assert report.verdict == "rounding"
    assert "A small fault could hide" in str(report)
