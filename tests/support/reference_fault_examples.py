"""For each known fault of the references, small models that meet it. Each is a graph with its inputs."""

from dataclasses import replace

import numpy as np

from goldnn.cases.generator import generate
from goldnn.graph import Builder, Node, Quantization, Tensor
from goldnn.ops.values import RELU6


def quantized(values, dtype, scale, zero_point=0, axis=None):
    return Tensor.constant(np.array(values, dtype), Quantization(scale, zero_point, axis))


def noise(shape, dtype=np.int8, scale=0.1, zero_point=0, axis=None):
    limits = np.iinfo(dtype)
    return quantized(
        np.random.default_rng(0).integers(limits.min + 1, limits.max, shape), dtype, scale, zero_point, axis
    )


def reals(shape, low=-1, high=1):
    return Tensor.constant(np.random.default_rng(1).uniform(low, high, shape).astype(np.float32))


def ints(values):
    return Tensor.constant(np.array(values, np.int32))


def model(op, x, *constants, scale=None, zero_point=0, dtype=None, **attributes):
    builder = Builder()
    fed = x.shaped(x.shape)
    out = Tensor(np.dtype(dtype or x.dtype), None, Quantization(scale, zero_point) if scale else None)
    return builder.graph([fed], [builder.apply(op, fed, *constants, out=out, **attributes)]), [x.data]


def softmax(count):
    return model("softmax", quantized(np.zeros((1, count)), np.int8, 0.1), scale=1 / 256, zero_point=-128)


def fine_sum(scale, dtype=np.int8):
    return model("add", quantized([1, 0, -1], dtype, 1), quantized([0, 0, 0], dtype, 0.3), scale=scale)


def hard_swish(input_scale, scale):
    return model("hard_swish", quantized(np.arange(-128, 128), np.int8, input_scale), scale=scale)


def resize(shape, size, **attributes):
    return model("resize", noise(shape), ints(size), scale=0.1, **attributes)


def long_dense(depth, **attributes):
    weights = np.random.default_rng(2).integers(-70, 20, (3, depth)) * [[1], [-1], [1]]
    stored = quantized(weights, np.int8, [0.01, 0.02, 0.03], axis=0)
    return model("dense", reals((2, depth), -0.2), stored, asymmetric_inputs=True, **attributes)


def int16_layer(op, weights_shape, *others, **attributes):
    bias = quantized([300, -500, 700, 900], np.int32, 1e-3)
    x = noise((1, 3, 3, 4), np.int16)
    return model(op, x, noise(weights_shape, scale=0.01), bias, *others, scale=0.2, **attributes)


def generated(operator, type_, change, where=lambda node: True):
    """The first generated case whose one node suits `where`, with that node changed."""
    cases = (generate(operator, type_, seed) for seed in range(200))
    case = next(case for case in cases if where(case.to_graph().nodes[0]))
    graph = case.to_graph()
    return replace(graph, nodes=[change(graph.nodes[0])]), case.inputs


def with_attributes(**attributes):
    return lambda node: replace(node, attributes={**node.attributes, **attributes})


def lstm(type_, units, outputs, has_peepholes):
    """A generated layer with a projection, whose operands are drawn again in other widths."""

    def suits(node):
        return (
            node.inputs[16] and node.inputs[1] and bool(node.inputs[10]) == has_peepholes and not any(node.inputs[20:])
        )

    graph, inputs = generated("LSTM", type_, lambda node: node, suits)
    (node,) = graph.nodes
    batch, depth = inputs[0].shape
    shapes = [(units, depth)] * 4 + [(units, outputs)] * 4 + [(units,)] * 7
    shapes += [(outputs, units), (outputs,), (batch, outputs), (batch, units)]
    tensors = {result: replace(result, nominal_shape=None) for result in node.outputs}
    for tensor, shape in zip(node.inputs[1:], shapes, strict=False):
        if tensor:
            tensors[tensor] = tensor.shaped(shape, None if tensor.value is None else np.resize(tensor.value, shape))
    state = [replace(entry, initial=np.resize(entry.initial, tensors[entry.read].shape)) for entry in graph.state]
    return replace(graph, state=state).rewired(tensors), inputs


def detection(scores, **attributes):
    count = scores.shape[1]
    anchors = np.stack([np.arange(count), np.arange(count), np.full(count, 0.5), np.full(count, 0.5)], axis=1)
    fed = [Tensor(np.float32, (1, count, 4)), Tensor(np.float32, scores.shape)]
    results = tuple(Tensor(np.float32) for _ in range(4))
    options = {"scales": (10.0, 10.0, 5.0, 5.0), "score_threshold": 0.25, "iou_threshold": 0.5, **attributes}
    builder = Builder()
    builder.node("detect", [*fed, Tensor.constant(anchors.astype(np.float32))], results, **options)
    return builder.graph(fed, results), [np.zeros((1, count, 4), np.float32), scores.astype(np.float32)]


def suppression(scores):
    boxes = (np.arange(len(scores))[:, None] * 2 + [0, 0, 1, 1]).astype(np.float32)
    fed = [Tensor(np.float32, boxes.shape), Tensor(np.float32, scores.shape)]
    results = [Tensor(np.int32), Tensor(np.float32), Tensor(np.int32)]
    thresholds = [Tensor.constant(np.float32(value)) for value in (0.5, 0.1)]
    builder = Builder()
    builder.add(Node("non_max_suppression", (*fed, ints(len(scores)), *thresholds), tuple(results)))
    return builder.graph(fed, results[::2]), [boxes, scores.astype(np.float32)]


def one_product(x, weight, bias, scale):
    dtype = np.int16 if bias.dtype == np.int64 else np.int8
    operands = quantized([[[[x]]]], dtype, 1), quantized([[[[weight]]]], np.int8, 1), quantized([bias], bias.dtype, 1)
    return model("conv", *operands, scale=scale)


EXAMPLES = {
    "flat-softmax": lambda: [softmax(512), softmax(1024)],
    "fine-sum": lambda: [fine_sum(2**-19), fine_sum(2**-14, np.int16)],
    "fine-hard-swish": lambda: [hard_swish(1, 1 / 128)],
    "far-clamp": lambda: [model("mul", noise(4, scale=1e-5), noise(4, scale=1e-5), scale=1e-9, clamp=RELU6)],
    "zero-divisor": lambda: [
        model("div", noise(2), quantized([1, 5], np.int8, 1, 5), scale=1),
        *(model(op, ints([1, 2]), ints([1, 0])) for op in ("div", "floor_div", "floor_mod")),
    ],
    "least-quotient": lambda: [model("div", ints([-(2**31)]), ints([-1]))],
    "negative-root": lambda: [model(op, quantized([4, -4], np.int8, 1), scale=0.1) for op in ("sqrt", "rsqrt")],
    "resize-overrun": lambda: [
        resize((1, 33, 33, 4), (513, 513)),
        resize((2, 3, 5, 2), (7, 900)),
        resize((2, 3, 5, 2), (1200, 4), half_pixel_centers=True),
    ],
    "long-dense": lambda: [long_dense(12800), long_dense(10493), long_dense(16007, clamp=(0.0, np.inf))],
    "zero-padding": lambda: [
        model(
            "space_to_batch",
            noise((1, 2, 2, 3), zero_point=9),
            ints([2, 2]),
            ints([[1, 1], [0, 2]]),
            scale=0.1,
            zero_point=9,
        )
    ],
    "layer-overflow": lambda: [
        one_product(-32768, -78, np.int64(2), 2**-10),
        one_product(1, 1, np.int64(0), 2**-16),
        one_product(100, 100, np.int32(2**31 - 5), 2**24),
    ],
    "conversion-overflow": lambda: [
        model("convert", Tensor.constant(np.float32([1, 1e20, np.inf, np.nan])), dtype=np.int8, scale=1),
    ],
    "table-overflow": lambda: [model("elu", quantized([0, 100, -100], np.int8, 1), scale=1e-9)],
    "product-overflow": lambda: [
        model("reduce", quantized([[100] * 5, [120] * 5, [1] * 5], np.int8, 1), ints([1]), scale=1, kind="prod")
    ],
    "coarse-hard-swish": lambda: [hard_swish(0.05, 40), hard_swish(2**-24, 2**-24)],
    "small-quotient": lambda: [
        model("div", quantized([-31, 0, 90], np.int8, 0.01), quantized([-128, 79, 1], np.int8, 0.1), scale=0.05)
    ],
    "matmul-batches": lambda: [model("matmul", reals((2, 3, 4, 5)), noise((5, 6)))],
    "matmul-channels": lambda: [model("matmul", noise((2, 5)), noise((5, 3), scale=[0.1, 0.2, 0.3], axis=1), scale=9)],
    "depthwise-scale": lambda: [model("depthwise_conv", reals((1, 3, 3, 8)), noise((1, 2, 2, 8)), reals(8))],
    "prelu-slopes": lambda: [model("prelu", noise((4, 6), np.int16), noise(6, np.int16, 3e-5), scale=0.1)],
    "narrow-bias": lambda: [int16_layer("depthwise_conv", (1, 2, 2, 4)), int16_layer("transpose_conv", (4, 2, 2, 4))],
    "int16-greater": lambda: [model("greater", noise(64, np.int16), quantized([5] * 64, np.int16, 0.1), dtype=bool)],
    "lstm-activation": lambda: [generated("LSTM", "float32", with_attributes(activation="none"))],
    "lstm-projection": lambda: [lstm("float32", 1, 500_000, False)],
    "lstm-peepholes": lambda: [lstm("int8", 24, 8, True)],
    "spare-detections": lambda: [detection(np.array([[[0, 0.9], [0, 0.1]]]), max_boxes=40)],
    "equal-classes": lambda: [detection(np.full((1, 1, 21), 0.5), max_boxes=1, classes_per_box=5)],
    "equal-scores": lambda: [suppression(np.full(9, 0.5))],
}

# Just on the other side of a condition, where the runtimes are right.
NEAR_MISSES = {
    "511 equal logits": lambda: softmax(511),
    "a sum that is nearly too fine": lambda: fine_sum(1.01 * 2**-19),
    "an int16 sum that is nearly too fine": lambda: fine_sum(1.01 * 2**-14, np.int16),
    "a hard swish that is nearly too fine": lambda: hard_swish(1, 1.01 / 128),
    "a hard swish that is nearly too coarse": lambda: hard_swish(0.0625, 32),
    "a hard swish of nearly too fine an input": lambda: hard_swish(3 * 2**-24, 2**-23),
    "a resize that ends inside the last cell": lambda: resize((1, 33, 33, 4), (512, 512)),
    "rows whose lanes just hold their sums": lambda: long_dense(9000),
    "a sum just within 32 bits": lambda: one_product(100, 100, np.int32(2**31 - 20000), 2**25),
}
