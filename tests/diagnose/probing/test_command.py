import numpy as np
import pytest
from command_line import goldnn_command
from manual import Page

import goldnn
from goldnn.data import random_inputs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_it_writes_a_profile_with_comments_and_shows_its_progress(folder):
    goldnn.Profile.of("litert").override({"mul": "fixed(bits=12, mode=floor)"}).save("npu.toml")
    done = goldnn_command("probe", "--backend", "native:npu.toml", "--family", "mul.uint8", "-o", "device.toml")
    assert done.status == 0
    assert "a multiplier of 12 bits, rounded; one rounding, always downward" in done.out
    assert done.err.startswith("run 1 of at most 60: ")
    assert "# a multiplier of 12 bits" in (folder / "device.toml").read_text()
    profile = goldnn.Profile.of("device.toml")
    assert (profile.name, str(profile.rule("mul.uint8"))) == ("device.toml", "fixed(mode=floor, bits=12)")


def test_an_unknown_family_is_status_1_with_its_error(folder):
    goldnn.Profile.of("litert").override({"mul": "fixed(bits=4)"}).save("npu.toml")
    done = goldnn_command(
        "probe", "--backend", "native:npu.toml", "--family", "mul.int8", "--json", "-o", "device.toml"
    )
    (family,) = done.json["families"]
    assert (done.status, family["status"], family["rule"]) == (1, "unknown", None)
    assert family["error"]["differing"] > 0
    assert (folder / "device.toml").read_text().startswith("# mul.int8 is unknown, and keeps its base rule\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give the --backend"),
        (["--backend", "native", "--family", "lstm"], "'lstm' cannot be probed"),
        (["--backend", "native", "--runs", "3"], "--runs 7"),
        (["--backend", "native", "-o", "device.txt"], "must end in .toml"),
        (["--backend", "native", "-o", "nowhere/device.toml"], "no such folder"),
        (["--backend", "native", "--model", "missing.tflite"], "missing.tflite"),
        (["--backend", "native", "--arithmetic", "a.toml", "-o", "a.toml"], "would destroy an input"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(folder, arguments, message):
    done = goldnn_command("probe", *arguments)
    assert done.status == 2
    assert message in done.err
    assert "run 1" not in done.err


def test_a_device_that_runs_nothing_is_an_error_that_quotes_it():
    class Unplugged:
        def load(self, model):
            raise OSError("no such device")

    with pytest.raises(goldnn.RunError, match=r"ran none of the operators.*no such device"):
        goldnn.diagnose.probe(Unplugged(), families=["add"])


@pytest.mark.thorough
def test_the_page_goes_from_a_device_to_a_suite(folder, shared):
    pytest.importorskip("tflite_micro")
    (folder / "model.tflite").write_bytes((shared / "models" / "anomaly_int8.tflite").read_bytes())
    session = goldnn.Session("model.tflite", engine="reference")
    np.save("input.npy", random_inputs(session.inputs, 1)[0])
    page = Page("probe.md")
    assert not page.failing_commands()
    assert page.run_python()["found"].report.verdict == "identical"
