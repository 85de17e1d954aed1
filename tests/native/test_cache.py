"""The disk cache may save time, and must never cost a result."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from goldnn.native import cache, code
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
    return subprocess.Popen([sys.executable, "-c", before + RUN], cwd=Path(__file__).parents[1])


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
    for age, key in enumerate("abcd"):
        cache.keep(key, bytes(1000))
        os.utime(folder / key, (1000 - age, 1000 - age))
    cache.trim(folder, 2500)
    assert sorted(stamps(folder)) == ["a", "b"]


def test_code_for_another_cpu_llvm_or_version_is_never_served(folder, monkeypatch):
    text = Function(SYMBOL, ["int8", "int16", "ptr"]).text()
    code.load(text, Target("one"))
    code.load(text, Target("one", ("64bit",)) if "x86" in code.triple_of(Target("")) else Target("one", ("neon",)))
    monkeypatch.setattr(code, "__version__", "0")
    code.load(text, Target("one"))
    monkeypatch.setattr(code.llvm, "llvm_version_info", (0, 0, 0))
    code.load(text, Target("one"))
    assert len(stamps(folder)) == 4
