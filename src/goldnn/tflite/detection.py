"""The built-ins and the custom operator that pick boxes, and those that hash and sample."""

import math
from typing import TYPE_CHECKING

import numpy as np
from flatbuffers import flexbuffers

from goldnn.errors import UnsupportedError, require
from goldnn.graph import ElementType, Node, Tensor
from goldnn.ops.custom import decode_options
from goldnn.tflite.table import Operation, Row, add_rows, choice, reads, writes

if TYPE_CHECKING:
    from goldnn.tflite.reader import Reader
    from goldnn.tflite.writer import Writer

_DETECTION = "TFLite_Detection_PostProcess"
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_SETTINGS = {
    "classes": ("num_classes", int),
    "max_boxes": ("max_detections", int),
    "classes_per_box": ("max_classes_per_detection", int),
    "score_threshold": ("nms_score_threshold", float),
    "iou_threshold": ("nms_iou_threshold", float),
}
_FLOAT32 = np.dtype(np.float32)

add_rows(
    Row(
        "LSH_PROJECTION",
        "lsh_projection",
        "LSHProjectionOptions",
        {"packing": choice("type", None, "offset words", "bits")},
    )
)


@reads(_DETECTION)
def _read_detection(reader: "Reader", operation: Operation) -> None:
    options = decode_options(operation.custom_options or b"")

    def number(key: str, default: int = 0) -> float:
        value = options.get(key, default)
        require(isinstance(value, int | float) and math.isfinite(value), f"its option {key} is no usable number")
        return float(value)

    attributes = {
        **{name: kind(number(key)) for name, (key, kind) in _SETTINGS.items()},
        "scales": tuple(float(np.float32(number(key))) for key in _SCALES),
        "boxes_per_class": int(number("detections_per_class", 100)) if number("use_regular_nms") else None,
    }
    for tensor in operation.outputs:  # the kernel makes them floats, whatever the file says
        tensor.element = ElementType.of(_FLOAT32)
        tensor.quantization = None
    reader.node("detect", operation.inputs, operation.outputs, **attributes)


@writes("detect")
def _write_detection(writer: "Writer", node: Node) -> None:
    settings, scores = dict(node.attributes), node.operands[1]
    settings["classes"] = settings["classes"] or scores.shape[2] - 1
    if (scores.has_shape and scores.shape[0] != 1) or (settings["packed"] and settings["classes_per_box"] > 1):
        raise UnsupportedError(f"{_DETECTION} takes one image, and counts boxes where this counts their classes")
    if settings["first_label"]:
        raise UnsupportedError(f"{_DETECTION} does not count the background among its labels")
    if not settings["keeps_ties"]:  # for float32, a > t is a >= the next number after t
        for name, away in (("score_threshold", np.inf), ("iou_threshold", -np.inf)):
            settings[name] = np.nextafter(np.float32(settings[name]), np.float32(away))
    options = {
        **{key: kind(settings[name]) for name, (key, kind) in _SETTINGS.items()},
        **dict(zip(_SCALES, settings["scales"], strict=True)),
        "use_regular_nms": settings["boxes_per_class"] is not None,
        "detections_per_class": settings["boxes_per_class"] or 1,
    }
    inputs = [
        t if t.dtype in (np.uint8, np.float32) else writer.apply("convert", t, out=Tensor(_FLOAT32))
        for t in node.operands
    ]
    is_final = all(tensor.dtype == _FLOAT32 for tensor in node.outputs)
    results = [tensor if is_final else Tensor(_FLOAT32, tensor.dims) for tensor in node.outputs]
    writer.operations.append(Operation(_DETECTION, inputs, results, custom_options=bytes(flexbuffers.Dumps(options))))
    if not is_final:
        for result, tensor in zip(results, node.outputs, strict=True):
            writer.apply("cast", result, out=tensor)


@reads("NON_MAX_SUPPRESSION_V4")
def _read_hard_suppression(reader: "Reader", operation: Operation) -> None:
    require(len(operation.inputs) == 5, f"it has {len(operation.inputs)} inputs, not 5")
    results = [*operation.outputs[:1], Tensor(_FLOAT32), *operation.outputs[1:]]
    reader.node("non_max_suppression", operation.inputs, results)


@reads("NON_MAX_SUPPRESSION_V5")
def _read_soft_suppression(reader: "Reader", operation: Operation) -> None:
    reader.node("non_max_suppression", operation.inputs, operation.outputs)


@writes("non_max_suppression")
def _write_suppression(writer: "Writer", node: Node) -> None:
    indexes, scores, count = node.outputs
    graph = writer.source
    if len(node.operands) == 5 and scores not in graph.results and not any(scores in n.inputs for n in graph.nodes):
        writer.operations.append(Operation("NON_MAX_SUPPRESSION_V4", node.operands, [indexes, count]))
    else:
        inputs = [*node.operands, Tensor.constant(np.float32(0))][:6]
        writer.operations.append(Operation("NON_MAX_SUPPRESSION_V5", inputs, node.outputs))


@reads("MULTINOMIAL", "RandomOptions")
def _read_multinomial(reader: "Reader", operation: Operation) -> None:
    """The generator's position is state, so that each run draws anew."""
    # The file has 64 bits for each seed, but LiteRT keeps 32.
    seeds = Tensor.constant(np.array([operation.options["seed"], operation.options["seed2"]]).astype(np.int32))
    position = reader.value_of(f"generator {reader.index}:{operation.output.index}", Tensor(np.dtype(np.int64)))
    operands = [operation.input(0), operation.input(1), seeds, position]
    reader.node("multinomial", operands, [operation.output, reader.successor(position)])


@writes("multinomial")
def _write_multinomial(writer: "Writer", node: Node) -> None:
    logits, count, seeds, position = node.operands
    if seeds.value is None:
        raise UnsupportedError("TFLite's MULTINOMIAL takes no seeds at run time")
    options = dict(zip(("seed", "seed2"), seeds.value.tolist(), strict=True))
    if logits.dtype != _FLOAT32:
        logits = writer.apply("convert", logits, out=Tensor(_FLOAT32))
    # The kernel keeps the position itself.
    hidden = [writer.variable(position, node.outputs[1])] if position.value is None else []
    writer.operations.append(Operation("MULTINOMIAL", [logits, count], node.outputs[:1], options, hidden))
