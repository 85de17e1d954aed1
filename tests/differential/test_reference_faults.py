"""The table of the references' known faults, against the real runtimes, the generator, `diff` and the docs."""

from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from manual import Page
from planted_backends import Unlucky
from reference_fault_examples import EXAMPLES, NEAR_MISSES, long_dense, model, noise, quantized, resize, softmax

import goldnn
from goldnn import diagnose
from goldnn.backends import Device, DeviceError
from goldnn.cases.generator import catalogue, generate
from goldnn.fuzz import Plan, fuzz
from goldnn.reference_faults import REFERENCE_FAULTS, known_reference_fault, reference_faults_met
from goldnn.tflite import to_bytes

LITERT = goldnn.Profile.of("litert")
FAULTS = {fault.name: fault for fault in REFERENCE_FAULTS}
MODULES = {"litert-reference": "ai_edge_litert", "tflm": "tflite_micro"}


@pytest.fixture(scope="module")
def device():
    with ExitStack() as stack:

        @cache
        def named(runtime):
            pytest.importorskip(MODULES[runtime])
            return stack.enter_context(Device(runtime))

        yield named


def operands(graph, inputs):
    return dict(zip(graph.arguments, [*inputs, *(entry.initial for entry in graph.state)], strict=True))


def results(device, graph, inputs, earlier=()):
    try:
        return dict(zip(graph.outputs, device.run_sequence(graph, [*earlier, inputs])[-1], strict=True))
    except DeviceError:
        return None


@pytest.mark.sampled(8)
@pytest.mark.parametrize(
    ("name", "runtime"), [(fault.name, runtime) for fault in REFERENCE_FAULTS for runtime in fault.runtimes]
)
def test_each_fault_happens_on_its_runtimes(name, runtime, device):
    for built, inputs in EXAMPLES[name]():
        graph = goldnn.load(to_bytes(built))
        # Unwritten slots show what an earlier run left in them.
        earlier = [[np.ones_like(array) for array in inputs]] * (name == "spare-detections")
        actual = results(device(runtime), graph, inputs, earlier)
        if name.startswith("lstm"):
            device(runtime).close()  # its heap may be damaged
        assert known_reference_fault(graph.nodes, operands(graph, inputs), actual, LITERT, runtime) is FAULTS[name]


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_litert_is_right_just_outside_a_condition(name, device):
    graph, inputs = NEAR_MISSES[name]()
    assert reference_faults_met(graph.nodes, operands(graph, inputs), LITERT) == []
    (theirs,) = device("litert-reference").run(graph, inputs)
    np.testing.assert_allclose(theirs, goldnn.Session(graph, engine="reference").run(*inputs)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "position", "expected"),
    [
        ("flat-softmax", 1, [-128] * 1024),
        ("fine-sum", 0, [127, 0, -128]),
        ("small-quotient", 0, [0, 0, 127]),
        ("layer-overflow", 0, [32767]),
    ],
)
@pytest.mark.parametrize("engine", ["reference", "native"])
def test_goldnn_gives_the_real_result(name, position, expected, engine):
    graph, inputs = EXAMPLES[name]()[position]
    assert goldnn.Session(graph, engine=engine).run(*inputs)[0].ravel().tolist() == expected


def test_the_generator_keeps_clear_of_the_faults_of_litert():
    for operator, type_ in catalogue():
        case = generate(operator, type_, 0)
        graph = case.to_graph()
        met = reference_faults_met(graph.nodes, operands(graph, case.inputs), LITERT)
        assert [fault.name for fault in met if "litert-reference" in fault.runtimes] == [], case.name


def overrun():
    return resize((1, 33, 33, 4), (513, 513))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("example", "runtime", "words"),
    [
        (lambda: softmax(1000), "litert-reference", "aborts"),
        (lambda: softmax(1000), "tflm", "aborts"),
        (overrun, "litert-reference", "past the last cell"),
        (overrun, "tflm", "past the last cell"),
        (lambda: long_dense(12800), "litert-reference", "multiples of 65,536"),
    ],
)
def test_diff_names_the_fault(example, runtime, words, device):
    graph, inputs = example()
    report = diagnose.diff(to_bytes(graph), inputs, backend=device(runtime))
    (finding,) = report.faults
    assert (report.verdict, finding.symptom) == ("fault", "reference") and words in finding.reason
    assert "set-up" not in str(report)


@pytest.mark.thorough
@pytest.mark.parametrize("example", [overrun, lambda: long_dense(12800)])
def test_dumps_are_blamed_on_the_reference_only_if_they_have_its_values(example, device):
    graph, inputs = example()
    file = to_bytes(graph)
    index = goldnn.load(file).outputs[0].index
    (theirs,) = device("litert-reference").run(file, inputs)

    def symptoms(array):
        return [finding.symptom for finding in diagnose.diff(file, inputs, dumps={index: array}).faults]

    assert symptoms(theirs) == ["reference"]
    theirs[0, ..., -1] //= 2
    assert symptoms(theirs) not in ([], ["reference"])


def test_what_cannot_be_foretold_is_no_excuse_for_another_device():
    graph, inputs = model("prelu", noise((4, 6), np.int16), quantized([9000] * 6, np.int16, 3e-5), scale=0.1)
    actual = {graph.outputs[0]: np.maximum(inputs[0], 0)}
    assert known_reference_fault(graph.nodes, operands(graph, inputs), actual, LITERT, "npu") is None
    assert known_reference_fault(graph.nodes, operands(graph, inputs), actual, LITERT, "litert-reference")
    graph, inputs = softmax(1000)
    report = diagnose.diff(to_bytes(graph), inputs, backend=Unlucky("SOFTMAX", "crashed"))
    assert report.faults[0].symptom == "crashed"


def test_the_docs_show_the_table():
    rows = [line for line in Page("reference-faults.md").text.splitlines() if line.startswith("| ")][1:]
    assert rows == [
        f"| {fault.case} | {', '.join(f'`{runtime}`' for runtime in fault.runtimes)} | {fault.effect} |"
        for fault in REFERENCE_FAULTS
    ]


def test_the_fuzzer_labels_what_it_meets(device):
    report = fuzz(device("tflm"), Plan(count=20, operators=["GREATER"], types=["int16"], arithmetic="tflm"), jobs=1)
    (finding,) = report.findings
    assert finding.symptom == "reference" and FAULTS["int16-greater"].explanation in finding.details
