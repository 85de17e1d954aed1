"""Judging every run of a model with state."""

import shlex
import sys

import numpy as np
import pytest
import stateful_devices
import tflite_files as files
from stateful_devices import FILTERED, OUTPUT, Forgetful, by_litert, filtered_by_formula, frames, svdf_model

import goldnn
from goldnn.backends import Device, DeviceError
from goldnn.data import random_runs
from goldnn.diagnose import cut, cut_vectors, diff, explain, expose

MODEL = svdf_model()
FRAMES = frames(12)
(SCORES,) = by_litert(MODEL, FRAMES)
PUBLIC = {"dtln_lstm_int8": 0, "keyword_svdf_int8": 1, "wakeword_stream_int8": 8}
"""With the first operator that reads state."""


def where(report):
    return report.verdict, report.first_fault, report.first_fault_run


@pytest.fixture(scope="module")
def dropping():
    with Device(Forgetful(lambda run: True)) as device:
        yield device


@pytest.mark.thorough
@pytest.mark.parametrize("backend", ["litert", "litert-optimized", "litert-reference", "tflm"])
def test_real_runtimes_have_no_fault_in_any_run(backend, shared):
    pytest.importorskip("tflite_micro" if backend == "tflm" else "ai_edge_litert")
    with Device(backend) as device:
        for name in PUBLIC:
            report = diff(shared / "models" / f"{name}.tflite", backend=device)
            assert (report.runs, report.faults) == (32, []), name
            assert all(len(finding.by_run) == 32 for finding in report.compared)
        # Its state is inputs and outputs, so each run stands alone.
        rnnoise = shared / "models" / "rnnoise_gru_int8.tflite"
        inputs = random_runs(goldnn.Session(rnnoise, engine="reference"), seed=0, count=4).arrays
        report = diff(rnnoise, inputs, backend=device)
        assert (report.runs, report.faults) == (4, [])


@pytest.mark.thorough
@pytest.mark.parametrize("shows_inner_tensors", [True, False])
def test_public_models_show_dropped_state(shows_inner_tensors, shared):
    with Device(Forgetful(lambda run: True, shows_inner_tensors)) as device:
        for name, reader in PUBLIC.items():
            path = shared / "models" / f"{name}.tflite"
            inputs = random_runs(goldnn.Session(path, engine="reference"), seed=0, count=4).arrays
            report = diff(path, inputs, backend=device)
            assert where(report) == ("fault", reader, 1)
            assert report.faults[0].symptom == "state"
            assert "would show the same" not in str(report)


@pytest.mark.parametrize(
    ("state_for", "run", "reason"),
    [
        (lambda run, states: states[0], 1, "the state is dropped"),
        (lambda run, states: states[max(run - 1, 0)], 1, "the state is delayed"),
        (lambda run, states: states[0 if run == 7 else -1], 7, "the state is reset before run 7"),
        (lambda run, states: states[-1 if run % 4 else 0], 4, "the state is reset every 4 runs"),
        (lambda run, states: states[-2 if run == 5 else -1], 5, "the state misses what run 4 wrote"),
    ],
)
def test_each_loss_of_hidden_state_is_named(state_for, run, reason):
    report = diff(MODEL, FRAMES, dumps={FILTERED: filtered_by_formula(FRAMES, state_for=state_for)})
    assert where(report) == ("fault", 0, run)
    assert str(report).startswith(f"fault in operator 0 (SVDF) in run {run}: {reason}")


def test_lost_state_is_a_fault_even_if_it_moves_no_value_by_more_than_a_step():
    faint = np.zeros((3, 1, stateful_devices.FEATURES), np.int8)
    faint[0, 0, 0] = 3
    lost = filtered_by_formula(faint, state_for=lambda run, states: states[0])
    assert abs(lost - filtered_by_formula(faint)).max() == 1
    assert where(diff(MODEL, faint, dumps={FILTERED: lost})) == ("fault", 0, 1)


def noisy(values):
    return np.rint(values + np.random.default_rng(int(abs(values).sum())).uniform(-0.35, 0.35, values.shape))


def test_hidden_state_with_unknown_rounding_is_no_fault():
    inputs = frames(32)
    theirs = filtered_by_formula(inputs, noisy)
    assert abs(theirs.astype(int) - filtered_by_formula(inputs)).max() > 1
    report = diff(MODEL, inputs, dumps={FILTERED: theirs})
    assert report.verdict == "rounding" and report.operators[0].is_estimate


def test_unknown_rounding_does_not_hide_a_reset():
    theirs = filtered_by_formula(FRAMES, noisy, lambda run, states: states[0 if run == 9 else -1])
    assert where(diff(MODEL, FRAMES, dumps={FILTERED: theirs})) == ("fault", 0, 9)


def test_drift_is_no_excuse_for_a_symptom_that_lasts():
    scores = SCORES.clip(max=125) + np.int8(2)
    scores[0] = SCORES[0]
    assert where(diff(MODEL, FRAMES, dumps={FILTERED: scores})) == ("fault", 0, 1)


def test_drift_is_no_excuse_for_a_device_that_was_exact_so_far():
    scores = SCORES.copy()
    scores[10, 3] += 2 if scores[10, 3] < 0 else -2
    report = diff(MODEL, FRAMES, dumps={FILTERED: scores})
    assert report.operators[0].to_json()["runs"] == ["identical"] * 10 + ["fault", "identical"]


def test_hidden_state_is_carried_under_the_devices_own_rules(shared):
    """tflite-micro's LSTM is tens of steps from LiteRT's, once it has state."""
    pytest.importorskip("tflite_micro")
    path = shared / "models" / "dtln_lstm_int8.tflite"
    runs = random_runs(goldnn.Session(path, engine="reference"), seed=0)
    with Device("tflm") as device:
        traces = device.trace_sequence(path, runs.inputs, [34, 42])
    report = diff(path, dumps={index: np.stack([trace[index] for trace in traces]) for index in (34, 42)})
    assert (report.verdict, report.runs) == ("rounding", 32)
    assert report.operators[0].own.largest > 10
    assert report.operators[0].rules == {"lstm.int8": "micro"}


def test_state_that_the_values_do_not_test_is_pointed_out():
    silence = np.zeros_like(FRAMES)
    report = diff(MODEL, silence, dumps={OUTPUT: by_litert(MODEL, silence)[0]})
    assert report.verdict == "identical"
    assert "dropped the state 'memory:4' would show the same values" in str(report)
    assert "only its first run was compared" in str(diff(MODEL, FRAMES[0], dumps={OUTPUT: SCORES[0]}))


def write_runs(folder, pattern, inputs, scores):
    for name, arrays in {"frame": inputs, "scores": scores}.items():
        for run, array in enumerate(arrays) if "{run" in pattern else [(None, arrays)]:
            path = folder / pattern.format(name=name, run=run, count=None if run is None else run + 1)
            path.parent.mkdir(exist_ok=True)
            if path.suffix == ".npy":
                np.save(path, array)
            else:
                array.tofile(path, sep="\n" if path.suffix == ".txt" else "")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("inputs", [FRAMES, None], ids=["given", "dumped"])
@pytest.mark.parametrize(
    "pattern",
    ["{name}.npy", "{name}.bin", "{name}.txt", "run{run}/{name}.bin", "{run}/{name}.npy", "{name}_{run:03}.txt"],
)
def test_dumps_in_every_arrangement(pattern, inputs, tmp_path):
    scores = SCORES.copy()
    scores[10] = ~scores[10]
    write_runs(tmp_path, pattern, FRAMES, scores)
    report = diff(MODEL, inputs, dumps=tmp_path)
    assert (report.runs, *where(report)) == (12, "fault", 1, 10)


def test_dumps_of_the_seeded_sequence_or_of_its_first_run():
    (inputs,) = random_runs(goldnn.Session(MODEL, engine="reference"), seed=0).arrays
    (scores,) = by_litert(MODEL, inputs)
    reports = [diff(MODEL, dumps={"scores": each}) for each in (scores, scores[0])]
    assert [(report.verdict, report.runs) for report in reports] == [("identical", 32), ("identical", 1)]


def test_dumps_that_are_not_of_these_runs_are_refused(tmp_path):
    with pytest.raises(goldnn.InputError, match="the input holds 12 runs, but no dump does"):
        diff(MODEL, FRAMES, dumps={"scores": SCORES[0]})
    with pytest.raises(goldnn.InputError, match="filtered: it holds one run, but there are 12"):
        diff(MODEL, FRAMES, dumps={"scores": SCORES, "filtered": SCORES[:1]})
    with pytest.raises(goldnn.InputError, match="another input in run 11"):
        diff(MODEL, FRAMES, dumps={"scores": SCORES, "frame": np.concatenate([FRAMES[:11], FRAMES[:1]])})
    write_runs(tmp_path, "run{run}/{name}.bin", FRAMES, SCORES)
    for count in (1, 5):
        with pytest.raises(goldnn.InputError, match=f"the dumps hold 12 runs, but the input holds {count}"):
            diff(MODEL, FRAMES[:count], dumps=tmp_path)
    (tmp_path / "run4" / "scores.bin").unlink()
    assert "fewer results in the runs 4" in str(diff(MODEL, FRAMES, dumps=tmp_path))
    (tmp_path / "run4" / "scores.bin").write_bytes(b"short")
    with pytest.raises(goldnn.InputError, match="of run 4: it has another size"):
        diff(MODEL, FRAMES, dumps=tmp_path)


def test_a_failure_in_a_later_run_is_named():
    def forgets(run):
        assert run < 3, "out of buffers"

    report = diff(MODEL, FRAMES, backend=Forgetful(forgets))
    assert (*where(report), report.faults[0].symptom) == ("fault", 0, 3, "failed")


def test_a_command_is_handed_the_whole_sequence():
    program = f"command:{shlex.join([sys.executable, stateful_devices.__file__])} {{model}}"
    with Device(f"{program} {{runs}} {{inputs}} {{outputs}}") as device:
        outputs = device.run_sequence(MODEL, [[frame] for frame in FRAMES])
    np.testing.assert_array_equal([scores for (scores,) in outputs], SCORES)
    with pytest.raises(DeviceError, match=r"keeps state.*give the command \{runs\}"):
        diff(MODEL, FRAMES, backend=f"{program} 1 {{inputs}} {{outputs}}")


def test_explain_and_vectors_take_one_run():
    assert [explain(MODEL, FRAMES, FILTERED, (0, 2), run=run).value for run in (0, 7)] == [*SCORES[[0, 7], 2]]
    svdf, _ = cut_vectors(MODEL, FRAMES, run=7).layers
    (alone,) = cut_vectors(MODEL, FRAMES, [0], run=7).layers
    for layer in (svdf, alone):
        np.testing.assert_array_equal(layer.arrays["output_0"].values, SCORES[7:8])
    with pytest.raises(goldnn.InputError, match="no run 12: the input holds the runs 0 to 11"):
        explain(MODEL, FRAMES, FILTERED, (0, 2), run=12)


def test_a_cut_keeps_only_the_runs_that_it_needs():
    found = cut(MODEL, FRAMES, backend=Forgetful(lambda run: run == 5))
    assert (found.runs, where(found.report)) == (range(6), ("fault", 0, 5))
    np.testing.assert_array_equal(found.inputs[0], FRAMES[:6])
    np.testing.assert_array_equal(found.outputs[0], by_litert(found.model, FRAMES[:6])[0])
    np.testing.assert_array_equal(cut(MODEL, FRAMES, [1], run=5).outputs[0], SCORES[5], strict=True)
    np.testing.assert_array_equal(expose(MODEL, FRAMES, [FILTERED]).outputs[1][:, 0], SCORES)


def test_a_shrunk_scrambled_cut_still_loses_its_state(dropping):
    found = cut(MODEL, FRAMES, backend=dropping, shrink=True, scramble=True)
    assert found.inputs[0].shape == (2, 1, 1)
    np.testing.assert_array_equal(found.outputs[0], by_litert(found.model, *found.inputs)[0])
    theirs = dropping.run_sequence(found.model, [[frame] for frame in found.inputs[0]])
    assert not np.array_equal(theirs[-1][0], found.outputs[0][-1])


@pytest.mark.thorough
def test_a_variable_is_cut_with_its_assignment(dropping, shared):
    found = cut(shared / "models" / "wakeword_stream_int8.tflite", backend=dropping)
    assert [origin.kind for origin in found.operators] == ["READ_VARIABLE", "ASSIGN_VARIABLE"]
    assert (found.report.verdict, found.report.first_fault_run) == ("fault", 1)


def test_a_signature_is_what_the_back_end_runs():
    def one(kind):
        return files.subgraph([files.tensor([3]), files.tensor([3])], [0], [1], files.operator(kind, [0], [1]))

    entries = [files.signature(key, index, {"x": 0}, {"y": 1}) for index, key in enumerate(["negate", "floor"])]
    model = files.model(one("NEG"), one("FLOOR"), signatures=entries)
    x = np.float32([1.5, -2.5, 3])
    with Device(Forgetful()) as device:
        report = diff(model, x, backend=device, signature="floor")
    assert (report.verdict, report.operators[0].operator.kind) == ("identical", "FLOOR")
    assert diff(model, x, dumps={"output0": -x}, signature="floor").verdict == "fault"
    assert explain(model, x, 1, [1], signature="floor").value == -3
    for found in (cut(model, x, [0], signature="floor"), expose(model, x, signature="floor")):
        assert files.invoke(files.reference(found.model), x)[0].tolist() == found.outputs[0].tolist() == [1, -3, 3]


def test_the_page_shows_each_run(tmp_path):
    theirs = np.concatenate([SCORES[:7], *by_litert(MODEL, FRAMES[7:])])
    diff(MODEL, FRAMES, dumps={FILTERED: theirs}).save_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<title>identical in run 0 to 6</title>" in page and "<title>fault in run 7 to 11</title>" in page
    assert '<span class="symptom">state</span> the state is reset before run 7' in page
