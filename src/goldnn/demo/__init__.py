"""The files that the tutorial works on: a small CNN in floats and in int8, its data, and a faulty device."""

import io
from collections.abc import Callable
from importlib.resources import files
from typing import BinaryIO

import numpy as np
from PIL import Image

from goldnn.demo.drawings import CLASSES, drawings
from goldnn.demo.models import CALIBRATED, MISCALIBRATED, fit_layers, network
from goldnn.demo.npu import Npu
from goldnn.formats import format_for
from goldnn.graph import Graph

_SAMPLES = 200


def demo_files() -> dict[str, bytes]:
    """By their paths in the demo's folder."""
    layers = fit_layers()
    model = _as_tflite(network(layers, CALIBRATED))
    pixels, classes = drawings(_SAMPLES, seed=1)
    inputs = (pixels.astype(np.int16) - 128).astype(np.int8)
    shown = CLASSES.index("triangle")
    dumps = Npu(model).run([inputs[shown].tobytes()])
    return {
        "model.tflite": model,
        "float.tflite": _as_tflite(network(layers)),
        "miscalibrated.tflite": _as_tflite(network(layers, MISCALIBRATED)),
        "labels.txt": "".join(f"{name}\n" for name in CLASSES).encode(),
        "drawing.png": _saved(lambda file: Image.fromarray(pixels[shown, ..., 0]).save(file, "png")),
        "input.npy": _saved(lambda file: np.save(file, inputs[shown][None])),
        "samples.npz": _saved(lambda file: np.savez(file, inputs=inputs, labels=classes)),
        "npu.py": files(__name__).joinpath("npu.py").read_bytes(),
        **{f"dumps/{tensor.name}.bin": tensor.to_bytes() for tensor in dumps},
    }


def _as_tflite(graph: Graph) -> bytes:
    return format_for(graph, ["tflite"]).write(graph).content


def _saved(save: Callable[[BinaryIO], None]) -> bytes:
    file = io.BytesIO()
    save(file)
    return file.getvalue()
