"""Reading the operators that pick boxes, and the one that samples."""

import math

import numpy as np

from goldnn.errors import require
from goldnn.graph import ElementType, Tensor
from goldnn.ops.custom import decode_options
from goldnn.tflite.detection import DETECTION, SCALE_OPTIONS, SETTINGS
from goldnn.tflite.read.subgraph import Reader
from goldnn.tflite.table import Operation, reads


@reads(DETECTION)
def _read_detection(reader: Reader, operation: Operation) -> None:
    options = decode_options(operation.custom_options or b"")

    def number(key: str, default: int = 0) -> float:
        value = options.get(key, default)
        require(isinstance(value, int | float) and math.isfinite(value), f"its option {key} is no usable number")
        return float(value)

    attributes = {
        **{name: kind(number(key)) for name, (key, kind) in SETTINGS.items()},
        "scales": tuple(float(np.float32(number(key))) for key in SCALE_OPTIONS),
        "boxes_per_class": int(number("detections_per_class", 100)) if number("use_regular_nms") else None,
    }
    for tensor in operation.outputs:  # the kernel makes them floats, whatever the file says
        tensor.element = ElementType.of(np.float32)
        tensor.quantization = None
    reader.node("detect", operation.inputs, operation.outputs, **attributes)


@reads("NON_MAX_SUPPRESSION_V4")
def _read_hard_suppression(reader: Reader, operation: Operation) -> None:
    require(len(operation.inputs) == 5, f"it has {len(operation.inputs)} inputs, not 5")
    results = [*operation.outputs[:1], Tensor(np.float32), *operation.outputs[1:]]
    reader.node("non_max_suppression", operation.inputs, results)


@reads("NON_MAX_SUPPRESSION_V5")
def _read_soft_suppression(reader: Reader, operation: Operation) -> None:
    reader.node("non_max_suppression", operation.inputs, operation.outputs)


@reads("MULTINOMIAL", "RandomOptions")
def _read_multinomial(reader: Reader, operation: Operation) -> None:
    """The generator's position is state, so that each run draws anew."""
    # The file has 64 bits for each seed, but LiteRT keeps 32.
    seeds = Tensor.constant(np.array([operation.options["seed"], operation.options["seed2"]]).astype(np.int32))
    position = reader.value_of(f"generator {reader.index}:{operation.output.index}", Tensor(np.dtype(np.int64)))
    operands = [operation.input(0), operation.input(1), seeds, position]
    reader.node("multinomial", operands, [operation.output, reader.successor(position)])
