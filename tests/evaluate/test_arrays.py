import csv
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from classifiers import saved_classifier, saved_samples
from command_line import goldnn_command

from goldnn.evaluate import Evaluation

IDENTITY = np.eye(9, dtype=int)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved_classifier(tmp_path / "model.tflite", IDENTITY)


def ranked(row):
    return sorted(range(row.size), key=lambda number: (-int(row.flat[number]), number))


def test_accuracy_with_ties_going_to_the_lower_class(model):
    inputs, labels = saved_samples("data.npz", 700)
    places = [ranked(row).index(label) for row, label in zip(inputs, labels, strict=True)]
    report = goldnn_command("eval", model, "data.npz", "--json", "--csv", "out/rows.csv").json
    assert (report["top1"], report["top5"]) == (places.count(0) / 700, sum(place < 5 for place in places) / 700)
    rows = list(csv.DictReader((model.parent / "out/rows.csv").read_text().splitlines()))
    assert [int(row["prediction"]) for row in rows] == [ranked(row)[0] for row in inputs]
    assert [float(row["score"]) for row in rows] == [row.max() / 2 for row in inputs]


def test_other_forms_give_the_same_result(model):
    inputs, labels = saved_samples("data.npz", 300)
    np.savez_compressed("hot.npz", inputs=inputs[:, None], labels=IDENTITY[labels].astype(float))
    np.savez("real.npz", inputs=(inputs / 2).astype(">f4"), labels=labels[:, None] - 1)
    np.save("inputs.npy", inputs)
    np.save("labels.npy", labels)
    np.save("fortran.npy", np.asfortranarray(inputs))
    np.savez_compressed("fortran.npz", inputs=np.asfortranarray(inputs / 2, ">f4"), labels=labels)
    np.savetxt("labels.txt", labels, "%d", header="label")
    forms = [
        "hot.npz",
        "fortran.npy --truth labels.npy",
        "fortran.npz --quantize",
        "real.npz --quantize --offset 1",
        "inputs.npy --truth labels.txt",
        "inputs.npy --labels labels.npy",
    ]
    for arguments in ["data.npz --engine reference", *forms]:
        assert goldnn_command("eval", model, *arguments.split(), "-o", "rows.csv").status == 0
        assert goldnn_command("eval", model, "data.npz", "-o", "plain.csv").status == 0
        assert (model.parent / "rows.csv").read_text() == (model.parent / "plain.csv").read_text(), arguments


@pytest.mark.parametrize("quantized", [True, False])
def test_against_another_model(model, quantized):
    inputs, _ = saved_samples("data.npz", 100)
    other = saved_classifier(model.with_name("other.tflite"), IDENTITY[[1, 0, *range(2, 9)]], quantized)
    swapped = inputs.reshape(100, 9)[:, [1, 0, *range(2, 9)]]
    flips = [number for number in range(100) if ranked(inputs[number])[0] != ranked(swapped[number])[0]]
    report = goldnn_command("eval", model, "data.npz", "--against", other, "--json").json
    assert [flip["sample"] for flip in report["flips"]] == flips != []
    assert report["agreement"] == (100 - len(flips)) / 100
    assert report["identical"] == quantized * np.count_nonzero(swapped[:, 0] == swapped[:, 1])
    assert f"{len(flips)} flipped answers" in goldnn_command("eval", model, "data.npz", "--against", other).out


@pytest.mark.parametrize(
    ("word", "meaning"),
    [("tflm", "profile tflm"), ("profile:litert", "profile litert"), ("litert", "back end litert")],
)
def test_against_a_profile_or_a_back_end(model, word, meaning):
    pytest.importorskip("ai_edge_litert")
    saved_samples("data.npz", 20)
    report = goldnn_command("eval", model, "data.npz", "--against", word, "--json").json
    assert (report["against"], report["agreement"], report["identical"]) == (meaning, 1, 20)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_results_do_not_depend_on_the_division_of_work(model, pool):
    saved_samples("data.npz", 1000)
    evaluation = Evaluation(model, "data.npz", against=saved_classifier(model.with_name("o.tflite"), IDENTITY[::-1]))
    with pool(3) as executor:
        assert evaluation.run(executor=executor, csv="many.csv") == evaluation.run(jobs=1, csv="one.csv")
    assert (model.parent / "many.csv").read_text() == (model.parent / "one.csv").read_text()


def test_a_dask_cluster_that_loses_a_worker(model):
    distributed = pytest.importorskip("distributed")
    saved_samples("data.npz", 6000)
    evaluation = Evaluation(model, "data.npz")
    batches = []
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:

        def kill_one_midway(count):
            batches.append(count)
            if len(batches) == 6:
                cluster.sync(cluster.workers[0].process.process.kill)

        report = evaluation.run(scheduler=cluster.scheduler_address, csv="cluster.csv", advance=kill_one_midway)
    assert report == evaluation.run(jobs=1, csv="one.csv")
    assert (model.parent / "cluster.csv").read_text() == (model.parent / "one.csv").read_text()


def test_arrays_are_streamed(tmp_path):
    model = saved_classifier(tmp_path / "wide.tflite", np.ones((2, 30_000), int))
    np.savez_compressed(tmp_path / "data.npz", inputs=np.zeros((2000, 1, 10_000, 3), np.uint8))
    evaluation = Evaluation(model, tmp_path / "data.npz")
    tracemalloc.start()
    report = evaluation.run(jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.samples, report.top1) == (2000, None)
    assert peak < 60e6 / 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((2, 1, 3, 3), np.uint8)}, "no array 'inputs', only ['x']"),
        ({"inputs": np.zeros((2, 9), np.uint8)}, "samples are uint8 [9]"),
        ({"inputs": np.zeros((0, 1, 3, 3), np.uint8)}, "no samples"),
        ({"inputs": np.zeros((2, 1, 3, 3), np.int8)}, "nothing is cast silently"),
        ({"inputs": np.zeros((2, 1, 3, 3))}, "--quantize"),
        ({"inputs": np.array([None])}, "object"),
        ({"inputs": np.zeros((2, 1, 3, 3), np.uint8), "labels": [1]}, "shape [1] for 2 samples"),
        ({"inputs": np.zeros((2, 1, 3, 3), np.uint8), "labels": [1, 9]}, "the label 9 is not among"),
        ({"inputs": np.zeros((2, 1, 3, 3), np.uint8), "labels": [1, 0.5]}, "not whole numbers"),
    ],
)
def test_bad_data_is_refused_and_earlier_results_are_kept(model, arrays, message):
    np.savez("data.npz", **arrays)
    (earlier := model.with_name("rows.csv")).write_text("earlier")
    result = goldnn_command("eval", model, "data.npz", "--csv", earlier)
    assert (result.status, earlier.read_text()) == (2, "earlier")
    assert message in result.err


def test_a_file_that_is_cut_short(model):
    np.save(path := model.with_name("data.npy"), np.zeros((5, 1, 3, 3), np.uint8))
    path.write_bytes(path.read_bytes()[:-10])
    assert "cut short, after 3 of its 5 samples" in goldnn_command("eval", model, path).err
    np.save(path, np.zeros((5, 1, 3, 3), np.uint8, order="F"))
    path.write_bytes(path.read_bytes()[:-10])
    assert "cut short of its 5 samples" in goldnn_command("eval", model, path).err
