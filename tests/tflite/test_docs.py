import re
from pathlib import Path

import pytest
import tflite_files as files
from manual import Page

from goldnn.ops import OPERATORS
from goldnn.tflite.flat import names
from goldnn.tflite.table import READERS


@pytest.mark.parametrize("page", ["tflite.md", "litert.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(files.classifier())
    scope = Page(page).run_python()
    OPERATORS.pop("custom Scale", None)
    assert scope["scores"].shape == (1, 5)


def test_missing_builtins_are_listed():
    table = Page("tflite.md").text.partition("| Missing |")[2].partition("`STABLEHLO_*`")[0]
    kinds = {kind for kind in names("BuiltinOperator").values() if not re.match("STABLEHLO|CUSTOM|PLACEHOLDER", kind)}
    assert set(re.findall(r"`(\w+)`", table)) == kinds - READERS.keys()
