"""Writing the operators that pick boxes, and the one that samples."""

import numpy as np
from flatbuffers import flexbuffers

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Tensor
from goldnn.tflite.detection import DETECTION, SCALE_OPTIONS, SETTINGS
from goldnn.tflite.table import Operation, Options, writes
from goldnn.tflite.write.subgraph import Writer


def _detection_options(node: Node) -> Options:
    settings = dict(node.attributes)
    scores = node.operands[1]
    settings["classes"] = settings["classes"] or scores.shape[2] - 1
    if (scores.has_shape and scores.shape[0] != 1) or (settings["packed"] and settings["classes_per_box"] > 1):
        raise UnsupportedError(f"{DETECTION} takes one image, and counts boxes where this counts their classes")
    if settings["first_label"]:
        raise UnsupportedError(f"{DETECTION} does not count the background among its labels")
    if not settings["keeps_ties"]:  # for float32, a > t is a >= the next number after t
        for name, away in (("score_threshold", np.inf), ("iou_threshold", -np.inf)):
            settings[name] = np.nextafter(np.float32(settings[name]), np.float32(away))
    return {
        **{key: kind(settings[name]) for name, (key, kind) in SETTINGS.items()},
        **dict(zip(SCALE_OPTIONS, settings["scales"], strict=True)),
        "use_regular_nms": settings["boxes_per_class"] is not None,
        "detections_per_class": settings["boxes_per_class"] or 1,
    }


@writes("detect")
def _write_detection(writer: Writer, node: Node) -> None:
    options = _detection_options(node)
    inputs = [
        t if t.dtype in (np.uint8, np.float32) else writer.apply("convert", t, out=Tensor(np.float32))
        for t in node.operands
    ]
    is_final = all(tensor.dtype == np.float32 for tensor in node.outputs)
    results = [tensor if is_final else Tensor(np.float32, tensor.dims) for tensor in node.outputs]
    writer.operations.append(Operation(DETECTION, inputs, results, custom_options=bytes(flexbuffers.Dumps(options))))
    if not is_final:
        for result, tensor in zip(results, node.outputs, strict=True):
            writer.apply("cast", result, out=tensor)


@writes("non_max_suppression")
def _write_suppression(writer: Writer, node: Node) -> None:
    indexes, scores, count = node.outputs
    graph = writer.source
    uses_scores = scores in graph.results or any(scores in other.inputs for other in graph.nodes)
    if len(node.operands) == 5 and not uses_scores:
        writer.operations.append(Operation("NON_MAX_SUPPRESSION_V4", node.operands, [indexes, count]))
    else:
        inputs = [*node.operands, Tensor.constant(np.float32(0))][:6]
        writer.operations.append(Operation("NON_MAX_SUPPRESSION_V5", inputs, node.outputs))


@writes("multinomial")
def _write_multinomial(writer: Writer, node: Node) -> None:
    logits, count, seeds, position = node.operands
    if seeds.value is None:
        raise UnsupportedError("TFLite's MULTINOMIAL takes no seeds at run time")
    options = dict(zip(("seed", "seed2"), seeds.data.tolist(), strict=True))
    if logits.dtype != np.float32:
        logits = writer.apply("convert", logits, out=Tensor(np.float32))
    # The kernel keeps the position itself.
    hidden = [writer.variable(position, node.outputs[1])] if position.value is None else []
    writer.operations.append(Operation("MULTINOMIAL", [logits, count], node.outputs[:1], options, hidden))
