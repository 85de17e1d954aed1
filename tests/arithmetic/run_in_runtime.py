"""Runs every N.tflite of a folder in a real runtime, on the inputs in N.in.npz, and writes N.out.npz.

    python run_in_runtime.py PROFILE FOLDER

It imports nothing of goldnn, so it works in the environment of any release. Each model has a process of its own,
because the reference aborts on some: those, and the ones that it refuses, get no result.
"""

import importlib
import os
import sys
from pathlib import Path

import numpy as np

MODULES = {"tflite-2.14": "tflite_runtime.interpreter", "tflm": "tflite_micro.python.tflite_micro.runtime"}


def run_micro(runtime, model, inputs):
    interpreter = runtime.Interpreter.from_file(str(model), arena_size=2**26)
    for position, array in enumerate(inputs):
        interpreter.set_input(array, position)
    interpreter.invoke()
    outputs = {}
    while True:
        try:
            outputs[str(len(outputs))] = interpreter.get_output(len(outputs))
        except IndexError:
            return outputs


def run_litert(runtime, model, inputs, resolver):
    interpreter = runtime.Interpreter(
        str(model),
        num_threads=1,
        experimental_op_resolver_type=runtime.OpResolverType[resolver],
    )
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return {str(n): interpreter.get_tensor(d["index"]) for n, d in enumerate(interpreter.get_output_details())}


def main(profile, folder):
    runtime = importlib.import_module(MODULES.get(profile, "ai_edge_litert.interpreter"))
    for model in sorted(Path(folder).glob("*.tflite")):
        if os.fork():
            os.wait()
            continue
        try:
            inputs = list(np.load(model.with_suffix(".in.npz")).values())
            if profile == "tflm":
                outputs = run_micro(runtime, model, inputs)
            else:
                outputs = run_litert(runtime, model, inputs, "AUTO" if profile == "xnnpack" else "BUILTIN_REF")
            np.savez(model.with_suffix(".out.npz"), **outputs)
        except (RuntimeError, ValueError) as error:
            print(f"{model.name}: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
