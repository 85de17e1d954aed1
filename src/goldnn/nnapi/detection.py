"""NNAPI's operations on boxes, and those that hash and sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Quantization, Tensor
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation
from goldnn.nnapi.signatures import FLOATS, QUANT8, operation

# B is the type of boxes, and A that of anchors.
_BOXES = [
    *({**row, "B": row["T"], "A": row["T"]} for row in FLOATS),
    *({**row, "B": Type.TENSOR_QUANT16_ASYMM, "A": Type.TENSOR_QUANT16_SYMM} for row in QUANT8),
]
_REGIONS = "x:T[4] boxes:B[2] batches:TENSOR_INT32[1] height:INT32 width:INT32 height_stride:F width_stride:F"
_HASHED = (Type.TENSOR_FLOAT16, Type.TENSOR_FLOAT32, Type.TENSOR_INT32, Type.TENSOR_QUANT8_ASYMM)


def _check_coordinates(op: Operation) -> None:
    for tensor in filter(None, (*op.inputs, *op.outputs)):
        if tensor.dtype.itemsize == 2 and tensor.is_quantized:
            fits = tensor.quantization == Quantization(0.125)
            require(fits, f"{tensor.label} has {tensor.quantization}, where coordinates need scale 0.125, zero point 0")


def _strides(op: Operation) -> tuple[float, float]:
    return op.number("height_stride"), op.number("width_stride")


def _named(read: Callable[[str], float], *names: str) -> dict[str, Any]:
    """Scalar operands as the attributes of the same names."""
    return {name: read(name) for name in names}


@operation(Op.ROI_POOLING, f"{_REGIONS} nchw:BOOL", "output:T=", types=_BOXES)
@operation(Op.ROI_ALIGN, f"{_REGIONS} height_samples:INT32 width_samples:INT32 nchw:BOOL", "output:T", types=_BOXES)
def _regions(op: Operation) -> None:
    _check_coordinates(op)
    operands = op.channels_last(op["x"]), op["boxes"], op["batches"]
    size = (op.integer("height"), op.integer("width"))
    strides = _strides(op)
    if op.code == Op.ROI_POOLING:
        op.write_channels_last("roi_pool", *operands, size=size, strides=strides)
    else:
        samples = op.integer("height_samples"), op.integer("width_samples")
        op.write_channels_last("roi_align", *operands, size=size, strides=strides, samples=samples)


@operation(Op.HEATMAP_MAX_KEYPOINT, "heatmaps:T[4] boxes:B[2] nchw:BOOL", "scores:T keypoints:B", types=_BOXES)
def _keypoints(op: Operation) -> None:
    _check_coordinates(op)
    op.builder.node("heatmap_keypoints", [op.channels_last(op["heatmaps"]), op["boxes"]], op.outputs)


@operation(
    Op.AXIS_ALIGNED_BBOX_TRANSFORM,
    "boxes:B[2] deltas:T[2] batches:TENSOR_INT32[1] image_sizes:B[2]",
    "output:B",
    types=_BOXES,
)
def _move_boxes(op: Operation) -> None:
    _check_coordinates(op)
    op.builder.node("move_boxes", op.inputs, op.outputs)


@operation(
    Op.GENERATE_PROPOSALS,
    "scores:T[4] deltas:T[4] anchors:A[2] image_sizes:B[2] height_stride:F width_stride:F "
    "max_candidates:INT32 max_boxes:INT32 iou_threshold:F min_size:F nchw:BOOL",
    "kept_scores:T= kept_boxes:B kept_batches:TENSOR_INT32",
    types=_BOXES,
)
def _propose_boxes(op: Operation) -> None:
    _check_coordinates(op)
    op.builder.node(
        "propose_boxes",
        [op.channels_last(op["scores"]), op.channels_last(op["deltas"]), op["anchors"], op["image_sizes"]],
        op.outputs,
        strides=_strides(op),
        **_named(op.integer, "max_candidates", "max_boxes"),
        **_named(op.number, "iou_threshold", "min_size"),
    )


@operation(
    Op.BOX_WITH_NMS_LIMIT,
    "scores:T[2] boxes:B[2] batches:TENSOR_INT32[1] score_threshold:F max_boxes:INT32 kernel:INT32 "
    "iou_threshold:F sigma:F decayed_threshold:F",
    "kept_scores:T= kept_boxes:B kept_classes:TENSOR_INT32 kept_batches:TENSOR_INT32",
    types=_BOXES,
)
def _limit_boxes(op: Operation) -> None:
    _check_coordinates(op)
    op.builder.node(
        "limit_boxes",
        op.inputs[:3],
        op.outputs,
        max_boxes=op.integer("max_boxes"),
        decay=op.choice("kernel", {0: "hard", 1: "linear", 2: "gaussian"}),
        **_named(op.number, "score_threshold", "iou_threshold", "sigma", "decayed_threshold"),
    )


@operation(
    Op.DETECTION_POSTPROCESSING,
    "scores:T[3] deltas:T[3] anchors:T[2] y_scale:F x_scale:F height_scale:F width_scale:F by_class:BOOL "
    "max_boxes:INT32 classes_per_box:INT32 boxes_per_class:INT32 score_threshold:F iou_threshold:F "
    "labels_background:BOOL",
    "kept_scores:T kept_boxes:T kept_classes:TENSOR_INT32 counts:TENSOR_INT32",
    types=FLOATS,
)
def _detect(op: Operation) -> None:
    thresholds = _named(op.number, "score_threshold", "iou_threshold")
    require(min(thresholds.values()) >= 0, f"its thresholds {[*thresholds.values()]} must not be negative")
    limit = "boxes_per_class" if op.flag("by_class") else "classes_per_box"
    op.builder.node(
        "detect",
        [op["deltas"], op["scores"], op["anchors"]],
        [op["kept_boxes"], op["kept_classes"], op["kept_scores"], op["counts"]],
        scales=tuple(op.number(f"{name}_scale") for name in ("y", "x", "height", "width")),
        first_label=int(op.flag("labels_background")),
        keeps_ties=False,
        packed=True,
        **_named(op.integer, "max_boxes", limit),
        **thresholds,
    )


@operation(
    Op.LSH_PROJECTION,
    "seeds:T[2] x:X weights:T[1]? type:INT32",
    "output:TENSOR_INT32",
    types=[{**row, "X": hashed} for row in FLOATS for hashed in _HASHED],
)
def _lsh_projection(op: Operation) -> None:
    packing = op.choice("type", {1: "words", 2: "bits", 3: "offset words"})
    op.builder.node("lsh_projection", [op["seeds"], op["x"], op.get("weights")], op.outputs, packing=packing)


@operation(Op.RANDOM_MULTINOMIAL, "logits:T[2] count:INT32 seeds:TENSOR_INT32[1]", "output:TENSOR_INT32", types=FLOATS)
def _multinomial(op: Operation) -> None:
    start = Tensor.constant(np.int64(0))
    op.builder.node("multinomial", [*op.inputs, start], [op.out, Tensor(start.dtype)])
