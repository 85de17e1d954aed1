"""External data is read from the model's own folder, and from nowhere else."""

import os

import numpy as np
import onnx
import pytest
from qdq_models import FLOAT, Net

import goldnn

X = np.float32([1, 2, 3])
WEIGHTS = np.float32([10, 20, 30])
SUMS = [11, 22, 33]


@pytest.fixture
def folder(tmp_path):
    """The same weights lie in it, below it and above it."""
    (tmp_path / "model" / "parts").mkdir(parents=True)
    for place in (".", "model", "model/parts"):
        (tmp_path / place / "weights.bin").write_bytes(WEIGHTS.tobytes())
    return tmp_path / "model"


def write_model(folder, location, **entries):
    net = Net()
    model = onnx.load_from_string(net.content(net.node("Add", net.input(X), WEIGHTS)))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def sums(model):
    return goldnn.Session(model, engine="reference").run(X)[0].tolist()


def test_as_onnx_saves_it_with_constants_in_nodes_and_branches(tmp_path):
    net = Net()
    x = net.input(X)

    def branch():
        return [(net.node("Add", x, net.node("Constant", value=onnx.numpy_helper.from_array(WEIGHTS))), FLOAT)]

    chosen = net.node("If", np.array(True), then_branch=net.subgraph(branch), else_branch=net.subgraph(branch))
    model = onnx.load_from_string(net.content(chosen))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert WEIGHTS.tobytes() not in (tmp_path / "model.onnx").read_bytes()
    assert sums(tmp_path / "model.onnx") == SUMS


@pytest.mark.parametrize("location", ["weights.bin", "parts/weights.bin", "parts/../weights.bin", "link.bin"])
def test_anywhere_within_the_folder(folder, location, monkeypatch):
    (folder / "link.bin").symlink_to("parts/weights.bin")
    write_model(folder, location)
    monkeypatch.chdir(folder)
    assert sums("model.onnx") == SUMS


def test_a_model_and_its_data_that_are_both_links_into_one_folder(folder):
    snapshot = folder.parent / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(write_model(folder, "model.onnx_data"))
    (snapshot / "model.onnx_data").symlink_to(folder / "weights.bin")
    assert sums(snapshot / "model.onnx") == SUMS

    (snapshot / "model.onnx_data").unlink()
    (snapshot / "model.onnx_data").symlink_to("../weights.bin")
    with pytest.raises(goldnn.ModelError, match="outside the model's folder"):
        goldnn.load(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("location", "problem"),
    [
        ("../weights.bin", "outside the model's folder"),
        ("parts/../../weights.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("up/weights.bin", "outside the model's folder"),
        ("{folder}/weights.bin", "its path is absolute"),
        ("C:\\weights.bin", "its path is absolute"),
        ("weights.bin\0", "no name of a file"),
        ("parts", "not a regular file"),
        ("pipe", "not a regular file"),
        ("absent.bin", "absent.bin"),
    ],
)
def test_a_bad_path(folder, location, problem):
    (folder / "link.bin").symlink_to("../weights.bin")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    model = write_model(folder, location.format(folder=folder))
    for opening in (goldnn.load, goldnn.Session):
        with pytest.raises(goldnn.Error, match=f'model.onnx, tensor "constant1".*{problem}'):
            opening(model)


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({"offset": 4, "length": 12}, "it has 12 bytes, and a constant ends at byte 16"),
        ({"length": 2**62}, "it has 12 bytes"),
        ({"offset": -4}, "its place is no number"),
        ({"length": 8}, r"its values do not fill \[3\]"),
    ],
)
def test_a_bad_place(folder, entries, problem):
    with pytest.raises(goldnn.ModelError, match=problem):
        goldnn.load(write_model(folder, "weights.bin", **entries))


def test_bytes_have_no_folder_not_even_the_current_one(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(goldnn.ModelError, match="its values lie in another file; give the model by its path"):
        goldnn.load(write_model(folder, "weights.bin").read_bytes())
