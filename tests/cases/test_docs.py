import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from classifiers import saved_classifier, saved_image, saved_samples
from command_line import goldnn_command

from goldnn.cases.spec.examples import Example
from goldnn.cases.spec.loader import LANGUAGE

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run_commands(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        assert goldnn_command(*shlex.split(line)[1:]).status == 0, line


def test_the_examples_of_specs():
    spec, script = blocks("specs.md", "python")
    Path("sum.mod.py").write_text(spec)
    run_commands("specs.md")
    exec(script, scope := {})
    cases = scope["test_example"].pytestmark[0].args[1]
    assert len(cases) == 8
    scope["test_example"](cases[-1])


def test_the_whole_language_is_described():
    words = [word.__name__ for word in LANGUAGE] + [name for name in vars(Example) if name[0].isupper()]
    text = (DOCS / "specs.md").read_text()
    assert [word for word in words if word not in text] == []


def test_the_examples_of_eval():
    saved_classifier(Path("model.tflite"), np.eye(3, dtype=int))
    saved_image(Path("photos/red/a.png"), "red")
    saved_samples("samples.npz", 10, classes=3)
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    run_commands("eval.md")
    exec(*blocks("eval.md", "python"), scope := {})
    assert scope["report"].agreement == 1
