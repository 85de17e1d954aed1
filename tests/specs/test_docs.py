from pathlib import Path

import numpy as np
import pytest
from classifiers import saved_classifier, saved_image, saved_samples
from manual import Page

from goldnn.specs.language.examples import Example
from goldnn.specs.language.loader import LANGUAGE


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_examples_of_specs():
    page = Page("specs.md")
    spec, script = page.blocks("python")
    Path("sum.mod.py").write_text(spec)
    assert not page.failing_commands()
    exec(script, scope := {})
    cases = scope["test_example"].pytestmark[0].args[1]
    assert len(cases) == 8
    scope["test_example"](cases[-1])


def test_the_whole_language_is_described():
    words = [word.__name__ for word in LANGUAGE] + [name for name in vars(Example) if name[0].isupper()]
    text = Page("specs.md").text
    assert [word for word in words if word not in text] == []


def test_the_examples_of_eval():
    saved_classifier(Path("model.tflite"), np.eye(3, dtype=int))
    saved_image(Path("photos/red/a.png"), "red")
    saved_samples("samples.npz", 10, classes=3)
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    assert not Page("eval.md").failing_commands()
    assert Page("eval.md").run_python()["report"].agreement == 1
