"""Sequences of runs, as the commands read them."""

from pathlib import Path

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command
from manual import Page
from stateful_devices import by_litert, frames, svdf_model

FRAMES = frames(10)
(SCORES,) = by_litert(svdf_model(), FRAMES)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(svdf_model())
    np.save("frames.npy", FRAMES)


def write_sum(**fields):
    tensors = [files.tensor([1, 2], **fields), files.tensor([1, 2]), files.tensor([1, 2])]
    Path("sum.tflite").write_bytes(
        files.model(files.subgraph(tensors, [0, 1], [2], files.operator("ADD", [0, 1], [2])))
    )


@pytest.mark.parametrize("name", ["frames.npy", "frames.bin", "frames.txt"])
def test_run_gives_outputs_with_the_same_axis(name):
    FRAMES.tofile("frames.bin")
    FRAMES.tofile("frames.txt", sep="\n")
    facts = goldnn_command("run", "model.tflite", name, "-o", "out", "--json").json
    np.testing.assert_array_equal(np.load("out/output_0.npy"), SCORES, strict=True)
    (output,) = facts["outputs"]
    assert (facts["runs"], output["shape"], output["values"]) == (10, [10, 24], SCORES.tolist())
    assert output["top"][0]["class"] == SCORES[-1].argmax()


def test_a_trace_of_the_seeded_sequence_serves_as_input_and_as_dumps():
    assert "a sequence of 32 runs" in goldnn_command("run", "model.tflite", "--trace", "trace.npz").out
    trace = np.load("trace.npz")
    np.testing.assert_array_equal(trace["6"], by_litert(svdf_model(), trace["0"])[0], strict=True)
    for inputs in ([], ["trace.npz"]):
        facts = goldnn_command("diff", "model.tflite", *inputs, "--dumps", "trace.npz", "--json").json
        assert (facts["verdict"], facts["runs"], facts["compared"]) == ("identical", 32, 2)


def test_an_input_of_one_run_is_held_through_the_sequence():
    write_sum()
    np.save("a.npy", np.float32([[[1, 2]], [[3, 4]]]))
    np.save("b.npy", np.float32([[10, 20]]))
    np.save("c.npy", np.zeros((3, 1, 2), np.float32))
    (output,) = goldnn_command("run", "sum.tflite", "a.npy", "b.npy", "--json").json["outputs"]
    assert output["values"] == [[[11, 22]], [[13, 24]]]
    assert "the inputs hold 2 and 3 runs" in goldnn_command("run", "sum.tflite", "a.npy", "c.npy").err


def test_what_may_be_something_else_than_a_sequence_is_refused():
    write_sum(shapeSignature=[-1, 2])
    np.zeros(6, np.float32).tofile("six.bin")
    assert "whose size is open" in goldnn_command("run", "sum.tflite", "six.bin", "six.bin").err
    np.linspace(-1, 1, 6, dtype=np.float32).tofile("real.bin")
    assert "or one in float32" in goldnn_command("run", "model.tflite", "real.bin").err
    assert "it holds 10 runs" in goldnn_command("bench", "model.tflite", "frames.npy").err


@pytest.mark.parametrize("shape", [(5, 4, 1, 6), (5, 4, 6)])
def test_eval_scores_a_sequence_by_its_last_run(shape):
    samples = frames(20).reshape(5, 4, 1, 6)
    labels = [by_litert(svdf_model(), sample)[0][-1].argmax() for sample in samples]
    np.savez("samples.npz", inputs=samples.reshape(shape), labels=labels)
    facts = goldnn_command("eval", "model.tflite", "samples.npz", "--against", "litert-reference", "-j1", "--json").json
    assert (facts["top1"], facts["against_top1"], facts["identical"]) == (1, 1, 5)


def test_the_examples_of_the_manual():
    Path("dumps").mkdir()
    SCORES.tofile("dumps/scores.bin")
    assert Page("sequences.md").failing_commands() == {}
    np.testing.assert_array_equal(Page("sequences.md").run_python()["scores"], SCORES)
