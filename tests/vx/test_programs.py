"""The C++ programs and the back end, compiled against a mock of TIM-VX."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import goldnn_command
from vx_graphs import holding, new_graph, tensor

import goldnn
from goldnn import vx
from goldnn.backends import Device, DeviceError
from goldnn.backends.timvx_sdk import Sdk
from goldnn.cases import Case
from goldnn.cases.formats.timvx import timvx_tests
from goldnn.comparison import Tolerance
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.graph.tensor import int32
from goldnn.vx.program import constructor, program_of

needs_compiler = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="it needs c++ on Linux")
NAME = 'a "b"\n#error */ ??/ \\'
FLOOR = np.array([[9, 9, 9], [200, 0, 7]], np.uint8)
X = np.array([[1, 20, 9], [255, 3, 6]], np.uint8)
GREATER = [[9, 20, 9], [255, 3, 7]]


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("an sdk")
    prefix = folder / "build" / "install"
    for name in ("vx/graph.h", "vx/ops.h", "vx/ops/groupedconv1d.h", "transform/layout_inference.h"):
        (prefix / "include/tim" / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / "include/tim" / name).touch()
    shutil.copy(Path(__file__).parents[1] / "support" / "mock_timvx.h", prefix / "include/tim/vx/context.h")
    (prefix / "lib").mkdir()
    (folder / "prebuilt-sdk" / "x86_64_linux").mkdir(parents=True)
    subprocess.run(["c++", "-shared", "-xc", "/dev/null", "-o", prefix / "lib/libtim-vx.so"], check=True)
    return folder


def model_with_many_ports():
    """An input that is not read, an inner tensor, and an output that is listed twice."""
    coding = Quantization(0.5, 3)
    unread, x = (Tensor(np.uint8, (2, 3), coding, name=NAME) for _ in range(2))
    b = Builder()
    greater = b.apply("maximum", x, Tensor.constant(FLOOR, coding))
    flat = b.apply("reshape", greater, int32([6]))
    flat.name = NAME
    return b.graph([unread, x], [flat, greater, flat])


def model_of(operator, *operands, dtype=np.float32, size=2):
    b = Builder()
    x = Tensor(dtype, (size,))
    return b.graph([x], [b.apply(operator, x, *operands)])


@pytest.mark.thorough
@needs_compiler
def test_the_back_end_serves_one_model_after_another(sdk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair = [np.ones(2, np.float32)]
    with Device(f"timvx:{sdk},chip=0x9f") as device:
        with pytest.raises(DeviceError, match=r"not compile it \(it printed: E \[neg.c:op_check:1\]no such") as refusal:
            device.load(model_of("neg"))
        with pytest.raises(DeviceError, match="SIGABRT") as crash:
            device.run(model_of("abs"), pair)
        with pytest.raises(DeviceError, match=r"does not compile: .*Exp") as missing:
            device.load(model_of("exp"))
        with pytest.raises(DeviceError, match=r"ATAN2.*: a TIM-VX program does not take this operator") as untaken:
            device.load(model_of("atan2", Tensor.constant(pair[0])))
        assert [each.value.kind for each in (refusal, crash, missing, untaken)] == [
            "refused",
            "crashed",
            *["refused"] * 2,
        ]

        flat = [*np.ravel(GREATER)]
        assert [each.tolist() for each in device.run(model_with_many_ports(), [FLOOR, X])] == [flat, GREATER, flat]
        assert device.invoke([X, 0 * X])[1].tolist() == FLOOR.tolist()
    assert not [*tmp_path.iterdir()]


@needs_compiler
def test_a_chip_that_the_simulator_lacks_is_an_error(sdk):
    with Device(f"timvx:{sdk},chip=C6") as device, pytest.raises(goldnn.InputError, match="no chip 'C6'; use C5, 9F"):
        device.load(model_with_many_ports())


@needs_compiler
def test_a_missing_sdk_or_compiler_is_named(sdk, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler -O1")
    problems = {
        "timvx": "needs an SDK",
        f"timvx:{tmp_path / 'gone'}": "gone: there is no such folder",
        f"timvx:{tmp_path}": "it holds no TIM-VX SDK",
        f"timvx:{sdk}": r"no C\+\+ compiler 'no-such-compiler'",
    }
    for name, problem in problems.items():
        with pytest.raises(goldnn.InputError, match=problem):
            Device(name)


def run_program(sdk, source, *names):
    found = Sdk.at(sdk)
    program = found.build(source)
    return subprocess.run([program, *names], env=found.environment(), cwd=source.parent, capture_output=True, text=True)


@needs_compiler
def test_a_program_checks_its_goldens_within_their_tolerances(sdk, tmp_path):
    golden = np.array(GREATER, np.uint8)
    off = golden - np.eye(2, 3, dtype=np.uint8)
    cases = [
        Case(NAME, model_with_many_ports(), [X, X], [golden.ravel(), None, golden.ravel()]),
        Case("off", model_with_many_ports(), [X, X], [off.ravel(), golden, None]),
        Case("allowed", model_with_many_ports(), [X, X], [None, off, None], Tolerance(steps=1)),
    ]
    for dtype in (np.float16, np.float32):
        x = np.array([np.nan, -np.inf, 100, 1e-6], dtype)
        model = model_of("reshape", int32([4]), dtype=dtype, size=4)
        changes = {"near": [1, 1, 1.009, 1], "far": [1, 1, 1, 1.2], "sign": [1, -1, 1, 1]}
        for name, factors in changes.items():
            cases.append(Case(f"{name} {x.dtype}", model, [x], [x * np.array(factors, dtype)], Tolerance(rtol=0.01)))
    source = tmp_path / "cases.cc"
    source.write_text(program_of([test for case in cases for test in timvx_tests(case)]))
    finished = run_program(sdk, source)
    passed = [case.name for case in cases if f"PASSED {case.name}\n" in finished.stdout]
    assert passed == [NAME, "allowed", "near float16", "near float32"]
    assert f"{NAME}[4] is 3, not 2\n  {NAME}: 2 of 6 values differ\nFAILED off" in finished.stdout
    assert finished.returncode == 1


@needs_compiler
def test_cut_writes_a_program_that_passes(sdk, tmp_path):
    goldnn.save(model_with_many_ports(), tmp_path / "model.tflite")
    assert (
        goldnn_command("cut", tmp_path / "model.tflite", "--ops", "0:", "--format", "timvx", "-o", tmp_path).status == 0
    )
    finished = run_program(sdk, tmp_path / "reproducer.cc", "reproducer")
    assert (finished.returncode, finished.stdout.splitlines()[-1]) == (0, "1 of 1 passed")


def test_a_vx_graph_is_written_with_its_data_and_goldens():
    graph = new_graph()
    y = tensor(graph, "INT16", [2], "OUTPUT", vx.Quantization("DYNAMIC_FIXED_POINT", 1))
    operands = [holding(graph, np.array([3, -4], np.int16)), holding(graph, np.array([5], np.int16), None, "CONSTANT")]
    graph.CreateOperation(vx.ops.Add).BindInputs(operands).BindOutput(y).SetRoundingPolicy("WRAP")
    text = " ".join(vx.to_cpp(graph).split())
    for part in (
        "int16_t t0_golden[] = { 16, 2};",
        "int16_t t1_data[] = { 3, -4};",
        "TensorSpec(DataType::INT16, {1}, TensorAttribute::CONSTANT), t2_data)",
        "Quantization(QuantType::DYNAMIC_FIXED_POINT, int8_t(1))",
        "BindInputs({t1, t2}).BindOutputs({t0}).SetRoundingPolicy(OverflowPolicy::WRAP, RoundingPolicy::RTNE);",
    ):
        assert part in text
    assert "LayoutInference(" not in text


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        (vx.ops.Softmax(axis=1, beta=2), "2.0f, 1"),
        (vx.ops.Matmul(transpose_b=True), "false, true"),
        (vx.ops.Conv1d("SAME", 2, 1, 0, "WCN"), "PadType::SAME, 2, 1"),
        (vx.ops.Pad([1], [0], -2, "PAD_MODE_EDGE"), "Ints<1>{1}, Ints<1>{0}, -2, ops::Pad::PAD_MODE_EDGE"),
        (vx.ops.BidirectionalSequenceRnnExt("kRELU"), "ops::BidirectionalSequenceRnn::kRELU"),
    ],
)
def test_arguments_are_spelled_as_the_headers_take_them(operation, arguments):
    assert constructor(operation) == f"CreateOperation<ops::{type(operation).__name__}>({arguments})"


def test_fuzz_and_spec_export_list_what_a_program_does_not_take(tmp_path, shared):
    generated = goldnn_command(
        *["fuzz", "--case", "relu_int8_1,dilate_int8_1", "--jobs", 1],
        *["--format", "timvx", "-o", tmp_path, "--json"],
    ).json
    assert "ops::Relu>" in Path(generated["cases"][0]["files"][0]).read_text()
    assert ["DILATE" in case["reason"] for case in generated["skipped"]] == [True]

    specs = [shared / "acceptance" / f"{name}.mod.py" for name in ("hard_swish", "roi_pooling")]
    options = ["-k", "float16", "--jobs", 1, "--format", "timvx", "-o", tmp_path, "--json"]
    exported = goldnn_command("spec", "export", *specs, *options).json
    assert [Path(path).name for path in exported["written"]] == ["hard_swish.cc"]
    assert (tmp_path / "hard_swish.cc").read_text().count("ops::HardSwish>") == exported["examples"]
    assert {example["reason"].split("(")[1][:11] for example in exported["skipped"]} == {"ROI_POOLING"}
