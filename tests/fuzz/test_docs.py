"""The examples of the pages on back ends and fuzzing."""

import shlex
import sys
from pathlib import Path

import planted_backends
import pytest
from manual import Page


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_python_of_back_ends():
    scope = Page("backends.md").run_python()
    assert [array.tolist() for array in scope["tensors"].values()] == [scope["outputs"][0].tolist()]


def test_the_command_of_back_ends():
    board = shlex.join([sys.executable, planted_backends.__file__, "litert"])
    Path("run_on_board.sh").write_text(f'#!/bin/sh\nexec {board} "$@"\n')
    Path("run_on_board.sh").chmod(0o700)
    (finished,) = Page("backends.md").run_commands("--count", 2, "--json").values()
    assert (finished.status, finished.json["failed"]) == (0, 0)


def test_the_python_of_fuzzing():
    pytest.importorskip("ai_edge_litert")
    assert Page("fuzz.md").run_python()["report"].passed == 20


def test_the_commands_of_fuzzing():
    pytest.importorskip("ai_edge_litert")
    finding, writing = Page("fuzz.md").run_commands("--jobs", 1).values()
    assert finding.status == 1 and "CONV_2D int8: off by one" in finding.out
    assert writing.status == 0 and len([*Path("cases").glob("*.h")]) == 20
