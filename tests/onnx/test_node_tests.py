"""onnx's own node tests pass or are refused by name, and none gives a wrong value."""

import random
import re

import pytest
from onnx import TensorProto
from onnx_node_tests import FORMS, all_cases, refusal

from goldnn.onnx_format.protos import ELEMENT_TYPES, domain_of, walk
from goldnn.onnx_format.read.table import TRANSLATIONS

LEAST_PASSED = 1500
OTHER_TYPES = [name.lower() for name, code in TensorProto.DataType.items() if code not in ELEMENT_TYPES]
LISTED_LIMITS = [
    rf"the type ({'|'.join(OTHER_TYPES)}|sequence|optional)\b",
    r"it has opset (\d|10),",
    "onnxruntime and the standard disagree",
    "GridSample.* with the mode (bi)?cubic",
    "RoiAlign.* with the mode max",
    "DFT.* with the inverse",
    "Unique with the attribute axis",
    "with a mean of int64",
    "with the training mode",
    "with a scale of float16",
]


def lacking_operators(case):
    nodes = (node for graph in walk(case.model.graph) for node in graph.node)
    return {node.op_type for node in nodes if (domain_of(node), node.op_type) not in TRANSLATIONS}


def is_explained(case, message):
    is_named = any(kind in message for kind in lacking_operators(case))
    return is_named or re.search("|".join(LISTED_LIMITS), message)


def test_each_passes_or_is_refused_by_name():
    refusals = [(case, message) for case in all_cases() if (message := refusal(case, "reference"))]
    assert [(case.name, message) for case, message in refusals if not is_explained(case, message)] == []
    assert len(all_cases()) - len(refusals) >= LEAST_PASSED


@pytest.mark.parametrize(("engine", "count"), [("reference", 150), ("native", 30)])
@pytest.mark.parametrize("form", FORMS)
def test_a_share_passes_in_each_form_and_on_each_engine(form, engine, count):
    cases = random.Random(form.__name__).sample(all_cases(), count)
    passed = [case for case in cases if refusal(case, engine, form) is None]
    assert len(passed) > count / 3
