from pathlib import Path

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from PIL import Image


@pytest.fixture
def expected(network):
    pytest.importorskip("ai_edge_litert")
    return files.invoke(files.reference(network[0]), network[1])[0]


def unsupported_model():
    tensors = [files.tensor([2]), files.tensor([2])]
    return files.model(files.subgraph(tensors, [0], [1], files.operator("STABLEHLO_SORT", [0], [1])))


def test_names_the_macaw(shared):
    models = shared / "models"
    arguments = models / "mobilenet_v2_int8.tflite", models / "parrot.jpg", "--labels", models / "imagenet_labels.txt"
    finished = goldnn_command("run", *arguments, "--top", 1, "--engine", "reference")
    assert finished.status == 0
    assert finished.out.endswith("macaw\n")
    assert "resized to 224x224" in finished.out


@pytest.mark.parametrize("argument", ["input.npy", "image=input.npy", "x.npz", "x.BIN", "x.txt", "x.png"])
def test_every_form_of_input_gives_the_references_bytes(argument, network, expected):
    x = network[1]
    np.savez("x.npz", image=x, other=x + 1)
    x.tofile("x.BIN")
    np.savetxt("x.txt", x.ravel(), "%d")
    Image.fromarray((x[0].astype(int) + 128).astype(np.uint8)).save("x.png")
    assert goldnn_command("run", "model.tflite", argument, "--json").json["outputs"][0]["values"] == expected.tolist()


def test_saves_outputs_and_a_trace_that_serves_as_input(network, expected):
    assert goldnn_command("run", "model.tflite", "input.npy", "-o", "out", "--trace", "all.npz").status == 0
    np.testing.assert_array_equal(np.load("out/output_0.npy"), expected, strict=True)
    (output,) = goldnn_command("run", "model.tflite", "all.npz", "--json").json["outputs"]
    assert output["values"] == np.load("all.npz")[str(output["index"])].tolist() == expected.tolist()


def test_random_input_follows_the_seed(network):
    first, again, other = (goldnn_command("run", "model.tflite", "--seed", seed, "--json").json for seed in (1, 1, 2))
    assert first == again
    assert first["outputs"] != other["outputs"]


BAD = {
    "absent.tflite": "absent.tflite: cannot read it",
    "empty": "empty",
    "half": "half",
    "input.npy": "input.npy",
    "sort": "not supported: STABLEHLO_SORT",
    "model.tflite absent.npy": "absent.npy: cannot read it",
    "model.tflite empty": "it has 0 bytes, but the input 'image' (int8 [1, 12, 10, 3]) takes 360",
    "model.tflite floats.npy": "it holds float32 [1, 12, 10, 3], but the input 'image' is int8",
    "model.tflite flat.npy": "it holds int8 [360], but the input 'image' is int8 [1, 12, 10, 3]",
    "model.tflite half.npy": "half.npy: it is cut short",
    "model.tflite foreign.png": "foreign.png: it is no image",
    "model.tflite input.npy input.npy": "the files given number 2",
    "model.tflite input.npy --mean 3": "apply to images",
    "model.tflite --labels labels": "labels: it has 2 labels, but the model has 40 scores",
    "model.tflite --arithmetic mine": "there is no profile 'mine'",
    "model.tflite --trace model.tflite": "destroy an input",
    "model.tflite -o model.tflite": "model.tflite: it is not a folder",
    "model.tflite --trace all.npy": "must end in .npz",
}


@pytest.mark.parametrize("arguments", BAD)
def test_bad_input_gives_one_message_and_loses_nothing(arguments, network):
    model, x = network
    contents = {"empty": b"", "half": model[: len(model) // 2], "sort": unsupported_model(), "labels": b"a\nb\n"}
    contents |= {"foreign.png": model, "half.npy": Path("input.npy").read_bytes()[:300]}
    for name, content in contents.items():
        Path(name).write_bytes(content)
    np.save("floats.npy", x.astype(np.float32))
    np.save("flat.npy", x.ravel())
    finished = goldnn_command("run", *arguments.split(), "--json", "--engine", "reference")
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert BAD[arguments] in finished.err
    assert Path("model.tflite").read_bytes() == model


def test_inspect(network):
    facts = goldnn_command("inspect", "model.tflite", "--json").json
    assert [(port["name"], port["shape"]) for port in facts["inputs"]] == [("image", [1, 12, 10, 3])]
    assert facts["outputs"][0]["shape"] == [1, 40]
    assert [row["kind"] for row in facts["operators"]][2:4] == ["CONV_2D", "ADD"]
    assert {row["runs"] for row in facts["operators"]} == {"natively"}
    out = goldnn_command("inspect", "model.tflite", "--operators", "--tensors").out
    assert "FULLY_CONNECTED" in out and "net/add_3" in out


def test_inspect_shows_what_is_unsupported(network):
    Path("sort").write_bytes(unsupported_model())
    assert goldnn_command("inspect", "sort").out.endswith("unsupported: STABLEHLO_SORT\n")
    assert goldnn_command("inspect", "sort", "--json").json["unsupported"] == {"STABLEHLO_SORT": 1}
