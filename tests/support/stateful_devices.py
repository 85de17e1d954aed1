"""A small model with state, and devices for it that share no code with goldnn. As a program, it is a `command:`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tflite_files as files
from tflite_files import constant, operator, subgraph, tensor

FEATURES = 6
UNITS = 24
MEMORY = 8
INPUT, STATE, FILTERED, OUTPUT = 0, 4, 5, 6
"""Tensors' indexes."""
INPUT_SCALE, FEATURE_SCALE, TIME_SCALE, STATE_SCALE, OUTPUT_SCALE = np.float32([0.05, 0.01, 0.01, 0.13, 0.11]).tolist()

_generator = np.random.default_rng(5)
FEATURE_WEIGHTS = _generator.integers(-127, 128, (UNITS, FEATURES))
TIME_WEIGHTS = _generator.integers(-127, 128, (UNITS, MEMORY)) // 2


def svdf_model():
    """An int8 SVDF whose coarse state makes its rounding matter, then a reshape."""
    tensors = [
        tensor((1, FEATURES), "INT8", scale=INPUT_SCALE, name="frame"),
        constant(FEATURE_WEIGHTS, np.int8, scale=FEATURE_SCALE),
        constant(TIME_WEIGHTS, np.int16, scale=TIME_SCALE),
        constant(np.zeros(UNITS), np.int32, scale=STATE_SCALE * TIME_SCALE),
        tensor((1, UNITS * MEMORY), "INT16", scale=STATE_SCALE, isVariable=True, name="memory"),
        tensor((1, UNITS), "INT8", scale=OUTPUT_SCALE, name="filtered"),
        tensor((UNITS,), "INT8", scale=OUTPUT_SCALE, name="scores"),
        constant([UNITS], np.int32),
    ]
    svdf = operator("SVDF", [0, 1, 2, 3, STATE], [FILTERED], "SVDFOptions", rank=1, fusedActivationFunction=1)
    return files.model(subgraph(tensors, [INPUT], [OUTPUT], svdf, operator("RESHAPE", [FILTERED, 7], [OUTPUT])))


def frames(count, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, (count, 1, FEATURES), np.int8)


def filtered_by_formula(inputs, rounding=np.rint, state_for=lambda run, states: states[-1]):
    """The SVDF's results. `rounding` is that of the state, and `states` are the first and those left so far."""
    states = [np.zeros((UNITS, MEMORY))]
    results = []
    for run, frame in enumerate(inputs):
        newest = rounding(FEATURE_WEIGHTS @ frame[0].astype(int) * (INPUT_SCALE * FEATURE_SCALE / STATE_SCALE))
        states.append(np.column_stack([state_for(run, states)[:, 1:], newest]))
        sums = (states[-1] * TIME_WEIGHTS).sum(axis=1)
        results.append(np.rint(sums * (STATE_SCALE * TIME_SCALE / OUTPUT_SCALE)).clip(-128, 127))
    return np.int8(results).reshape(-1, 1, UNITS)


def by_litert(model, *sequences):
    """Each output with a leading axis, from LiteRT's reference kernels."""
    interpreter = files.reference(model)
    runs = [files.invoke(interpreter, *inputs) for inputs in zip(*sequences, strict=True)]
    return [np.stack(arrays) for arrays in zip(*runs, strict=True)]


@dataclass
class Forgetful:
    """LiteRT's reference kernels, which start afresh before the runs for which `forgets` holds."""

    forgets: object = None
    shows_inner_tensors: bool = True

    def load(self, model):
        interpreters = []

        def run(inputs):
            is_fresh = not interpreters or (self.forgets and self.forgets(len(interpreters)))
            interpreters.append(files.reference(model) if is_fresh else interpreters[-1])
            return files.invoke(interpreters[-1], *inputs)

        return run


def main(model_path, runs, input_path, *output_paths):
    model = Path(model_path).read_bytes()
    (port,) = files.reference(model).get_input_details()
    outputs = by_litert(model, np.fromfile(input_path, port["dtype"]).reshape(int(runs), *port["shape"]))
    for path, array in zip(output_paths, outputs, strict=True):
        array.tofile(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
