"""Every operator and type, on generated models: the definitions against LiteRT's reference, and native against them."""

from dataclasses import replace

import pytest
import tflite

import goldnn
from goldnn.cases import check, judge
from goldnn.cases.generator import GRAPH, catalogue, generate, tolerances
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

# Every operator must run as machine code in every type, but for those in these two tables.
OPERATORS_WITHOUT_KERNELS = """
    AudioSpectrogram Mfcc
    BITCAST BROADCAST_ARGS BUCKETIZE COMPLEX_ABS CUMSUM HASHTABLE_LOOKUP IMAG
    L2_POOL_2D LSH_PROJECTION MATRIX_DIAG MATRIX_SET_DIAG MULTINOMIAL NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5
    ONE_HOT RANGE REAL RFFT2D SCATTER_ND SEGMENT_SUM SPARSE_TO_DENSE TFLite_Detection_PostProcess
    UNIQUE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE
"""
TYPES_WITHOUT_KERNELS = {
    "ARG_MAX": ("bool",),
    "ARG_MIN": ("bool",),
    "DEQUANTIZE": ("float16",),
    "REDUCE_PROD": ("int8", "int16"),
}
# The generator gives some cases of these operators a form that has no kernel. Their other cases must have one.
FORMS_WITHOUT_KERNELS = {
    "CONV_2D": "its weights arrive at run time",
    "FILL": "its shapes depend on data",
}
SEEDS_TO_FIND_A_FORM = 20


def cases(operator, seeds):
    return [generate(operator, type_, seed) for _, type_ in catalogue([operator]) for seed in range(seeds)]


def written_operators(case):
    model = tflite.Model.GetRootAs(to_bytes(case))
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    return {(code.CustomCode() or b"").decode() or tflite.opcode2name(code.BuiltinCode()) for code in codes}


def test_every_operator_of_the_reader_has_a_recipe_that_writes_it():
    written = {operator: written_operators(cases(operator, 1)[0]) for operator in OPERATORS if operator != GRAPH}
    assert [operator for operator, names in written.items() if operator not in names] == []
    assert READERS.keys() - set().union(*written.values()) == NEVER_WRITTEN


@pytest.mark.parametrize("operator", OPERATORS)
def test_reference_engine_equals_litert(operator, litert_reference, pytestconfig):
    seeds = 8 if pytestconfig.option.thorough else 3
    for case in cases(operator, 5 * seeds if operator == GRAPH else seeds):
        model = to_bytes(case)
        session = goldnn.Session(model, engine="reference")
        litert_reference.load(model)
        for number, run in enumerate(case.runs):
            ours = session.run(*run.inputs)
            theirs = litert_reference.invoke(run.inputs)
            assert not run.mismatches(ours), f"{case.name} changed on its way through a file"
            verdict = judge(
                replace(run, expected=theirs, tolerance=tolerances(session.graph, run.inputs, theirs)),
                lambda ours=ours: ours,
            )
            assert verdict.passed, f"run {number} of {verdict}"


@pytest.mark.parametrize("operator", OPERATORS)
def test_native_engine_equals_reference_engine(operator):
    for case in cases(operator, 4 if operator == GRAPH else 1):
        verdict = check(case, "native")
        assert verdict.passed, str(verdict)


def reasons_for_falling_back(case):
    reasons = goldnn.Session(case, engine="native", threads=1).program().declined.values()
    return {reason.rpartition(": ")[2] for reason in reasons}  # less the places in subgraphs


def has_kernel(operator, type_):
    return operator not in OPERATORS_WITHOUT_KERNELS.split() and type_ not in TYPES_WITHOUT_KERNELS.get(operator, ())


def case_in_usual_form(operator, type_):
    for seed in range(SEEDS_TO_FIND_A_FORM):
        case = generate(operator, type_, seed)
        if FORMS_WITHOUT_KERNELS.get(operator) not in reasons_for_falling_back(case):
            return case
    pytest.fail(f"{operator} in {type_} always falls back, because {FORMS_WITHOUT_KERNELS[operator]}")


@pytest.mark.sampled(25)
@pytest.mark.parametrize("operator", OPERATORS)
def test_just_the_listed_operators_fall_back_to_numpy(operator):
    """An operator that falls back passes the test above by comparing its definition with itself."""
    for _, type_ in catalogue([operator]):
        case = case_in_usual_form(operator, type_)
        reasons = reasons_for_falling_back(case)
        if has_kernel(operator, type_):
            assert not reasons, f"{case.name} falls back to NumPy"
            verdict = check(case, "native")
            assert verdict.passed, str(verdict)
        else:
            assert reasons, f"{case.name} has a kernel now, so take it off the list"
