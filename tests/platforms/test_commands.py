"""Every command as a process of its own, among names that a Windows code page lacks."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import planted_backends
import pytest
import spec_files
from classifiers import COLORS, saved_classifier, saved_image
from planted_faults import small_network

import goldnn
from goldnn.cli import COMMANDS

MODEL = "模型 1.tflite"
DEVICE = f'command:"{sys.executable}" "{planted_backends.__file__}" xnnpack {{model}} {{inputs}} {{outputs}}'
TWO_JOBS = ("--jobs", "2")


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "goldnn", *arguments], input=b"", capture_output=True, timeout=120)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
    return done.stdout.decode(errors="replace")


@pytest.fixture(autouse=True)
def golden(tmp_path, monkeypatch):
    """Works in a folder with a model and input.npy, and gives their output."""
    (tmp_path / "Müller 测试").mkdir()
    monkeypatch.chdir(tmp_path / "Müller 测试")
    model, x = small_network()
    Path(MODEL).write_bytes(model)
    np.save("input.npy", x)
    return goldnn.Session(model, engine="reference").run(x)[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_test_here(name):
    assert f"test_{name}" in globals()


def test_demo():
    assert "triangle" in command("demo", "-o", "演示")


def test_run(golden):
    command("run", MODEL, "input.npy", "--threads", "2", "-o", "结果", "--trace", "tensors.npz")
    (output,) = Path("结果").glob("*.npy")
    np.testing.assert_array_equal(np.load(output), golden)


def test_inspect():
    assert "DEPTHWISE_CONV_2D" in command("inspect", MODEL, "--operators", "--tensors")


def test_bench():
    assert " ms" in command("bench", MODEL, "--threads", "2")


def test_spec():
    spec_files.saved(Path(), spec_files.QUANTIZED_ADD)
    assert "0 failed" in command("spec", "run", "sum.mod.py", "--engine", "native", "--junit", "report.xml", *TWO_JOBS)
    command("spec", "export", "sum.mod.py", "--format", "c", "-o", "exported", *TWO_JOBS)
    assert [*Path("exported").rglob("*.h")] and Path("report.xml").stat().st_size


@pytest.mark.thorough
def test_diff():
    arguments = ("--backend", "native:xnnpack", "--html", "report.html", "--save-profile", "device.toml")
    command("diff", MODEL, "input.npy", *arguments)
    command("diff", MODEL, "input.npy", "--backend", DEVICE, "--arithmetic", "device.toml", "--exact")
    assert "模型" in Path("report.html").read_text(encoding="utf-8")


def test_explain():
    assert "CONV_2D" in command("explain", MODEL, "input.npy", "--tensor", "net/conv_0", "--at", "0,5,7,3")


def test_cut():
    for _ in range(2):
        command("cut", MODEL, "input.npy", "--ops", "1:4", "-o", "case")
    (actual,) = goldnn.Session("case/model.tflite").run(*map(np.load, sorted(Path("case").glob("input_*.npy"))))
    np.testing.assert_array_equal(actual, np.load("case/output_0.npy"))


def test_probe():
    command("probe", "--backend", "native:single-rounding", "--family", "relu.int8", "-o", "设备.toml")
    assert str(goldnn.Profile.of("设备.toml").rule("relu.int8")) == "one-step"


@pytest.mark.thorough
def test_fuzz():
    plan = ("--operators", "CONV_2D", "--types", "int8", "--count", "20", "--json", *TWO_JOBS)
    report = json.loads(command("fuzz", "--backend", "native:single-rounding", *plan, status=1))
    (finding,) = report["findings"]
    assert finding["symptom"] == "off by one" and all(Path(file).exists() for file in finding["files"])


def test_eval():
    saved_classifier(Path("colors.tflite"), np.eye(3, dtype=int))
    Path("labels.txt").write_text("红\n绿\n蓝\n", encoding="utf-8")
    for label, color in zip("红绿蓝", COLORS, strict=True):
        saved_image(Path("photos", label, "1.png"), color)
    arguments = ("--labels", "labels.txt", "--against", "backend:native", "--csv", "results.csv", *TWO_JOBS)
    assert "100.00%" in command("eval", "colors.tflite", "photos", *arguments)
    assert len(Path("results.csv").read_text(encoding="utf-8").splitlines()) == 4


def test_analyze():
    np.save("样本.npy", np.load("input.npy").repeat(4, axis=0))
    assert "worst is operator" in command("analyze", MODEL, "样本.npy", "--html", "分析.html", *TWO_JOBS)


def test_export():
    command("export", MODEL, "input.npy", "--name", "net", "--target", "neon-dot", "-o", "board")
    assert Path("board/net.o").read_bytes().startswith(b"\x7fELF")
    command("export", MODEL, "input.npy", "--name", "net", "-o", "host")
