"""Android's conformance suite."""

import random

import pytest

import goldnn
from goldnn.cases import check
from goldnn.cases.runner import session_for
from goldnn.cases.suites.criteria import case_of
from goldnn.cases.suites.sources import Selection, load_cases
from goldnn.specs import read_vectors, write_vectors

EXAMPLES = {"AIDL_V2": 75, "AIDL_V3": 172, "V1_0": 378, "V1_1": 575, "V1_2": 5187, "V1_3": 2717, "V1_3_cts_only": 270}
NATIVE_SHARE = 0.02


@pytest.fixture(scope="module", params=EXAMPLES)
def records(shared, request):
    found = list(read_vectors(shared / "nnapi" / "vectors" / f"{request.param}.jsonl.xz"))
    assert len(found) == EXAMPLES[request.param]
    return found


def failures(cases, engine="reference"):
    verdicts = (check(case, engine) for case in cases if case)
    return [str(verdict) for verdict in verdicts if not verdict.passed]


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "selection", [Selection(), Selection(blank_sizes=True), Selection(signed=True)], ids=["plain", "blank", "signed"]
)
def test_every_example_passes(records, selection):
    assert failures(map(selection.case, records)) == []


def test_a_sample_passes_natively_twice_with_the_reference_integers(records):
    small = [record for record in records if "mobilenet" not in record.name]
    cases = [*map(case_of, random.Random(0).sample(small, round(NATIVE_SHARE * len(records))))]
    assert failures(cases, "native") == []
    for case in (case for case in cases if not case.must_fail):
        session = session_for(case, "native")
        expected = session_for(case).run(*case.inputs)
        for outputs in (session.run(*case.inputs), session.run(*case.inputs)):
            for actual, wanted in zip(outputs, expected, strict=True):
                assert actual.dtype.kind == "f" or actual.tolist() == wanted.tolist(), case.name


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_the_acceptance_specs(shared, engine):
    cases = load_cases(shared / "acceptance")
    assert len(cases) == 121
    assert failures(cases, engine) == []


@pytest.mark.parametrize("spec", ["hard_swish", "pad_quant8_signed"])
def test_a_spec_expands_to_its_vectors(shared, tmp_path, spec):
    ours = (case.model._replace(min_version="V1_3") for case in goldnn.load_spec(shared / f"acceptance/{spec}.mod.py"))
    theirs = read_vectors(shared / "nnapi/vectors/V1_3.jsonl.xz")
    write_vectors(ours, tmp_path / "ours")
    write_vectors((r._replace(min_version="V1_3") for r in theirs if r.spec == f"{spec}.mod.py"), tmp_path / "theirs")
    assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text()
