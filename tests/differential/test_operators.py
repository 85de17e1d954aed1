"""Every operator and type, on generated models: the definitions against LiteRT's reference, and native against them."""

from dataclasses import replace

import pytest
import tflite

import goldnn
from goldnn.cases import check, judge
from goldnn.cases.generator import GRAPH, RECIPES, catalogue, generate, tolerances
from goldnn.tflite import to_bytes
from goldnn.tflite.table import READERS

# The writer gives these as other operators, so the reader's own tests build their files.
NEVER_WRITTEN = {
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "Convolution2DTransposeBias",
    "DENSIFY",
    "FAKE_QUANT",
    "STABLEHLO_COMPOSITE",
}
OPERATORS = sorted({operator for operator, _ in catalogue()})
RUNS_WITH_STATE = 3


def cases(operator, seeds):
    return [generate(operator, type_, seed) for _, type_ in catalogue([operator]) for seed in range(seeds)]


def written_operators(case):
    model = tflite.Model.GetRootAs(to_bytes(case))
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    return {(code.CustomCode() or b"").decode() or tflite.opcode2name(code.BuiltinCode()) for code in codes}


def test_every_operator_of_the_reader_has_a_recipe_that_writes_it():
    written = {operator: written_operators(cases(operator, 1)[0]) for operator in RECIPES}
    assert [operator for operator in RECIPES if operator not in written[operator]] == []
    assert READERS.keys() - set().union(*written.values()) == NEVER_WRITTEN


@pytest.mark.parametrize("operator", OPERATORS)
def test_reference_engine_equals_litert(operator, litert_reference):
    for case in cases(operator, 40 if operator == GRAPH else 8):
        model = to_bytes(case)
        session = goldnn.Session(model, engine="reference")
        litert_reference.load(model)
        for run in range(RUNS_WITH_STATE if session.state else 1):
            ours = session.run(*case.inputs)
            theirs = litert_reference.invoke(case.inputs)
            if run == 0:
                assert not case.mismatches(ours), f"{case.name} changed on its way through a file"
            verdict = judge(
                replace(case, expected=theirs, tolerance=tolerances(session.graph, case.inputs, theirs)),
                lambda ours=ours: ours,
            )
            assert verdict.passed, f"run {run} of {verdict}"


@pytest.mark.parametrize("operator", OPERATORS)
def test_native_engine_equals_reference_engine(operator):
    for case in cases(operator, 4 if operator == GRAPH else 1):
        verdict = check(case, "native")
        assert verdict.passed, str(verdict)
