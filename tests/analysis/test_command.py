"""The command, its page and its workers."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from classifiers import saved_classifier, saved_image
from command_line import goldnn_command
from manual import Page

from goldnn.analysis import Analysis


@pytest.fixture
def files(network):
    network.layers[1].scale *= 16
    Path("model.tflite").write_bytes(network.quantized("<script>{}"))
    Path("float.tflite").write_bytes(network.floats())


def findings(report):
    return {**report.to_json(), "seconds": None}


def test_the_manuals_examples(files):
    assert Page("analyze.md").failing_commands() == {}
    assert Page("analyze.md").run_python()["report"].ranking[0] == 1


def test_json_has_the_documented_keys(files):
    facts = goldnn_command("analyze", "model.tflite", "samples.npy", "-j1", "--json").json
    assert (facts["ranking"][0], sorted(facts["ranking"])) == (1, [0, 1, 2])
    assert [operator["index"] for operator in facts["operators"]] == [0, 1, 2]
    operator = facts["operators"][1]
    keys = [*facts, *operator, *operator["tensors"][0], *operator["advice"][0]]
    assert [key for key in keys if f"`{key}`" not in Page("analyze.md").text] == []


def test_the_page_has_histograms_of_the_worst_and_escapes_names(files):
    finished = goldnn_command("analyze", "model.tflite", "samples.npy", "-j1", "--top", "2", "--html", "page.html")
    assert "worst is operator 1 (FULLY_CONNECTED)" in finished.out
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count('aria-label="histogram"') == 2
    assert page.count('href="#operator-') == 3
    assert "&lt;script&gt;1" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("model.tflite short.npy", "short.npy: its samples are int8 [23], but the input is"),
        ("model.tflite real.npy", "--quantize converts real numbers"),
        ("model.tflite none.npy", "none.npy: "),
        ("float.tflite real.npy", "float.tflite: it is not quantized"),
        ("model.tflite samples.npy --html samples.npy", "would destroy an input"),
    ],
)
def test_bad_input_gets_one_message(files, arguments, problem):
    np.save("short.npy", np.zeros((4, 23), np.int8))
    np.save("real.npy", np.zeros((4, 24), np.float32))
    np.save("none.npy", np.zeros((0, 24), np.int8))
    finished = goldnn_command("analyze", *arguments.split())
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert problem in finished.err


def test_an_unreadable_image_is_listed_and_left_out(tmp_path):
    model = saved_classifier(tmp_path / "colors.tflite", np.eye(3, dtype=int))
    saved_image(tmp_path / "photos" / "red.png", "red")
    (tmp_path / "photos" / "broken.png").write_text("no image")
    facts = goldnn_command("analyze", model, tmp_path / "photos", "-j1", "--json").json
    assert (facts["samples"], [sample["name"] for sample in facts["unreadable"]]) == (1, ["broken.png"])


def test_a_sample_that_is_not_finite_is_listed_and_left_out(files):
    samples = np.ones((3, 24), np.float32)
    samples[0, 5] = np.nan
    np.save("real.npy", samples)
    finished = goldnn_command("analyze", "model.tflite", "real.npy", "--quantize", "-j1")
    assert "over 2 samples" in finished.out
    assert "sample 0: it has values that are not finite" in finished.out


def test_the_report_does_not_depend_on_the_workers(files):
    distributed = pytest.importorskip("distributed")
    analysis = Analysis("model.tflite", "samples.npy", float_model="float.tflite")
    alone = findings(analysis.run(jobs=1))
    assert findings(analysis.run(jobs=2)) == alone
    with ThreadPoolExecutor(3) as executor:
        assert findings(analysis.run(executor=executor)) == alone
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        assert findings(analysis.run(scheduler=cluster.scheduler_address)) == alone


def test_samples_are_streamed(tmp_path):
    model = saved_classifier(tmp_path / "wide.tflite", np.eye(2, 90_000, dtype=int))
    samples = np.zeros((400, 1, 30_000, 3), np.uint8)
    np.savez_compressed(tmp_path / "data.npz", inputs=samples)
    analysis = Analysis(model, tmp_path / "data.npz")
    held = []
    tracemalloc.start()
    try:
        analysis.run(top=0, jobs=1, advance=lambda done: held.append(tracemalloc.get_traced_memory()[0]))
    finally:
        tracemalloc.stop()
    assert max(held) < samples.nbytes / 2
