"""Roundings that depend on an operator's neighbours, against what VeriSilicon's simulator answered."""

import numpy as np
import pytest
from timvx_answers import PROFILE_OF, answer, questions
from timvx_questions.placement import models

import goldnn
from goldnn.diagnose import diff
from goldnn.formats import ModelFile

GROUP = "placement"


def differing(ours, name, chip="C5"):
    pairs = zip(ours, answer(GROUP, name, chip), strict=True)
    return [position for position, (our, their) in enumerate(pairs) if not np.array_equal(our, their)]


def from_its_file(name, chip):
    model, inputs = models()[name]
    return goldnn.Session(ModelFile.of(model), arithmetic=PROFILE_OF[chip], engine="reference").run(*inputs)


@pytest.mark.parametrize("chip", ["C5", "9F", "88"])
@pytest.mark.parametrize("name", ["int8", "uint8"])
def test_a_models_file_gives_the_chips_bytes(name, chip):
    assert differing(from_its_file(name, chip), name, chip) == []


def test_b9_rounds_alike_but_loses_the_transpose_after_a_uint8_sum():
    assert differing(from_its_file("int8", "B9"), "int8", "B9") == []
    ours = from_its_file("uint8", "B9")
    misplaced = differing(ours, "uint8", "B9")
    assert misplaced
    for position in misplaced:
        ours[position] = ours[position].transpose(0, 3, 1, 2)
    assert differing(ours, "uint8", "B9") == []


@pytest.mark.parametrize("name", ["int8", "uint8", "by hand"])
def test_so_does_a_vx_graph(name):
    assert differing(questions(GROUP)[name].ours(), name) == []


def test_so_does_machine_code():
    assert differing(questions(GROUP)["by hand"].ours(engine="native"), "by hand") == []


@pytest.mark.parametrize("name", ["int8", "uint8"])
def test_each_sum_is_given_by_just_one_kernel(name):
    model, inputs = models()[name]
    profile = goldnn.Profile.of("vx")
    layer, shader = str(profile.rule(f"add.{name}")).split(" else ")
    missed = []
    for rule in (layer.partition("/only")[0], shader):
        session = goldnn.Session(model, arithmetic=profile.override({"add": rule, "sub": rule}), engine="reference")
        missed.append(set(differing(session.run(*inputs), name)))
    sums = {model.outputs.index(node.outputs[0]) for node in model.nodes if node.op in ("add", "sub")}
    assert missed[0] | missed[1] == sums
    assert all(missed)


def test_diff_replays_each_sum_with_its_own_kernel():
    model, inputs = models()["uint8"]
    file = ModelFile.of(model)
    outputs = goldnn.Session(file).graph.outputs
    dumps = dict(zip((tensor.index for tensor in outputs), answer(GROUP, "uint8"), strict=True))
    assert diff(file, inputs, dumps=dumps, arithmetic="vx").verdict == "identical"
