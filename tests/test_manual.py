"""The general pages. Each other page's examples are run beside the tests of its subject."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT, Page
from PIL import Image
from planted_faults import Format, device_tensors, small_network

import goldnn
from goldnn.graph.file_format import RoundingWarning

PAGES = ["README.md", *sorted(path.name for path in (ROOT / "docs").glob("*.md"))]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The files that the examples name. The dumps are those of a device with a fault."""
    monkeypatch.chdir(tmp_path)
    model, x = small_network()
    Path("model.tflite").write_bytes(model)
    Path("labels.txt").write_text("".join(f"class {n}\n" for n in range(40)))
    np.save("input.npy", x)
    Image.fromarray((x[0].astype(int) + 128).astype(np.uint8)).save("photo.png")
    Format("bin", "index").write(device_tensors(goldnn.load(model), [x], "channel", 5), Path("dumps"))


@pytest.mark.parametrize("page", ["cli.md", "diagnosis.md", "export.md"])
def test_commands_fail_only_on_the_faulty_dumps(workplace, page):
    pytest.importorskip("ai_edge_litert")
    for line, finished in Page(page).run_commands().items():
        assert finished.status == ("--dumps dumps" in line), (line, finished.err)


def test_the_page_on_python(workplace):
    assert Page("python.md").run_python()["scores"].shape == (1, 40)


def test_the_page_on_onnx(workplace):
    pytest.importorskip("onnxruntime")
    with warnings.catch_warnings(action="ignore", category=RoundingWarning):
        goldnn.save(goldnn.load("model.tflite"), "model.onnx")
    page = Page("onnx.md")
    scope = page.run_python()
    np.testing.assert_array_equal(scope["results"][0], scope["outputs"][0], strict=True)
    assert page.failing_commands() == {}


def test_the_python_of_diagnosis(workplace):
    pytest.importorskip("ai_edge_litert")
    assert Page("diagnosis.md").run_python()["report"].verdict == "rounding"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [*PAGES, "../CHANGELOG.md"])
def test_links_lead_somewhere(name):
    page = Page(name)
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.text):
        target = page.path.parent / file if file else page.path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)


def test_the_readme_lists_every_page():
    assert [name for name in PAGES[1:] if f"(docs/{name})" not in Page("README.md").text] == []
