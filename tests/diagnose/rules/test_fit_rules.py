import pytest
from planted_faults import by_index, device_tensors

import goldnn
from goldnn.diagnose import diff


@pytest.mark.parametrize("rule", ["two-step-up", "one-step", "short", "float32-offset-truncate"])
def test_a_rule_that_no_built_in_profile_has_is_found(rule, network):
    graph, x = network
    theirs = goldnn.Profile.of("litert").override({"conv": rule, "add": "float32-truncate"})
    dumps = by_index(device_tensors(graph, [x], arithmetic=theirs))
    report = diff(graph, x, dumps=dumps)
    assert report.verdict == "rounding"
    assert diff(graph, x, dumps=dumps, arithmetic=report.profile).verdict == "identical"


def test_errors_of_one_step_that_no_rounding_gives_are_a_fault_and_name_no_rule(network):
    graph, x = network
    dumps = by_index(device_tensors(graph, [x], arithmetic="litert"))
    dumps[graph.outputs[0].index][0, ::3] ^= 1
    report = diff(graph, x, dumps=dumps)
    assert (report.verdict, report.first_difference, report.rules[-1].rule) == ("fault", 7, None)
