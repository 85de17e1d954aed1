"""Runs every N.tflite of a folder in a real runtime, on the inputs in N.in.npz, and writes N.out.npz.

    python run_in_runtime.py PROFILE FOLDER

The inputs of several runs may follow one another, and then so do their outputs.
It imports nothing of goldnn, so it works in the environment of any release. A model that the runtime refuses, or
aborts on, gets no result; after an abort, a new process takes the rest.
"""

import contextlib
import importlib
import multiprocessing
import sys
from pathlib import Path

import numpy as np

MODULES = {"tflite-2.14": "tflite_runtime.interpreter", "tflm": "tflite_micro.python.tflite_micro.runtime"}


def listed(item):
    """item(0), item(1) and so on, as tflite-micro tells no counts."""
    items = []
    with contextlib.suppress(IndexError):
        while True:
            items.append(item(len(items)))
    return items


def by_run(inputs, count):
    return [inputs[start : start + count] for start in range(0, len(inputs), count)]


def run_micro(runtime, model, inputs):
    interpreter = runtime.Interpreter.from_file(str(model), arena_size=2**26)
    for arrays in by_run(inputs, len(listed(interpreter.get_input_details))):
        for position, array in enumerate(arrays):
            interpreter.set_input(array, position)
        interpreter.invoke()
        yield from (array.copy() for array in listed(interpreter.get_output))


def run_litert(runtime, model, inputs, resolver):
    interpreter = runtime.Interpreter(
        str(model),
        num_threads=1,
        experimental_op_resolver_type=runtime.OpResolverType[resolver],
    )
    interpreter.allocate_tensors()
    ports = interpreter.get_input_details()
    for arrays in by_run(inputs, len(ports)):
        for details, array in zip(ports, arrays, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        yield from (interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details())


def run_all(runtime, profile, folder):
    for feeds in sorted(folder.glob("*.in.npz")):
        inputs, model = list(np.load(feeds).values()), feeds.with_suffix("").with_suffix(".tflite")
        feeds.unlink()
        try:
            if profile == "tflm":
                outputs = run_micro(runtime, model, inputs)
            else:
                outputs = run_litert(runtime, model, inputs, "AUTO" if profile == "xnnpack" else "BUILTIN_REF")
            np.savez(model.with_suffix(".out.npz"), *outputs)
        except (RuntimeError, ValueError) as error:
            print(f"{model.name}: {error}", file=sys.stderr)


def main(profile, folder):
    runtime = importlib.import_module(MODULES.get(profile, "ai_edge_litert.interpreter"))
    while any(folder.glob("*.in.npz")):
        child = multiprocessing.get_context("fork").Process(target=run_all, args=(runtime, profile, folder))
        child.start()
        child.join()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
