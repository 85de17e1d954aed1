import json
import shlex

import numpy as np
import pytest
from command_line import goldnn_command

import goldnn

SOME = ["--operators", "conv_2d, add", "--types", "int8", "--jobs", "1"]


def test_without_a_back_end_the_cases_are_written(tmp_path):
    result = goldnn_command("fuzz", *SOME, "--count", 6, "-o", tmp_path, "--json")
    assert result.status == 0 and len(result.json["cases"]) == len([*tmp_path.iterdir()]) == 6
    for folder in tmp_path.iterdir():
        outputs = goldnn.Session(folder / "model.tflite", engine="reference").run(
            *map(np.load, sorted(folder.glob("input_*.npy")))
        )
        assert all(map(np.array_equal, outputs, map(np.load, sorted(folder.glob("expected_*.npy")))))


def test_cases_can_be_c_headers(tmp_path):
    assert goldnn_command("fuzz", "--case", "add_int8_5", "--format", "c", "-o", tmp_path).status == 0
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["add_int8_5.h"]


def test_a_finding_is_saved_with_a_command_that_finds_it_again(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    monkeypatch.chdir(tmp_path)
    result = goldnn_command("fuzz", "--backend", "litert", *SOME, "--count", 40, "--json")
    assert result.status == 1 and result.json["passed"] + result.json["failed"] == 40
    finding = next(entry for entry in result.json["findings"] if entry["operators"] == ["CONV_2D"])
    assert json.loads((tmp_path / finding["files"][-1]).read_text())["seed"] == finding["seed"]
    again = goldnn_command(*shlex.split(finding["command"])[1:], "--jobs", 1)
    assert again.status == 1 and finding["details"].splitlines()[-1] in again.out and "off by one" in again.out
    assert goldnn_command("fuzz", "--backend", "litert", *SOME, "--count", 40, "--steps", 1).status == 0


@pytest.mark.thorough
def test_a_file_in_a_reproducers_way_stays_and_the_report_is_not_lost(tmp_path):
    pytest.importorskip("ai_edge_litert")
    command = ["fuzz", "--backend", "litert", *SOME, "--count", 40, "-o", tmp_path]
    finding = goldnn_command(*command, "--json").json["findings"][0]
    (note := tmp_path / finding["files"][-1]).write_text("my remarks")
    again = goldnn_command(*command)
    assert (again.status, note.read_text()) == (2, "my remarks")
    assert finding["command"] in again.out and note.name in again.err


def test_a_clean_run_writes_nothing(tmp_path):
    pytest.importorskip("ai_edge_litert")
    result = goldnn_command("fuzz", "--backend", "litert-reference", *SOME, "--count", 20, "-o", tmp_path / "out")
    assert result.status == 0 and "20 passed, 0 failed, 0 refused" in result.out and not (tmp_path / "out").exists()


def test_the_list_shows_operators_and_types():
    assert "int4" in goldnn_command("fuzz", "--list", "--json").json["operators"]["CONV_2D"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--backend", "npu"], "no back end 'npu'"),
        (["--operators", "conv"], "no operator"),
        (["--operators", "sin", "--types", "int8"], "no SIN in int8"),
        (["--case", "add"], "not the name of a case"),
        (["--backend", "native", "--timeout", "0"], "time limit"),
        (["-o", __file__], "not a folder"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    result = goldnn_command("fuzz", *arguments)
    assert result.status == 2 and message in result.err
