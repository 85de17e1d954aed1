"""The disk cache may save time, and must never cost a result."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from native_layers import Layers, assert_equals_definition

from goldnn import Session
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.native import cache, code, stored_plans
from goldnn.native.ir import Function
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import Target

RUN = """
from goldnn import Session
from native_layers import assert_equals_definition, layer
graph, inputs = layer("conv", 0)
assert_equals_definition(graph, inputs, Session(graph).run(*inputs))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDNN_CACHE", str(tmp_path))
    return tmp_path / "code"


def start(before=""):
    return subprocess.Popen([sys.executable, "-c", before + RUN], cwd=Path(__file__).parents[1] / "support")


def stamps(folder):
    return {entry.name: entry.stat().st_mtime_ns for entry in folder.iterdir()}


def test_simultaneous_processes_fill_it_and_the_next_compiles_nothing(folder):
    assert [process.wait() for process in [start(), start(), start()]] == [0, 0, 0]
    before = stamps(folder)
    assert before and start().wait() == 0
    assert stamps(folder) == before


def test_damaged_entries_and_a_killed_writer_are_survived(folder):
    start().wait()
    whole = {entry: entry.read_bytes() for entry in folder.iterdir()}
    other = next(iter(whole.values()))
    for n, (entry, content) in enumerate(whole.items()):
        entry.write_bytes([b"", content[: len(content) // 2], content[:-200] + bytes(200), other][n % 4])
    (folder / ".0123456789abcdef.partial").write_bytes(b"half")
    assert start().wait() == 0
    assert {entry: entry.read_bytes() for entry in whole} == whole


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_leaves_nothing_behind(folder):
    assert start("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))").wait() == 0
    assert stamps(folder) == {}


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file in its place")
    cache.keep("key", b"code")
    assert cache.fetch("key") is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs permission bits")
def test_it_is_private_and_ignored_once_others_can_write_to_it(folder):
    cache.keep("key", b"code")
    assert (folder.stat().st_mode & 0o077, cache.fetch("key")) == (0, b"code")
    folder.chmod(0o777)
    assert cache.fetch("key") is None


def test_the_oldest_entries_make_room(folder):
    keys = [digit * 64 for digit in "abcd"]
    for age, key in enumerate(keys):
        cache.keep(key, bytes(1000))
        os.utime(folder / key, (1000 - age, 1000 - age))
    cache.trim(folder, 2500)
    assert sorted(stamps(folder)) == keys[:2]


def test_trimming_deletes_nothing_that_is_not_an_entry(folder):
    cache.keep("a" * 64, b"code")
    theirs = ["main.c", "b" * 64, "copy of an entry"]
    for name in theirs:
        (folder / name).write_bytes((folder / ("a" * 64)).read_bytes())
    (folder / ("c" * 64)).mkdir()
    cache.trim(folder, 0)
    assert set(stamps(folder)) == {*theirs, "c" * 64}


def test_files_of_others_take_no_room_from_the_entries(folder):
    cache.keep("a" * 64, b"code")
    (folder / "notes.txt").write_bytes(bytes(5000))
    cache.trim(folder, 1000)
    assert cache.fetch("a" * 64) == b"code"


def test_code_for_another_cpu_llvm_or_version_is_never_served(folder, monkeypatch):
    text = Function(SYMBOL, ["int8", "int16", "ptr"]).text()
    code.load(text, Target("one"))
    code.load(text, Target("one", ("64bit",)) if "x86" in code.triple_of(Target("")) else Target("one", ("neon",)))
    monkeypatch.setattr(code, "__version__", "0")
    code.load(text, Target("one"))
    monkeypatch.setattr(code.llvm, "llvm_version_info", (0, 0, 0))
    code.load(text, Target("one"))
    monkeypatch.setitem(code.JIT_CODE_MODEL, "codemodel", "large")
    code.load(text, Target("one"))
    assert len(stamps(folder)) == 5


def test_it_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GOLDNN_CACHE", "off")
    cache.keep("key", b"code")
    assert cache.fetch("key") is None and not [*tmp_path.iterdir()]


def long_chain():
    """Two partitions, with a node between them that runs by its definition."""
    layers = Layers(3, "int8")
    x = layers.input(1, 6, 6, 8)
    for n in range(14):
        x = layers.weighted("conv", x, (8, 1, 1, 8), 0, 8)
        x = layers.apply("cumsum", x, Tensor.constant(np.int32(1))) if n == 7 else x
    return layers.graph(layers.outputs), list(layers.feeds.values())


def test_a_stored_plan_is_used_again(folder, monkeypatch):
    Session(long_chain()[0])
    monkeypatch.delattr(stored_plans, "partition")
    graph, inputs = long_chain()
    session = Session(graph)
    assert_equals_definition(graph, inputs, session.run(*inputs))
    assert [node.op for node in session.program().declined] == ["cumsum"]


@pytest.mark.parametrize("change", ["weight", "bias", "scale", "zero point", "attribute", "outputs", "arithmetic"])
def test_a_stored_plan_serves_no_other_model(folder, change):
    Session(long_chain()[0])
    graph, inputs = long_chain()
    node = next(node for node in graph.nodes if len(node.operands) == 3)
    (_, weights, bias) = node.inputs
    out = node.outputs[0]
    arithmetic = "litert"
    match change:
        case "weight":
            weights.value[...] = weights.value[::-1]
        case "bias":
            bias.value[...] += 5000
        case "scale":
            out.quantization = Quantization(out.scale * 2, out.zero_point)
        case "zero point":
            out.quantization = Quantization(out.scale, out.zero_point // 2 + 9)
        case "attribute":
            node.attributes["clamp"] = (0.1, 0.2)
        case "outputs":
            graph.outputs = graph.outputs[::-1]
        case "arithmetic":
            arithmetic = "xnnpack"
    before = len(stamps(folder))
    assert_equals_definition(graph, inputs, Session(graph, arithmetic=arithmetic).run(*inputs), arithmetic)
    assert len(stamps(folder)) > before


def test_a_stored_plan_knows_the_clamps_of_dynamic_range_layers(folder, monkeypatch):
    compile_plan = Mock(wraps=stored_plans.partition)
    monkeypatch.setattr(stored_plans, "partition", compile_plan)
    weights = Tensor.constant(np.eye(4, dtype=np.int8) * 100, Quantization(0.02))
    for clamp, expected in (((0.0, np.inf), 16.0), ((0.0, 6.0), 6.0), ((0.0, np.inf), 16.0)):
        builder = Builder()
        x = Tensor(np.float32, (1, 4))
        y = x
        for _ in range(4):
            y = builder.apply("dense", y, weights, clamp=clamp)
        np.testing.assert_allclose(Session(builder.graph([x], [y])).run(np.ones((1, 4), np.float32))[0], expected, 1e-5)
    assert compile_plan.call_count == 2
