"""Dumps as QNN, Polygraphy and RKNN write them, with onnxruntime's values."""

import base64
import io
import json
import re

import numpy as np
import pytest
from command_line import goldnn_command
from onnx_devices import all_tensors, position_of, small_network, with_values_replaced
from qdq_models import Net

import goldnn
from goldnn import diagnose

MODEL, X = small_network()
FAULTY = with_values_replaced(MODEL, "/second/out_q", (1, 6, 12, 10), np.s_[:, 3], np.array(7, np.uint8))
SCALES = {"first": 0.02, "second": 0.04, "sum": 0.06, "last": 0.08}
OUTPUT = "/last/out_dq"


def stored(model, x=X):
    """By the names that a converter keeps when it folds the groups: the operators' own, and the model's output."""
    tensors = all_tensors(model, x, "_q")
    return {OUTPUT if name == "last" else f"/{name}/out": tensors[f"/{name}/out_q"] for name in SCALES}


def dequantized(model, x=X):
    pairs = zip(stored(model, x).items(), SCALES.values(), strict=True)
    return {name: (values - np.float32(118)) * np.float32(scale) for (name, values), scale in pairs}


def file_name(name):
    return re.sub(r"[^\w-]", "_", name)


def write_qnn(folder, tensors, suffix=""):
    folder.mkdir()
    for name, values in tensors.items():
        values.transpose(0, 2, 3, 1).tofile(folder / f"{file_name(name)}{suffix}.raw")


def encoded(array):
    np.save(content := io.BytesIO(), array)
    return {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}


def write_polygraphy(path, runners):
    def iteration(tensors):
        return {"outputs": {name: {"values": encoded(array)} for name, array in tensors.items()}, "runtime": 0.1}

    listed = [[name, [*map(iteration, iterations)]] for name, iterations in runners.items()]
    path.write_text(json.dumps({"lst": listed, "polygraphy_class": "RunResults"}, indent=4))


def write_rknn(folder, stages):
    """Its files are numbered here, so that only the table tells their tensors."""
    files = {name: f"file{number}" for number, name in enumerate(reversed(stages["golden"]))}
    for stage, tensors in stages.items():
        (folder / stage / "npy").mkdir(parents=True)
        for name, values in tensors.items():
            np.save(folder / stage / "npy" / files[name], values)
            np.savetxt(folder / stage / f"{files[name]}.txt", values.reshape(-1), "%.6f")
    rows = [f"{'layer_name':40}file_name  ", "-" * 60, *(f"{name:40}{file}.txt  " for name, file in files.items())]
    (folder / "map_name_to_file.txt").write_text("\n".join(rows) + "\n")
    (folder / "error_analysis.txt").write_text("layer_name simulator_error\n[Conv] a 0.99 | 1.5\n")


def assert_sound(report, compared=4):
    assert (report.verdict, len(report.compared)) == ("identical", compared)


def assert_finds_the_fault(report):
    (fault,) = report.faults
    assert (fault.operator.index, fault.symptom) == (position_of(MODEL, "second"), "channel")


@pytest.mark.parametrize(("tensors_of", "suffix"), [(dequantized, ""), (stored, "_native")])
@pytest.mark.parametrize(("model", "check"), [(MODEL, assert_sound), (FAULTY, assert_finds_the_fault)], ids=["", "bad"])
def test_qnn(tmp_path, tensors_of, suffix, model, check):
    write_qnn(tmp_path / "Result_0", tensors_of(model), suffix)
    check(diagnose.diff(MODEL, X, dumps=tmp_path))
    check(diagnose.diff(MODEL, X, dumps=tmp_path / "Result_0"))


def test_qnn_may_hold_int8_as_uint8(tmp_path):
    model, x = small_network(np.int8)
    unsigned = {name: (values.astype(int) + 128).astype(np.uint8) for name, values in stored(model, x).items()}
    write_qnn(tmp_path / "Result_0", unsigned, "_native")
    assert_sound(diagnose.diff(model, x, dumps=tmp_path))


def test_qnns_results_are_the_runs_of_a_sequence(tmp_path):
    write_qnn(tmp_path / "Result_0", dequantized(MODEL))
    write_qnn(tmp_path / "Result_1", dequantized(FAULTY, -X))
    report = diagnose.diff(MODEL, np.stack([X, -X]), dumps=tmp_path)
    assert_finds_the_fault(report)
    assert report.first_fault_run == 1


def test_a_tensor_that_a_converter_added_is_not_taken_for_one_of_the_model(tmp_path):
    tensors = dequantized(MODEL)
    tensors["/sum/out_nchw"] = tensors.pop("/sum/out").transpose(0, 3, 1, 2)
    write_qnn(tmp_path / "Result_0", tensors)
    report = diagnose.diff(MODEL, X, dumps=tmp_path)
    assert_sound(report, 3)
    assert [match.dump for match in report.matches if not match.tensor] == ["Result_0/_sum_out_nchw.raw"]


@pytest.mark.parametrize("suffix", ["", "_native"])
def test_a_float_that_is_only_quantized_may_be_dumped_quantized(tmp_path, suffix):
    net = Net()
    reals = net.node("Sin", net.input(X))
    result = net.quantize(reals, 0.01, np.uint8(118))
    content = net.content(result)
    values = all_tensors(content, X, result)[result]
    (tmp_path / "Result_0").mkdir()
    (values if suffix else (values - np.float32(118)) * np.float32(0.01)).tofile(
        tmp_path / f"Result_0/{reals}{suffix}.raw"
    )
    assert_sound(diagnose.diff(content, X, dumps=tmp_path), 1)


def test_only_images_have_their_channels_moved(tmp_path):
    net = Net()
    image = net.node("Conv", net.input(X), net.values(np.float32, (6, 4, 1, 1)))
    heads = net.node("Reshape", image, np.int64([1, 6, 12, 10]))
    content = net.content(net.node("Softmax", heads))
    write_qnn(tmp_path / "Result_0", all_tensors(content, X, image))
    all_tensors(content, X, heads)[heads].tofile(tmp_path / f"Result_0/{heads}.raw")
    report = diagnose.diff(content, X, dumps=tmp_path)
    assert (len(report.compared), report.faults) == (2, [])


def test_polygraphy_with_its_inputs_and_its_reference_runner(tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "model.onnx").write_bytes(MODEL)
    (tmp_path / "saved/inputs.json").write_text(json.dumps([{"input0": encoded(x)} for x in (X, -X)]))
    runners = {
        "onnxrt-runner-N0-01/02/25-10:00:00": [dequantized(MODEL), dequantized(MODEL, -X)],
        "trt-runner-N0-01/02/25-10:00:00": [dequantized(MODEL), dequantized(FAULTY, -X)],
    }
    write_polygraphy(tmp_path / "saved/outputs.json", runners)
    report = goldnn_command("diff", tmp_path / "model.onnx", "--dumps", tmp_path / "saved", "--json").json
    assert (report["first_fault"], report["first_fault_run"]) == (position_of(MODEL, "second"), 1)


@pytest.mark.parametrize("suffix", ["/out", "_dq", ""])
def test_polygraphy_may_mark_the_floats_around_a_group_or_every_tensor(tmp_path, suffix):
    x = 4 * X  # so that some floats lie beyond what they are quantized to
    write_polygraphy(tmp_path / "outputs.json", {"trt-runner": [all_tensors(MODEL, x, suffix)]})
    report = diagnose.diff(MODEL, x, dumps=tmp_path / "outputs.json")
    assert not report.faults
    assert {finding.operator.name for finding in report.compared} >= {"first", "second", "sum"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"lst": [["trt-a", []], ["trt-b", []]]}', "its runners are trt-a, trt-b"),
        ('{"lst": [["trt", [{"outputs": {"y": {"values": {"tensor": ""}}}}]]]}', "PyTorch"),
        ('{"lst": [["trt", [{"outputs": {"y": {"values": {"array": "AAAA"}}}}]]]}', "damaged"),
        ('{"lst": [["trt", [{"outputs": {"y": {"val', "damaged"),
        ('{"name": "other"}', "neither"),
        ("3", "damaged"),
    ],
)
def test_what_is_not_one_devices_polygraphy_file_is_refused(tmp_path, text, message):
    (tmp_path / "outputs.json").write_text(text)
    with pytest.raises(goldnn.InputError, match=message):
        diagnose.diff(MODEL, X, dumps=tmp_path / "outputs.json")


def test_rknn_is_judged_by_its_board_or_else_by_its_simulator(tmp_path):
    sound = dequantized(MODEL)
    stages = {"golden": {name: values * 1.5 for name, values in sound.items()}, "simulator": sound}
    write_rknn(tmp_path / "simulated", stages)
    write_rknn(tmp_path / "on_board", stages | {"runtime": dequantized(FAULTY)})
    assert_sound(diagnose.diff(MODEL, X, dumps=tmp_path / "simulated"))
    assert_finds_the_fault(diagnose.diff(MODEL, X, dumps=tmp_path / "on_board"))
    assert_sound(diagnose.diff(MODEL, X, dumps=tmp_path / "on_board/simulator"))
    assert_sound(diagnose.diff(MODEL, X, dumps=tmp_path / "on_board/simulator/npy"))
