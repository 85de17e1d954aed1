"""Models with several inputs and outputs and no classes."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from PIL import Image

SAMPLES = 300


def saved_pair(name, kind="INT8", scale=0.5, inputs=(0, 1), outputs=(2, 3), **shape):
    """Gives the difference and the maximum of its inputs."""
    scales = [0.5, 0.5, scale, 0.5] if kind == "INT8" else [None] * 4
    tensors = [files.tensor([1, 2, 3], kind, scale=each, **shape) for each in scales]
    operators = files.operator("SUB", [0, 1], [2], "SubOptions"), files.operator("MAXIMUM", [0, 1], [3])
    Path(name).write_bytes(files.model(files.subgraph(tensors, [*inputs], [*outputs], *operators)))
    return name


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).integers(-100, 100, (2, SAMPLES, 2, 3), np.int8)
    np.savez("data.npz", t1=np.asfortranarray(b), t0=a)
    saved_pair("model.tflite")
    return a.astype(int), b.astype(int)


def evaluated(*arguments, model="model.tflite", data="data.npz"):
    return goldnn_command("eval", model, data, "-j1", "--engine", "reference", *arguments)


def test_each_outputs_error_against_a_float_model_with_its_ports_in_another_order(stored):
    a, b = stored
    other = saved_pair("float.tflite", "FLOAT32", inputs=(1, 0), outputs=(3, 2))
    exact = (a - b) / 2
    actual = np.clip(a - b, -128, 127) / 2
    facts = evaluated("--against", other, "--json", "--csv", "rows.csv").json
    difference, maximum = facts["outputs"]
    assert (facts["identical"], facts["agreement"], facts["top1"], facts["flips"]) == (0, None, None, [])
    assert difference["largest_error"] == abs(actual - exact).max() > 0
    assert difference["differing_share"] == (actual != exact).mean()
    assert difference["rms_error"] == pytest.approx(np.sqrt(np.mean((actual - exact) ** 2)))
    assert difference["sqnr"] == pytest.approx(10 * np.log10(np.sum(exact**2) / np.sum((actual - exact) ** 2)))
    assert difference["cosine"] == pytest.approx(
        np.vdot(actual, exact) / np.linalg.norm(actual) / np.linalg.norm(exact)
    )
    assert (maximum["name"], maximum["against"], maximum["largest_error"], maximum["sqnr"]) == ("t3", "t3", 0, "inf")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [float(row["largest_error_0"]) for row in rows] == abs(actual - exact).max(axis=(1, 2)).tolist()
    assert f"{difference['sqnr']:.1f} dB" in evaluated("--against", other).out


def test_equal_stored_values_at_another_scale_are_not_identical():
    np.savez("data.npz", *np.zeros((2, 3, 2, 3), np.int8))
    facts = evaluated("--against", saved_pair("other.tflite", scale=0.25), "--json").json
    assert (facts["identical_share"], [output["identical"] for output in facts["outputs"]]) == (0, [0, 3])


def test_open_sizes_follow_the_samples_on_a_back_end():
    model = saved_pair("open.tflite", shapeSignature=[-1, -1, 3])
    np.savez("data.npz", *np.random.default_rng(0).normal(size=(2, 4, 5, 3)))
    facts = evaluated("--against", "litert-reference", "--quantize", "--json", model=model).json
    assert (facts["identical"], facts["identical_share"]) == (4, 1)


def test_folders_need_not_be_the_classes_of_an_embedding():
    tensors = [files.tensor([1, 2, 2, 3], "UINT8"), files.constant([1, 12], np.int32), files.tensor([1, 12], "UINT8")]
    Path("one.tflite").write_bytes(
        files.model(files.subgraph(tensors, [0], [2], files.operator("RESHAPE", [0, 1], [2])))
    )
    Path("faces/ann").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save("faces/ann/a.png")
    facts = evaluated("--against", "tflm", "--json", model="one.tflite", data="faces").json
    assert (facts["identical"], facts["labelled"]) == (1, 0)
    assert facts["labels"].startswith("none used, since its labels, such as 'ann'")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("data.npz", "", "compare it with --against"),
        ("data.npz", "--against tflm --offset 1", "not one row of scores"),
        ("data.npz", "--against tflm --bgr", "--bgr can only apply to images"),
        ("data.npz", "--against single.tflite", "it takes ["),
        ("one.npy", "--against tflm", "the model has 2 inputs, and a .npy file holds one"),
        (".", "--against tflm", "an image is only one"),
        ("half.npz", "--against tflm", "no array 't1', only ['t0']"),
        ("uneven.npz", "--against tflm", "2 in 't0', 1 in 't1'"),
    ],
)
def test_refusals(data, options, message):
    rows = np.zeros((2, 2, 3), np.int8)
    np.save("one.npy", rows)
    np.savez("half.npz", t0=rows)
    np.savez("uneven.npz", t0=rows, t1=rows[:1])
    tensors = [files.tensor([1, 2, 3], name=name) for name in "xy"]
    Path("single.tflite").write_bytes(files.model(files.subgraph(tensors, [0], [1], files.operator("ABS", [0], [1]))))
    finished = evaluated(*options.split(), data=data)
    assert finished.status == 2
    assert message in finished.err
