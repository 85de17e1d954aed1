"""Android's vectors and the generated cases check these operators' results. Here are the edges that they leave."""

import numpy as np
import pytest
from PIL import Image

import goldnn
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.detection.boxes import ranked, suppress
from goldnn.ops.special.sampling import philox


def run(op, *arrays, results=(np.float32,), quantization=None, **attributes):
    builder = Builder()
    inputs = [Tensor(array.dtype, array.shape) for array in arrays]
    outputs = [Tensor(np.dtype(dtype), None, quantization) for dtype in results]
    inputs[0].quantization = quantization
    builder.node(op, inputs, outputs, **attributes)
    return goldnn.Session(builder.graph(inputs, outputs), engine="reference").run(*arrays)


def overlap(a, b):
    common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)


@pytest.mark.parametrize("limit", [1, 70, 10_000])
def test_suppression_in_blocks_equals_the_plain_loop(limit):
    rng = np.random.default_rng(limit)
    low = rng.integers(0, 40, (1500, 2))
    boxes = np.concatenate([low, low + rng.integers(1, 12, low.shape)], axis=1)
    candidates = ranked(rng.integers(0, 256, len(boxes), np.uint8))
    listed = boxes.tolist()
    expected = []
    for candidate in candidates:
        if len(expected) < limit and all(overlap(listed[candidate], listed[other]) < 0.25 for other in expected):
            expected.append(candidate)
    kept, kept_boxes = suppress(candidates, boxes.astype(np.float32).__getitem__, lambda ratio: ratio >= 0.25, limit)
    assert kept.tolist() == expected
    np.testing.assert_array_equal(kept_boxes, boxes[expected])


@pytest.mark.parametrize("image", ["cat.jpg", "parrot.jpg", "grace_hopper.bmp"])
def test_ssd_detections_equal_the_reference(shared, image):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path = shared / "models" / "ssd_mobilenet_v1_uint8.tflite"
    x = np.asarray(Image.open(shared / "models" / image).convert("RGB").resize((300, 300)))[None]
    reference = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    reference.allocate_tensors()
    reference.set_tensor(reference.get_input_details()[0]["index"], x)
    reference.invoke()
    for actual, detail in zip(goldnn.Session(path).run(x), reference.get_output_details(), strict=True):
        np.testing.assert_array_equal(actual, reference.get_tensor(detail["index"]), strict=True)


@pytest.mark.parametrize(("keeps_ties", "count"), [(True, 2), (False, 1)])
def test_spare_detections_are_zero_and_a_threshold_has_a_side(keeps_ties, count):
    anchors = np.float32([[1, 1, 2, 2], [5, 5, 2, 2], [9, 9, 2, 2]])
    scores = np.float32([[[1, 0.5, 0], [1, 0, 0.75], [1, 0.25, 0]]])
    boxes, labels, confidences, found = run(
        "detect",
        *(np.zeros((1, 3, 4), np.float32), scores, anchors),
        results=[np.float32] * 4,
        scales=(1, 1, 1, 1),
        max_boxes=3,
        score_threshold=0.5,
        iou_threshold=0.5,
        keeps_ties=keeps_ties,
    )
    assert found.tolist() == [count]
    assert boxes.tolist() == [[[4, 4, 6, 6], [0, 0, 2, 2]][:count] + [[0] * 4] * (3 - count)]
    assert confidences.tolist() == [[0.75, 0.5][:count] + [0] * (3 - count)]
    assert labels.tolist() == [[1, 0, 0]]


def test_an_empty_bin_gives_a_real_zero():
    x = np.arange(1, 5, dtype=np.uint8).reshape(1, 2, 2, 1)
    (pooled,) = run(
        "roi_pool",
        *(x, np.float32([[1, 0, 2, 1]]), np.int32([0])),
        results=[np.uint8],
        quantization=Quantization(1, 100),
        size=(1, 2),
        strides=(1, 1),
    )
    assert pooled.reshape(-1).tolist() == [4, 100]


def test_aligned_bins_of_a_plane_are_its_values_at_their_centres():
    ys, xs = np.indices((9, 12), np.float32)
    plane = (3 * ys + xs)[None, :, :, None]
    (pooled,) = run(
        "roi_align", plane, np.float32([[4, 1, 20, 7]]), np.int32([0]), size=(3, 2), strides=(1, 2), samples=(0, 3)
    )
    np.testing.assert_allclose(pooled[0, :, :, 0], 3 * np.c_[[2, 4, 6]] + [4, 8], rtol=1e-6)


@pytest.mark.parametrize("op", ["roi_pool", "roi_align"])
@pytest.mark.parametrize(
    ("box", "batch", "message"),
    [
        ([0, 0, 2, 2], 1, "belongs to image 1, but the batch has 1"),
        ([0, 0, 2, 2], -1, "belongs to image -1"),
        ([0, 0, 11, 2], 0, "outside the image of 10 by 4"),
        ([-1, 0, 2, 2], 0, "outside the image"),
        ([3, 0, 2, 2], 0, "ends before it starts"),
        ([0, 0, np.nan, 2], 0, "box 0 is"),
    ],
)
def test_a_bad_region_is_named(op, box, batch, message):
    samples = {"samples": (0, 0)} if op == "roi_align" else {}
    operands = np.zeros((1, 4, 5, 1), np.float32), np.float32([box]), np.int32([batch])
    with pytest.raises(goldnn.RunError, match=message):
        run(op, *operands, size=(2, 2), strides=(1, 2), **samples)


def test_too_many_samples_are_refused_before_any_is_taken():
    operands = np.zeros((1, 4, 4, 1), np.float32), np.float32([[0, 0, 2, 2]]), np.int32([0])
    with pytest.raises(goldnn.UnsupportedError, match="passes the limit"):
        run("roi_align", *operands, size=(2, 2), strides=(1, 1), samples=(2**30, 2**30))


def test_philox_gives_its_authors_known_answers():
    assert philox(0, 0, 0, 1).tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]
    assert philox(-1, -1, 2**64 - 1, 1).tolist() == [[0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]]
