"""Recipes for the operators that pick boxes, hash and sample."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import recipe
from goldnn.graph import Quantization, State, Tensor


def _results(*dtypes: type[np.number]) -> list[Tensor]:
    return [Tensor(np.dtype(dtype)) for dtype in dtypes]


@recipe("TFLite_Detection_PostProcess", "uint8 float32", None)
def detect(builder: CaseBuilder) -> list[Tensor]:
    """LiteRT leaves spare slots unwritten unless it suppresses by class, so the fast form is given enough boxes."""
    by_class = builder.chance()
    classes = builder.between(1, 12)
    max_boxes = builder.between(1, 8)
    count = builder.between(150, 400)
    anchors = np.concatenate(
        [builder.rng.uniform(0, 1, (count, 2)), builder.rng.uniform(0.05, 0.3, (count, 2))], axis=1
    )
    deltas = builder.rng.normal(0, 2, (1, count, builder.pick(4, 4, 6)))
    scores = builder.rng.random((1, count, classes + builder.between(0, 1)))

    def stored(values: Array, scale: float, zero_point: int = 0) -> Tensor:
        if not builder.quantized:
            return Tensor.constant(values.astype(np.float32))
        steps = np.clip(np.round(values / scale) + zero_point, 0, 255)
        return Tensor.constant(steps.astype(np.uint8), Quantization(scale, zero_point))

    results = _results(*[np.float32] * 4)
    builder.node(
        "detect",
        [
            builder.as_input(stored(deltas, 0.07, 130)),
            builder.as_input(stored(scores, 1 / 256)),
            stored(anchors, 0.0065),
        ],
        results,
        scales=(10.0, 10.0, 5.0, 5.0),
        classes=classes,
        max_boxes=max_boxes,
        # The order of a box's equal classes is left open, and quantized scores are often equal.
        classes_per_box=1 if by_class or builder.quantized else builder.between(1, min(classes, 3)),
        boxes_per_class=builder.between(1, 5) if by_class else None,
        score_threshold=builder.pick(0.0, 0.25, 0.5, *[255 / 256] * by_class),
        iou_threshold=builder.pick(0.0625, 0.25, 0.5, 1.0),
    )
    return results


@recipe("NON_MAX_SUPPRESSION_V4", "float32", None)
@recipe("NON_MAX_SUPPRESSION_V5", "float32", None)
def suppression(builder: CaseBuilder) -> list[Tensor]:
    """No two scores are equal, because LiteRT's choice among equals depends on its C++ library."""
    count = builder.between(1, 300)
    is_soft = builder.kind.endswith("V5")
    centres = np.tile(builder.rng.uniform(0, builder.pick(1, 4), (count, 2)), 2)
    boxes = (centres + builder.rng.uniform(-0.5, 0.5, (count, 4))).astype(np.float32)
    scores = (builder.rng.permutation(count) / count).astype(np.float32)
    thresholds = [
        builder.pick(0.1, 0.3, 0.5, 1.0),
        builder.pick(0.0, 0.3, 0.9),
        *[builder.pick(0.0, 0.1, 0.5)] * is_soft,
    ]
    operands = [
        *(builder.as_input(Tensor.constant(values)) for values in (boxes, scores)),
        builder.ints(builder.between(1, 120)),
        *(builder.input_or_constant(Tensor.constant(np.float32(value))) for value in thresholds),
    ]
    results = _results(np.int32, np.float32, np.int32)
    builder.node("non_max_suppression", operands, results)
    return results if is_soft else results[::2]


@recipe("LSH_PROJECTION", "int32 float32 uint8")
def lsh_projection(builder: CaseBuilder, x: Tensor) -> Tensor:
    seeds = Tensor.constant(builder.rng.random((builder.between(1, 5), builder.between(1, 12)), np.float32))
    weights = [Tensor.constant(builder.rng.normal(0, 1, x.shape[0]).astype(np.float32))] if builder.chance() else []
    packing = builder.pick("bits", "offset words")
    return builder.apply("lsh_projection", seeds, x, *weights, out=_results(np.int32)[0], packing=packing)


@recipe("MULTINOMIAL", "float32", (2, 2))
def multinomial(builder: CaseBuilder, logits: Tensor) -> Tensor:
    drawn, position, following = _results(np.int32 if builder.chance() else np.int64, np.int64, np.int64)
    builder.values[position] = np.zeros((), np.int64)
    builder.state.append(State("generator", position, following, builder.values[position]))
    seeds = builder.ints([builder.between(-(2**31), 2**31 - 1) for _ in range(2)])
    builder.node("multinomial", [logits, builder.ints(builder.between(1, 50)), seeds, position], [drawn, following])
    return drawn
