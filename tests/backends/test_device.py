import importlib
import os
import pickle
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import planted_backends
import pytest
from processes import has_ended, soon

import goldnn
from goldnn.backends import Device, DeviceError
from goldnn.backends.command import split_words
from goldnn.cases import judge
from goldnn.cases.generator import GRAPH, generate
from goldnn.formats import ModelFile
from goldnn.tflite import to_bytes
from goldnn.tflite.write.exposing import expose

SINE, COSINE = (generate(name, "float32", 0) for name in ("SIN", "COS"))
LAYERS = generate(GRAPH, "int8", 3, among=["CONV_2D", "DEPTHWISE_CONV_2D"])
PYTHON = shlex.quote(sys.executable)
IS_WINDOWS = sys.platform == "win32"
CRASH = "ended by exception 0xC0000005" if IS_WINDOWS else "ended by SIGABRT"


def passes(device, case):
    return judge(case, lambda: device.run(case, case.inputs)).passed


def script(code, arguments="{outputs}"):
    return f"command:{PYTHON} -c {shlex.quote(f'import os, sys; {code}')} {arguments}"


@pytest.mark.parametrize(
    ("name", "package", "profile"),
    [
        ("litert-reference", "ai_edge_litert", "litert"),
        ("litert", "ai_edge_litert", "xnnpack"),
        ("tflm", "tflite_micro", "tflm"),
        ("native:xnnpack", "goldnn", "xnnpack"),
    ],
)
def test_a_trace_shows_the_runtimes_own_inner_tensors(name, package, profile):
    pytest.importorskip(package)
    ours, reference = (goldnn.Session(LAYERS, engine="reference", arithmetic=p) for p in (profile, "litert"))
    wanted = ours.trace(*LAYERS.inputs)
    plain = reference.trace(*LAYERS.inputs)
    with Device(name) as device:
        for model in (LAYERS, to_bytes(LAYERS)):
            trace = device.trace(model, LAYERS.inputs)
            assert len(trace) == len(LAYERS.to_graph().nodes)
            assert all(np.array_equal(array, wanted[index]) for index, array in trace.items())
    assert (profile == "xnnpack") == any(not np.array_equal(array, plain[index]) for index, array in trace.items())


def test_exposing_changes_one_field_of_the_file():
    model = to_bytes(LAYERS)
    copy = expose(model, [3, 0])
    assert [tensor.index for tensor in goldnn.load(copy).outputs] == [3, 0]
    assert sum(a != b for a, b in zip(model, copy, strict=False)) <= 4
    with pytest.raises(goldnn.InputError, match="no tensor 999"):
        expose(model, [999])


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("refused", "refused the model: no SIN here"),
        ("failed", "the bus fell over.*last words"),
        ("crashed", f"{CRASH}.*last words"),
        ("hung", "no answer in 1 s.*last words"),
    ],
)
def test_a_mishap_is_named_and_the_device_recovers(mishap, message):
    with Device(planted_backends.Unlucky("SIN", mishap)) as device:
        assert passes(device, COSINE)
        device.timeout = 1 if mishap == "hung" else 60
        with pytest.raises(DeviceError, match=f"^back end Unlucky: .*{message}") as caught:
            device.run(SINE, SINE.inputs)
        device.timeout = 60
        assert pickle.loads(pickle.dumps(caught.value)).kind == mishap and passes(device, COSINE)


def test_state_lasts_until_the_next_load():
    case = generate("READ_VARIABLE", "int32", 0)
    with Device(planted_backends.Faithful()) as device:
        (first,) = device.run(case, case.inputs)
        (second,) = device.invoke(case.inputs)
        assert np.array_equal(second - first, case.inputs[0]) and passes(device, case)


def test_a_back_end_may_be_a_local_class_and_one_process_serves_many_runs():
    class Process:
        def load(self, model):
            return lambda inputs: [os.getpid()]

    with Device(Process()) as device:
        (pid,) = {int(device.run(b"", [])[0]) for _ in range(3)}
        with pickle.loads(cloudpickle.dumps(device)) as other:
            assert os.getpid() != pid != other.run(b"", [])[0]
    assert has_ended(pid)


class Unloadable:
    def __reduce__(self):
        return importlib.import_module, ("vendor_sdk",)


@pytest.mark.parametrize(("backend", "cause"), [(threading.Lock(), "cannot pickle"), (Unloadable(), "vendor_sdk")])
def test_a_back_end_that_cannot_reach_its_process_is_bad_input_and_no_finding(backend, cause):
    with Device(backend) as device, pytest.raises(goldnn.InputError, match=f"cannot be copied.*{cause}"):
        device.load(b"")


def test_a_hung_child_and_its_programs_end_with_their_killed_parent(tmp_path):
    program = """
import os, pathlib, re, subprocess, sys
from goldnn.backends import Device
from goldnn.formats import ModelFile
class Hangs:
    def load(self, model):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        pathlib.Path("new").write_text(f"{os.getpid()} {helper.pid}")
        os.rename("new", "pids")
        re.match("(a+)+b", "a" * 99)  # it keeps the GIL
Device(Hangs()).load(b"")
"""
    (tmp_path / "script.py").write_text(program)
    parent = subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)})
    started = soon((tmp_path / "pids").exists)
    parent.kill()
    assert started and parent.wait()
    assert [*map(has_ended, (tmp_path / "pids").read_text().split())] == [True, True]
    assert IS_WINDOWS or sorted(path.name for path in tmp_path.iterdir()) == ["pids", "script.py"]


def test_the_last_lines_are_those_of_the_failed_request_in_any_alphabet():
    class Talks:
        def load(self, model):
            print("an earlier and much longer line")
            return lambda inputs: print("总线") or os._exit(5)

    with Device(Talks()) as device, pytest.raises(DeviceError, match=r"status 5 \(it printed: 总线\)$"):
        device.run(b"", [])


@pytest.mark.parametrize(
    ("system", "line", "words"),
    [
        ("win32", r'C:\sdk\run.exe "\\host\a b\" #1', [r"C:\sdk\run.exe", "\\\\host\\a b\\", "#1"]),
        ("linux", r"./run a\ b 'c d' #1", ["./run", "a b", "c d", "#1"]),
    ],
)
def test_a_backslash_escapes_only_where_it_is_no_separator(system, line, words, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    assert split_words(line) == words


def test_a_command_may_be_a_script_of_the_systems_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("board.bat")
    path.write_text("@exit 77\n" if IS_WINDOWS else "#!/bin/sh\nexit 77\n")
    path.chmod(0o755)
    with Device(f"command:./{path} {{folder}}") as device, pytest.raises(DeviceError, match="status 77"):
        device.run(SINE, SINE.inputs)


def test_a_command_is_given_files_and_no_shell(tmp_path, monkeypatch):
    odd = tmp_path / "a b; $(touch hacked) {model}"
    odd.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd))
    with Device(
        f"command:{PYTHON} {shlex.quote(planted_backends.__file__)} litert {{model}} {{inputs}} {{outputs}}"
    ) as device:
        assert not device.shows_inner_tensors
        assert passes(device, generate("TOPK_V2", "int8", 1)) and passes(device, generate("ADD_N", "int32", 1))
    assert not list(odd.iterdir()) and not Path("hacked").exists()


@pytest.mark.parametrize(
    ("backend", "kind", "message"),
    [
        (script("sys.exit('no device attached')"), "failed", "status 1.*no device attached"),
        (script("sys.exit(77)"), "refused", "status 77"),
        (script("os._exit(0xC0000005 - 2**32)" if IS_WINDOWS else "os.abort()"), "crashed", CRASH),
        (script("pass"), "failed", "wrote no output0.bin"),
        (script("open(sys.argv[1][6:], 'w').write('abc')", "--out={output0}"), "failed", "output0.bin has 3 bytes"),
        (script("pass", "{input1} {outputs}"), "refused", "asks for {input1}"),
    ],
)
def test_a_commands_trouble_is_a_finding(backend, kind, message):
    with Device(backend) as device, pytest.raises(DeviceError, match=message) as caught:
        device.run(SINE, SINE.inputs)
    assert caught.value.kind == kind


def test_a_command_that_fails_for_want_of_a_placeholder_is_told_so():
    case = generate("TOPK_V2", "int8", 1)
    message = "wrote no output1.bin, and without {outputs} it is told of only 1 of this model's 2 outputs"
    with Device(script("open(sys.argv[1], 'w')", "{output0}")) as device, pytest.raises(DeviceError, match=message):
        device.run(case, case.inputs)


@pytest.mark.thorough
def test_a_hung_command_is_ended(tmp_path):
    code = "import time; open(sys.argv[1], 'w').write(str(os.getpid())); time.sleep(600)"
    with Device(script(code, f"{tmp_path / 'pid'} {{outputs}}")) as device:
        device.load(SINE)
        device.timeout = 5
        with pytest.raises(DeviceError, match="no answer"):
            device.invoke(SINE.inputs)
    assert has_ended((tmp_path / "pid").read_text())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("xnnpack", "no back end 'xnnpack'; use one of litert, "),
        ("command:", "not told where to write"),
        ("command:run 'x {outputs}", "No closing quotation"),
        ("command:run {modle} {outputs}", "unknown placeholder {modle}"),
        ("command:no-such-program {outputs}", "no program 'no-such-program'"),
        ("native:fast", "no profile 'fast'"),
    ],
)
def test_a_bad_name_is_refused_at_once(name, message):
    with pytest.raises(goldnn.InputError, match=message):
        Device(name)


def test_a_delegate_that_cannot_be_loaded_is_the_users_error(tmp_path):
    pytest.importorskip("ai_edge_litert")
    with Device(f"litert:{tmp_path}/vendor.so,mode=fast") as device, pytest.raises(goldnn.InputError, match="vendor"):
        device.load(SINE)


def test_a_package_can_add_a_back_end(tmp_path, monkeypatch):
    (tmp_path / "vendor-1.dist-info").mkdir()
    (tmp_path / "vendor-1.dist-info/METADATA").write_text("Name: vendor\nVersion: 1\n")
    (tmp_path / "vendor-1.dist-info/entry_points.txt").write_text(
        "[goldnn.backends]\nnpu = planted_backends:Faithful\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with Device("npu") as device:
        assert passes(device, SINE)


def test_a_back_end_is_not_given_a_format_that_it_does_not_take():
    class Picky:
        formats = ("onnx",)

        def load(self, model):
            raise AssertionError

    with Device(Picky()) as device, pytest.raises(goldnn.UnsupportedError, match=r"Picky: it takes no \.tflite models"):
        device.load(ModelFile.of(generate("ADD", "int8", 0)))
