"""What surrounds a run: starting up, tracing, the drop-in interfaces, and memory.

python benchmarks/overheads.py MODELS_FOLDER [ONNX_FOLDER]
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from ai_edge_litert import compiled_model
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from peers import Spent, time_python

import goldnn
from goldnn import litert, onnx
from goldnn.bench import medians
from goldnn.data import random_input

START_ROUNDS = 7
LITERT = "ai_edge_litert.interpreter"
INTERPRETER_SCRIPT = """
import sys, numpy as np
from {} import Interpreter
interpreter = Interpreter(sys.argv[1], num_threads=1)
interpreter.allocate_tensors()
(given,) = interpreter.get_input_details()
interpreter.set_tensor(given["index"], np.ones(given["shape"], given["dtype"]))
interpreter.invoke()
interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""
SESSION_SCRIPT = """
import sys, numpy as np, goldnn
session = goldnn.Session(sys.argv[1], threads=1)
session.run(np.ones(session.inputs[0].shape, session.inputs[0].dtype))
"""
GOLDNN = """
import goldnn
def start(path):
    session = goldnn.Session(path, threads=1)
    session.run(np.ones(session.inputs[0].shape, session.inputs[0].dtype))
    return session
"""
XNNPACK = """
from ai_edge_litert.interpreter import Interpreter
def start(path):
    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter
"""
SECOND_SESSION_BYTES = """
import ctypes, gc, mmap
def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
first, before = start(sys.argv[1]), resident()
second = start(sys.argv[1])
print(resident() - before)
"""


def in_new_process(contender, measure, model, cache):
    command = [sys.executable, "-c", f"import sys, numpy as np{contender}{measure}", model]
    environment = {**os.environ, "GOLDNN_CACHE": cache}
    return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def row(what, ours, theirs, peer, unit="ms", factor=1e3):
    own, other = (np.format_float_positional(each * factor, 3, fractional=False, trim="-") for each in (ours, theirs))
    print(f"| {what} | {own} {unit} | {other} {unit} ({peer}) | {ours / theirs:.2f} |", flush=True)


def invoker(interpreter, x, fetched=None):
    interpreter.allocate_tensors()
    (given,) = interpreter.get_input_details()
    outputs = fetched or [port["index"] for port in interpreter.get_output_details()]

    def run():
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def compiled_runner(api, model, x):
    compiled = api.CompiledModel.from_file(model, options=api.Options(cpu_options=api.CpuOptions(num_threads=1)))
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    reads = [(int(np.prod(port["shape"])), port["dtype"]) for port in (each.get_tensor_details() for each in outputs)]

    def run():
        inputs[0].write(x)
        compiled.run_by_index(0, inputs, outputs)
        return [buffer.read(*read) for buffer, read in zip(outputs, reads, strict=True)]

    return run


def measure_compiled_model(model):
    x = random_input(goldnn.Session(model).inputs[0], np.random.default_rng(0))
    times = medians({api: compiled_runner(api, model, x) for api in (litert, compiled_model)})
    row(f"`goldnn.litert.CompiledModel` on {Path(model).stem}", *times.values(), "LiteRT's")


def measure_start(model):
    """Whole scripts, in turns. Each has its bytecode, as an installed package does."""
    scripts = {"goldnn.litert": INTERPRETER_SCRIPT.format("goldnn.litert"), "goldnn.Session": SESSION_SCRIPT}
    spent = defaultdict(list)
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(START_ROUNDS + 1):
            spent["LiteRT"].append(time_python(["-c", INTERPRETER_SCRIPT.format(LITERT), model], bytecode, "off"))
            for name, script in scripts.items():
                with tempfile.TemporaryDirectory() as cache:
                    for state in ("empty", "warm"):
                        spent[name, state].append(time_python(["-c", script, model], bytecode, cache))
    # The first round wrote the bytecode.
    typical = {key: Spent(*map(statistics.median, zip(*times[1:], strict=True))) for key, times in spent.items()}
    theirs = typical.pop("LiteRT")
    for (name, state), ours in typical.items():
        row(f"A whole script with `{name}`, {state} cache", ours.seconds, theirs.seconds, "LiteRT")
        row("The same, in CPU time of all threads", ours.cpu_seconds, theirs.cpu_seconds, "LiteRT")


def measure_interfaces(model):
    session = goldnn.Session(model, threads=1)
    x = random_input(session.inputs[0], np.random.default_rng(0))
    keeping = Interpreter(
        model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    times = medians({"ours": lambda: dict(session.trace(x)), "theirs": invoker(keeping, x, list(session.trace(x)))})
    row("`trace`, every tensor as an array", *times.values(), "BUILTIN_REF, all tensors kept and fetched")

    by_definition = goldnn.Session(model, engine="reference")
    plain = Interpreter(model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    times = medians({"ours": lambda: by_definition.run(x), "theirs": invoker(plain, x)})
    row("The reference engine", *times.values(), "BUILTIN_REF")


def measure_interpreter(model):
    session = goldnn.Session(model, threads=1)
    x = random_input(session.inputs[0], np.random.default_rng(0))
    times = medians({"ours": invoker(litert.Interpreter(model, num_threads=1), x), "run": lambda: session.run(x)})
    row(f"`goldnn.litert.Interpreter` on {Path(model).stem}", *times.values(), "`Session.run`")


def measure_inference_session(model):
    session = goldnn.Session(model, threads=1)
    x = random_input(session.inputs[0], np.random.default_rng(0))
    drop_in = onnx.InferenceSession(model, onnx.SessionOptions(intra_op_num_threads=1))
    feed = {session.inputs[0].name: x}
    times = medians({"ours": lambda: drop_in.run(None, feed), "run": lambda: session.run(x)})
    row(f"`goldnn.onnx.InferenceSession` on {model.stem}", *times.values(), "`Session.run`")


def measure_memory(model):
    with tempfile.TemporaryDirectory() as cache:
        added = [in_new_process(each, SECOND_SESSION_BYTES, model, cache) for each in (GOLDNN, XNNPACK)]
    row(f"Memory that a second session of {Path(model).stem} adds", *added, "XNNPACK", "MB", 1e-6)


def main(folder, onnx_folder=None):
    mobilenet = str(folder / "mobilenet_v2_int8.tflite")
    print("| Measure | goldnn | Peer | goldnn / peer |\n|---|--:|--:|--:|")
    measure_start(mobilenet)
    measure_interfaces(mobilenet)
    for name in ("mobilenet_v2_int8", "anomaly_int8"):
        measure_interpreter(str(folder / f"{name}.tflite"))
        measure_compiled_model(str(folder / f"{name}.tflite"))
    for name in ("shufflenet_v2_qoperator", "kws_qdq") if onnx_folder else ():
        measure_inference_session(onnx_folder / f"{name}.onnx")
    measure_memory(str(folder / "deeplabv3_uint8.tflite"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
