"""The examples of the pages on back ends and fuzzing."""

import re
import shlex
from pathlib import Path

import pytest
from command_line import goldnn_command

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["backends.md", "fuzz.md"])
def test_python_examples_run(page):
    pytest.importorskip("ai_edge_litert")
    (example,) = blocks(page, "python")
    exec(example, {"__name__": "__main__"})


def test_commands_do_what_the_page_says(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    monkeypatch.chdir(tmp_path)
    finding, writing = (goldnn_command(*shlex.split(line)[1:], "--jobs", 1) for line in blocks("fuzz.md", "sh"))
    assert finding.status == 1 and "CONV_2D int8: off by one" in finding.out
    assert writing.status == 0 and len([*tmp_path.glob("cases/*.h")]) == 20
