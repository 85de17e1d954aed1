"""The tutorial and the README's first commands, on the files that `goldnn demo` writes."""

import ast
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import goldnn_command
from manual import Page

STEP = re.compile(r"```(sh|python)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """An empty folder, and an activated environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    finished = goldnn_command("demo", "-o", folder)
    assert finished.status == 0
    return folder, finished.out


def run_in_shell(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*arguments)
        return ""
    assert program == "goldnn"
    finished = goldnn_command(*arguments)
    assert finished.status == line.endswith("# exits with 1"), (line, finished.err)
    return finished.out


def as_pattern(shown):
    return "".join(r"(?:.*\n)+" if line == "..." else re.escape(line) + r"\n" for line in shown.splitlines())


def assert_output_is_real(steps, capsys):
    for language, code, shown in steps:
        if language == "python":
            exec(code, {})
            printed = capsys.readouterr().out
        else:
            printed = "".join(map(run_in_shell, code.replace("\\\n", "").splitlines()))
        assert not shown or re.fullmatch(as_pattern(shown), printed), f"{code}now prints\n{printed}"


def test_the_tutorial_shows_real_output(workplace, capsys):
    page = Page("tutorial.md")
    steps = STEP.findall(page.text)
    assert [shown for _, _, shown in steps if shown] == page.blocks("text")
    assert_output_is_real(steps, capsys)


def test_the_worked_example_of_arithmetic_is_real(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo[0])
    first = STEP.findall(Page("arithmetic.md").text)[0]
    assert "second rounding" in first[2]
    assert_output_is_real([first], capsys)


def test_the_readme_works_on_the_demo(demo, monkeypatch):
    monkeypatch.chdir(demo[0])
    page = Page("README.md")
    assert [line.split()[1] for line in page.failing_commands()] == ["diff"]
    scope = page.run_python()
    np.testing.assert_array_equal(scope["outputs"][0], scope["trace"]["scores"], strict=True)


def test_the_demo_names_its_four_drawings(demo):
    assert re.search(r"circle \S+ +square \S+ +triangle \S+ +cross \S+\n", demo[1])


def test_the_demo_model_gives_the_bytes_of_litert(demo):
    pytest.importorskip("ai_edge_litert")
    model, x = demo[0] / "model.tflite", demo[0] / "input.npy"
    assert goldnn_command("diff", model, x, "--backend", "litert-reference", "--exact").status == 0


def test_the_demo_keeps_a_device_that_was_edited(workplace):
    assert goldnn_command("demo").status == 0
    assert goldnn_command("demo").status == 0
    Path("demo/npu.py").write_text("# mine")
    finished = goldnn_command("demo")
    assert (finished.status, Path("demo/npu.py").read_text()) == (2, "# mine")
    assert "npu.py" in finished.err


def test_the_device_imports_nothing_from_goldnn(demo):
    nodes = ast.walk(ast.parse((demo[0] / "npu.py").read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert [line for line in imports if "goldnn" in line] == []
