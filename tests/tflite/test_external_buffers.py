"""Constants in files beside the model."""

import os
import pickle

import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from tflite_files import constant, invoke, model, operator, pack, record, reference, subgraph, tensor, unpack

import goldnn
from goldnn.formats import ModelFile
from goldnn.litert import Interpreter

X = np.float32([1, 2, 3])
STORED = np.arange(32, dtype=np.float32)
EXPECTED = [(1 + 16) * 2 - 0, (2 + 17) * 2 - 1, (3 + 18) * 2 - 2]


def write_model(folder, name="weights.bin", **changes):
    """(x + a) * 2 - b, where a and b lie in one other file."""
    tensors = [tensor([3]), tensor([3], externalBuffer=7), constant([2, 2, 2]), tensor([3], externalBuffer=2**31)]
    steps = operator("ADD", [0, 1], [4]), operator("MUL", [4, 2], [5]), operator("SUB", [5, 3], [6])
    whole = unpack(model(subgraph([*tensors, *(tensor([3]) for _ in steps)], [0], [6], *steps)))
    whole.externalBufferGroups = [record("ExternalBufferGroup", name=each) for each in ("unused.bin", name)]
    whole.externalBuffers = [
        record("ExternalBuffer", **{"id": 7, "group": 1, "offset": 64, "length": 12, **changes}),
        record("ExternalBuffer", id=2**31, group=1, length=12, packing="unpacked"),
    ]
    (folder / "model.tflite").write_bytes(pack(whole))
    return folder / "model.tflite"


@pytest.fixture
def folder(tmp_path):
    """It has the weights, and so has the folder around it."""
    inner = tmp_path / "model"
    (inner / "parts").mkdir(parents=True)
    for place in (tmp_path, inner, inner / "parts"):
        STORED.tofile(place / "weights.bin")
    return inner


def test_runs_as_in_litert(folder):
    path = write_model(folder)
    theirs = CompiledModel.from_file(str(path))
    inputs, outputs = theirs.create_input_buffers(0), theirs.create_output_buffers(0)
    inputs[0].write(X)
    theirs.run_by_index(0, inputs, outputs)
    assert goldnn.Session(path).run(X)[0].tolist() == outputs[0].read(3, np.float32).tolist() == EXPECTED
    ours = Interpreter(str(path))
    ours.allocate_tensors()
    assert invoke(ours, X)[0].tolist() == EXPECTED


def test_needs_no_folder_once_it_is_open(folder):
    file = ModelFile.of(write_model(folder))
    (folder / "weights.bin").unlink()
    assert invoke(reference(file.content), X)[0].tolist() == EXPECTED
    assert invoke(reference(file.exposing([4]).content), X)[0].tolist() == [17, 19, 21]
    assert invoke(reference(goldnn.tflite.to_bytes(file)), X)[0].tolist() == EXPECTED
    assert pickle.loads(pickle.dumps(goldnn.Session(file, engine="reference"))).run(X)[0].tolist() == EXPECTED


@pytest.mark.parametrize("name", ["parts/weights.bin", "parts/../weights.bin", "link.bin"])
def test_anywhere_within_the_folder(folder, name, monkeypatch):
    (folder / "link.bin").symlink_to("parts/weights.bin")
    (folder.parent / "alias").symlink_to(folder)
    write_model(folder, name)
    monkeypatch.chdir(folder.parent)
    assert goldnn.Session("alias/model.tflite", engine="reference").run(X)[0].tolist() == EXPECTED


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("../weights.bin", "outside the model's folder"),
        ("parts/../../weights.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("up/weights.bin", "outside the model's folder"),
        ("{folder}/weights.bin", "its path is absolute"),
        ("C:\\weights.bin", "its path is absolute"),
        ("weights.bin\0", "no name of a file"),
        ("missing.bin", "No such file"),
        ("parts", "not a regular file"),
        ("", "not a regular file"),
        ("pipe", "not a regular file"),
    ],
)
def test_bad_path(folder, name, problem):
    (folder / "link.bin").symlink_to("../weights.bin")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    with pytest.raises(goldnn.Error, match=f"model.tflite, its external file .*{problem}"):
        goldnn.load(write_model(folder, name.format(folder=folder)))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"offset": 120}, "it has 128 bytes, and a constant ends at byte 132"),
        ({"length": 2**63}, "it has 128 bytes"),
        ({"length": 8}, "3 elements of float32 need 12 bytes, but it has 8"),
        ({"id": 8}, "external buffer 7, which it does not list"),
        ({"group": 2}, "external file 2, but has 2"),
        ({"packing": "tiled"}, "packed as 'tiled'"),
    ],
)
def test_bad_buffer(folder, changes, problem):
    with pytest.raises(goldnn.Error, match=problem):
        goldnn.load(write_model(folder, **changes))


def test_bytes_have_no_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(goldnn.InputError, match="given as bytes has no folder"):
        goldnn.load(write_model(folder).read_bytes())


def test_damaged_model_raises_only_our_errors(folder):
    path = write_model(folder)
    sound = path.read_bytes()
    refusals = 0
    for position in range(8, len(sound), 3):
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 0xA4]) + sound[position + 1 :])
        try:
            goldnn.load(path)
        except goldnn.Error:
            refusals += 1
    assert refusals > len(sound) // 12
