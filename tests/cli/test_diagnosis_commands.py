from pathlib import Path

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from planted_faults import Format, device_tensors

import goldnn


def dump(network, folder, **options):
    Format("bin", "index").write(device_tensors(goldnn.load(network[0]), [network[1]], **options), Path(folder))


@pytest.mark.parametrize(
    ("options", "verdict", "first_fault", "statuses"),
    [
        ({"arithmetic": "litert"}, "identical", None, [0, 0]),
        ({}, "rounding", None, [0, 1]),
        ({"fault": "border", "at": 4}, "fault", 4, [1, 1]),
    ],
)
def test_verdicts_and_exit_statuses(network, options, verdict, first_fault, statuses):
    dump(network, "dumps", **options)
    command = ["diff", "model.tflite", "input.npy", "--dumps", "dumps"]
    as_json = goldnn_command(*command, "--json")
    exact = goldnn_command(*command, "--exact")
    assert [as_json.status, exact.status] == statuses
    assert (as_json.json["verdict"], as_json.json["first_fault"]) == (verdict, first_fault)
    assert (as_json.json["first_difference"] is None) == (verdict == "identical")
    assert [operator["index"] for operator in as_json.json["operators"]] == [*range(8)]
    assert f"\n{verdict}" in exact.out


def test_the_saved_profile_makes_xnnpack_exact_on_another_input(network):
    pytest.importorskip("ai_edge_litert")
    found = goldnn_command("diff", "model.tflite", "--backend", "litert", "--save-profile", "x.toml", "--json").json
    assert found["verdict"] == "rounding"
    again = goldnn_command(
        "diff", "model.tflite", "input.npy", "--backend", "litert", "--arithmetic", "x.toml", "--exact"
    )
    assert again.status == 0 and "The golden arithmetic is x.toml." in again.out


@pytest.mark.parametrize(("ops", "count"), [("1:4", 3), ("3", 1), ("5:", 3), (":2", 2)])
def test_a_cut_gives_its_golden_outputs_in_litert(network, ops, count):
    pytest.importorskip("ai_edge_litert")
    assert (
        len(goldnn_command("cut", "model.tflite", "input.npy", "--ops", ops, "-o", "out", "--json").json["operators"])
        == count
    )
    inputs, outputs = ([*map(np.load, sorted(Path("out").glob(f"{kind}_*.npy")))] for kind in ("input", "output"))
    actual = files.invoke(files.reference(Path("out/model.tflite").read_bytes()), *inputs)
    assert [array.tolist() for array in actual] == [array.tolist() for array in outputs]
    whole = goldnn.Session(network[0], engine="reference").trace(network[1])
    assert any(np.array_equal(outputs[0], array) for array in whole.values())


def test_exposed_tensors_follow_the_models_own_outputs(network):
    assert (
        goldnn_command("cut", "model.tflite", "input.npy", "--expose", "net/add_3,net/conv_0", "-o", "out").status == 0
    )
    assert [t.name for t in goldnn.load("out/model.tflite").outputs] == ["net/dense_7", "net/add_3", "net/conv_0"]
    assert goldnn_command("diff", "out/model.tflite", "--dumps", "out", "--exact").status == 0


BAD = {
    "diff model.tflite": "either --dumps or --backend",
    "diff model.tflite --dumps absent": "absent: cannot read it",
    "diff model.tflite --dumps dumps": "the dumps hold no input",
    "diff model.tflite input.npy --dumps dumps --map 3": "write DUMP=TENSOR",
    "diff model.tflite input.npy --dumps dumps --map x=3": "there is no dump 'x'",
    "diff model.tflite input.npy --dumps dumps --html input.npy": "destroy an input",
    "diff model.tflite input.npy --dumps input.npy": "nothing can be compared",
    "explain model.tflite --tensor 999 --at 0": "no tensor '999'",
    "explain model.tflite --tensor image --at 0,0,0,0": "no operator computes",
    "explain model.tflite --tensor net/add_3 --at 0,0,0,8": "whose shape is [1, 12, 10, 8]",
    "explain model.tflite --tensor net/add_3 --at x": "an index for each axis",
    "cut model.tflite -o out": "give --ops",
    "cut model.tflite -o out --ops 3:99": "no operator 8",
    "cut model.tflite -o out --ops 5:2": "holds no operator",
    "cut model.tflite -o out --ops 3 --shrink": "needs a --backend",
    "cut model.tflite -o . --ops 3": "destroy an input",
}


@pytest.mark.parametrize("arguments", BAD)
def test_bad_usage(network, arguments):
    dump(network, "dumps")
    finished = goldnn_command(*arguments.split())
    assert (finished.status, finished.out) == (2, "")
    assert BAD[arguments] in finished.err
