"""Recipes for the operators that pick boxes, hash and sample."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.generator.draft import Draft
from goldnn.cases.generator.recipes import recipe
from goldnn.graph import Quantization, State, Tensor


def _results(*dtypes: type[np.number]) -> list[Tensor]:
    return [Tensor(np.dtype(dtype)) for dtype in dtypes]


@recipe("TFLite_Detection_PostProcess", "uint8 float32", None)
def detect(d: Draft) -> list[Tensor]:
    """LiteRT leaves spare slots unwritten unless it suppresses by class, so the fast form is given enough boxes."""
    by_class, classes, max_boxes = d.chance(), d.between(1, 12), d.between(1, 8)
    count = d.between(150, 400)
    anchors = np.concatenate([d.rng.uniform(0, 1, (count, 2)), d.rng.uniform(0.05, 0.3, (count, 2))], axis=1)
    deltas, scores = (
        d.rng.normal(0, 2, (1, count, d.pick(4, 4, 6))),
        d.rng.random((1, count, classes + d.between(0, 1))),
    )

    def stored(values: Array, scale: float, zero_point: int = 0) -> Tensor:
        if not d.quantized:
            return Tensor.constant(values.astype(np.float32))
        steps = np.clip(np.round(values / scale) + zero_point, 0, 255)
        return Tensor.constant(steps.astype(np.uint8), Quantization(scale, zero_point))

    results = _results(*[np.float32] * 4)
    d.node(
        "detect",
        [d.fed(stored(deltas, 0.07, 130)), d.fed(stored(scores, 1 / 256)), stored(anchors, 0.0065)],
        results,
        scales=(10.0, 10.0, 5.0, 5.0),
        classes=classes,
        max_boxes=max_boxes,
        # The order of a box's equal classes is left open, and quantized scores are often equal.
        classes_per_box=1 if by_class or d.quantized else d.between(1, min(classes, 3)),
        boxes_per_class=d.between(1, 5) if by_class else None,
        score_threshold=d.pick(0.0, 0.25, 0.5, *[255 / 256] * by_class),
        iou_threshold=d.pick(0.0625, 0.25, 0.5, 1.0),
    )
    return results


@recipe("NON_MAX_SUPPRESSION_V4", "float32", None)
@recipe("NON_MAX_SUPPRESSION_V5", "float32", None)
def suppression(d: Draft) -> list[Tensor]:
    """No two scores are equal, because LiteRT's choice among equals depends on its C++ library."""
    count, is_soft = d.between(1, 300), d.kind.endswith("V5")
    centres = np.tile(d.rng.uniform(0, d.pick(1, 4), (count, 2)), 2)
    boxes = (centres + d.rng.uniform(-0.5, 0.5, (count, 4))).astype(np.float32)
    scores = (d.rng.permutation(count) / count).astype(np.float32)
    thresholds = [d.pick(0.1, 0.3, 0.5, 1.0), d.pick(0.0, 0.3, 0.9), *[d.pick(0.0, 0.1, 0.5)] * is_soft]
    operands = [
        *(d.fed(Tensor.constant(values)) for values in (boxes, scores)),
        d.ints(d.between(1, 120)),
        *(d.either(Tensor.constant(np.float32(value))) for value in thresholds),
    ]
    results = _results(np.int32, np.float32, np.int32)
    d.node("non_max_suppression", operands, results)
    return results if is_soft else results[::2]


@recipe("LSH_PROJECTION", "int32 float32 uint8")
def lsh_projection(d: Draft, x: Tensor) -> Tensor:
    seeds = Tensor.constant(d.rng.random((d.between(1, 5), d.between(1, 12)), np.float32))
    weights = [Tensor.constant(d.rng.normal(0, 1, x.shape[0]).astype(np.float32))] if d.chance() else []
    packing = d.pick("bits", "offset words")
    return d.apply("lsh_projection", seeds, x, *weights, out=_results(np.int32)[0], packing=packing)


@recipe("MULTINOMIAL", "float32", (2, 2))
def multinomial(d: Draft, logits: Tensor) -> Tensor:
    drawn, position, following = _results(np.int32 if d.chance() else np.int64, np.int64, np.int64)
    d.values[position] = np.zeros((), np.int64)
    d.state.append(State("generator", position, following, d.values[position]))
    seeds = d.ints([d.between(-(2**31), 2**31 - 1) for _ in range(2)])
    d.node("multinomial", [logits, d.ints(d.between(1, 50)), seeds, position], [drawn, following])
    return drawn
