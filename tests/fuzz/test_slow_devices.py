"""Findings are on disk before they are shrunk, and whatever stops a campaign loses none."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import planted_backends
import pytest
from planted_backends import OneTooHigh
from processes import running, soon

import goldnn
from goldnn.cases.generator import GRAPH, generate
from goldnn.fuzz import Plan, fuzz, saving
from goldnn.fuzz.saving import FindingFolder

# The device answers the whole case, and then never again, so the campaign is stuck in shrinking.
PROGRAM = """
import pathlib, sys, time
import goldnn.backends.device, goldnn.cli
from planted_backends import OneTooHigh

class Stalling(OneTooHigh):
    def load(self, model):
        if pathlib.Path("found").exists():
            pathlib.Path("stalled").touch()
            time.sleep(600)
        return super().load(model)

goldnn.backends.device.backend_named = lambda name: Stalling()
sys.exit(goldnn.cli.main())
"""


def assert_is_whole(folder):
    described = json.loads((folder / "case.json").read_text())
    inputs = [np.load(folder / entry["file"]) for entry in described["inputs"]]
    outputs = goldnn.Session(folder / "model.tflite", engine="reference").run(*inputs)
    for output, entry in zip(outputs, described["outputs"], strict=True):
        np.testing.assert_array_equal(output, np.load(folder / entry["file"]))
    assert {path.name for path in folder.glob("*.npy")} == {
        e["file"] for e in described["inputs"] + described["outputs"]
    }


@pytest.fixture(autouse=True)
def heeding_ctrl_c():
    """A shell starts a background job with Ctrl-C ignored, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.sampled(1)
@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGINT, "1"), (signal.SIGTERM, "2")])
def test_a_campaign_that_is_stopped_while_it_shrinks_keeps_its_finding(tmp_path, stop, jobs):
    arguments = ["fuzz", "--backend", "mock", "--case", "conv_2d_int8_1", "-o", "found", "--jobs", jobs]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(planted_backends.__file__).parent), *sys.path])}
    options = {"cwd": tmp_path, "env": env, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with running([sys.executable, "-c", PROGRAM, *arguments], **options) as command:
        assert soon((tmp_path / "stalled").exists)
        os.killpg(command.pid, stop)
        _, errors = command.communicate(timeout=60)
    assert command.returncode != 0 and "found CONV_2D int8, off by one" in errors and "Traceback" not in errors
    assert json.loads((tmp_path / "found/conv_2d_int8_1.finding.json").read_text())["shrunk"] is False
    assert_is_whole(tmp_path / "found/conv_2d_int8_1")


def test_every_failing_graph_is_saved_and_only_the_findings_stay(tmp_path):
    folder = FindingFolder(tmp_path, "tflite", lambda finding: {})
    ever_saved = set()

    def save(findings):
        folder.update(findings)
        ever_saved.update(path.name for path in tmp_path.glob("*/"))

    plan = Plan(count=12, operators=["ADD"], types=["int8"])
    report = fuzz(OneTooHigh(), plan, jobs=1, on_change=save)
    (finding,) = report.findings
    assert finding.count == 12 and finding.is_shrunk
    assert len(ever_saved) == 1 + sum(trial.operator == GRAPH for trial in plan) > 2
    name = finding.reproducer.name
    assert {path.name for path in tmp_path.glob("[!.]*")} == {name, f"{name}.finding.json"}
    assert_is_whole(tmp_path / name)


def test_a_shrunk_graph_leaves_no_file_of_the_whole_one_but_those_of_the_user(tmp_path):
    name = next(case.name for seed in range(99) if len((case := generate(GRAPH, "int8", seed)).expected) > 2)
    folder = FindingFolder(tmp_path, "tflite", lambda finding: {})
    edited = tmp_path / name / "expected_1.npy"

    def save(findings):
        folder.update(findings)
        edited.write_text("mine")

    fuzz(OneTooHigh(), Plan(names=[name]), jobs=1, on_change=save)
    assert sorted(path.name for path in edited.parent.glob("expected*")) == ["expected_0.npy", edited.name]


def test_ctrl_c_waits_until_a_reproducer_is_whole(tmp_path, monkeypatch):
    write_outputs = saving.write_outputs

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return write_outputs(*arguments)

    monkeypatch.setattr(saving, "write_outputs", interrupted)
    folder = FindingFolder(tmp_path, "tflite", lambda finding: {})
    with pytest.raises(KeyboardInterrupt):
        fuzz(OneTooHigh(), Plan(names=["add_int8_1"]), jobs=1, on_change=folder.update)
    assert_is_whole(tmp_path / "add_int8_1")


def test_shrinking_ends_with_its_time():
    plan = Plan(names=["conv_2d_int8_1"], shrink_time=0.1)
    (finding,) = fuzz(OneTooHigh(seconds=0.2), plan, jobs=1).findings
    assert not finding.is_shrunk
    np.testing.assert_array_equal(finding.reproducer.inputs[0], generate("CONV_2D", "int8", 1).inputs[0], strict=True)
