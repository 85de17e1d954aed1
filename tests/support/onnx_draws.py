"""Models of one standard ONNX operator with seeded random attributes, in floats or as a QDQ group.

For a long comparison with onnxruntime: python onnx_draws.py COUNT [--engine native] [DRAW...]
"""

import argparse
from collections import Counter

import numpy as np
from onnx import TensorProto, helper
from qdq_models import FLOAT, MICROSOFT, Net, runtime

import goldnn

F = np.float32
FORMS = ("float", "free sizes", "group")
INTEGER_TYPES = (np.int8, np.uint8, np.int16, np.int32, np.int64)
FUNCTIONS = "Atan Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Neg Round Selu Shrink Sign Sin Softplus"
DRAWS = {}


class Draw(Net):
    def __init__(self, seed, form):
        super().__init__(seed)
        self.form = form
        self.is_exact = True
        """False where the order of a float sum, or the last bit of a function, may show."""
        self.stored_type = self.pick(np.uint8, np.int8)
        self.coding = self._new_coding()

    def _new_coding(self):
        return F(self.pick(1 / 32, 0.023, 0.041)), self.values(self.stored_type, (), 30)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def shape(self, least_rank=1, most_rank=4):
        return self.numbers(self.number(least_rank, most_rank), 1, 5)

    def axes(self, rank, least=1):
        """Distinct, in any order, and counted from either end."""
        chosen = self.random.permutation(rank)[: self.number(least, rank)]
        return [int(axis) - self.pick(0, rank) for axis in chosen]

    def plain(self, values):
        names = [self._name("size") for _ in values.shape]
        return self.input(values, names if self.form == "free sizes" else None)

    def data(self, shape):
        if self.form != "group":
            return self.plain(self.values(F, shape))
        return self.dequantize(self.plain(self.values(self.stored_type, shape, 100)), *self.coding)

    def weights(self, shape, axis=None):
        if self.form != "group":
            return self.values(F, shape)
        if axis is None:
            return self.dequantize(self.values(self.stored_type, shape, 50), *self._new_coding())
        scales = self.random.integers(1, 9, shape[axis]) / 500
        return self.dequantize(self.values(np.int8, shape, 50), scales, np.zeros(shape[axis], np.int8), axis=axis)

    def result(self, name):
        if self.form != "group":
            return name
        return self.quantize(name, *self.pick(self.coding, self._new_coding()))

    def listed(self, name, values, input_since):
        """Inputs and attributes for a list, which is an attribute before some opset."""
        if not len(values):
            return [], {}
        return ([np.int64(values)], {}) if self.opset >= input_since else ([], {name: values})


def draws(function):
    DRAWS[function.__name__] = function
    return function


def _resize(d, mode, **attributes):
    shape = d.numbers(2, 1, 2) + d.numbers(2, 1, 12)
    modes = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "tf_crop_and_resize"]
    d.opset = d.pick(11, 19) if attributes.keys().isdisjoint(["antialias"]) else 19
    transformation = d.pick(*modes, "tf_half_pixel_for_nn" if d.opset == 11 else "half_pixel_symmetric")
    corners = d.random.integers(-1, 4, 2) / 8, d.random.integers(5, 10, 2) / 8
    roi = F([0, 0, *corners[0], 1, 1, *corners[1]] if transformation == "tf_crop_and_resize" else [])
    if d.pick(False, True):
        growing, shrinking = (1, 1.1, 1.25, 1.5, 2, 2, 3, 4), (0.5, 0.6, 2 / 3)
        factors = [d.pick(*growing, *(shrinking if size > 1 else ())) for size in shape[2:]]
        target = [F([1, 1, *factors])]
    elif d.opset == 19 and transformation != "tf_crop_and_resize" and d.pick(False, True):
        attributes |= {"axes": [3, 2], "keep_aspect_ratio_policy": d.pick("stretch", "not_smaller")}
        target = [None, np.int64(d.numbers(2, 1, 20))]
    else:
        target = [F([]), np.int64(shape[:2] + d.numbers(2, 1, 20))]
    attributes |= {"coordinate_transformation_mode": transformation, "extrapolation_value": 0.5}
    return d.result(d.node("Resize", d.data(shape), roi, *target, mode=mode, **attributes))


@draws
def resize_nearest(d):
    return _resize(d, "nearest", nearest_mode=d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))


@draws
def resize_linear(d):
    d.is_exact = False
    return _resize(d, "linear", **d.pick({}, {}, {"antialias": 1}))


@draws
def resize_cubic(d):
    d.is_exact = False
    options = {"cubic_coeff_a": d.pick(-0.75, -0.5), "exclude_outside": d.number(0, 1)}
    return _resize(d, "cubic", **options, **d.pick({}, {}, {"antialias": 1}))


@draws
def slices(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    starts, ends = ([d.pick(*range(-7, 7), 2**31 - 1, 2**63 - 1, -(2**63)) for _ in axes] for _ in range(2))
    steps = [d.pick(1, 1, 2, 3, -1, -1, -2) for _ in axes]
    return d.result(d.node("Slice", d.data(shape), *map(np.int64, (starts, ends, axes, steps))))


@draws
def pad(d):
    shape = [size + 2 for size in d.shape()]
    axes = d.axes(len(shape))
    pads = np.int64(d.numbers(2 * len(axes), d.pick(0, -1), 2))
    mode = d.pick("constant", "constant", "reflect", "edge", "wrap")
    return d.result(d.node("Pad", d.data(shape), pads, d.pick(None, F(0), F(0.77)), np.int64(axes), mode=mode))


@draws
def pad_stored(d):
    """Outside a group, the default is a stored 0."""
    stored = d.quantize(d.plain(d.values(F, (2, 3))), *d.coding)
    return d.node("Pad", stored, np.int64(d.numbers(4, 0, 2)), d.pick(None, d.stored_type(7)))


def _window(d, dilates):
    rank = d.pick(1, 2, 2, 3)
    kernel = d.numbers(rank, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": d.numbers(rank, 1, 3), "ceil_mode": d.number(0, 1)}
    if dilates and d.pick(False, False, True):
        attributes["dilations"] = d.numbers(rank, 1, 2)
    if "dilations" in attributes or d.pick(False, True, True):
        attributes["pads"] = [d.number(0, taps - 1) for taps in kernel * 2]
    else:
        attributes["auto_pad"] = d.pick("VALID", "SAME_UPPER", "SAME_LOWER")
    return d.data(d.numbers(2, 1, 2) + d.numbers(rank, 5, 8)), attributes


@draws
def max_pool(d):
    x, window = _window(d, dilates=True)
    if d.form == "group" or d.pick(False, True):
        return d.result(d.node("MaxPool", x, **window))
    return d.node("MaxPool", x, outputs=2, storage_order=d.number(0, 1), **window)


@draws
def average_pool(d):
    d.is_exact = False
    x, window = _window(d, dilates=d.form != "group")
    return d.result(d.node("AveragePool", x, count_include_pad=d.number(0, 1), **window))


@draws
def conv_transpose(d):
    d.is_exact = False
    rank, group = d.pick(1, 2, 2), d.pick(1, 1, 2)
    size, strides = d.numbers(rank, 3, 5), d.numbers(rank, 1, 3)
    attributes = {"group": group, "strides": strides, "dilations": d.numbers(rank, 1, d.pick(1, 2))}
    attributes["output_padding"] = [d.number(0, stride - 1) for stride in strides]
    attributes |= d.pick(
        {"pads": d.numbers(2 * rank, 0, 1)},
        {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")},
        {"output_shape": [cells * stride - d.number(0, 2) for cells, stride in zip(size, strides, strict=True)]},
    )
    weights = d.weights((2 * group, 3, *d.numbers(rank, 1, 4)), axis=1)
    bias = d.pick(None, d.values(F, 3 * group))
    return d.result(d.node("ConvTranspose", d.data([2, 2 * group, *size]), weights, bias, **attributes))


@draws
def integer_arithmetic(d):
    dtype = d.pick(*INTEGER_TYPES)
    kind, attributes = d.pick(("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1}), ("Mul", {}), ("Add", {}), ("Sub", {}))
    # onnxruntime takes the fmod of int64 in doubles.
    a = d.values(dtype, (3, 9), 2**50 if dtype == np.int64 else None)
    b = d.values(dtype, 9, 9)
    return d.node(kind, d.plain(a), d.plain(np.where(np.isin(b, (0, -1)), dtype(2), b)), **attributes)


@draws
def cast(d):
    source, target = (d.pick(*INTEGER_TYPES, np.uint32, np.uint64, np.float16, F, np.float64, bool) for _ in range(2))
    least = 0 if np.dtype(target).kind == "u" else -99  # the standard leaves floats out of range undefined
    values = d.random.uniform(least, 99, 30) * d.random.integers(0, 2, 30)
    if np.dtype(source).kind in "iu":
        values = d.values(np.int64, 30, 2 ** d.pick(8, 40))
    return d.node("Cast", d.plain(values.astype(source)), to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


@draws
def power(d):
    d.is_exact = False
    if d.form != "group" and d.pick(False, True):
        return d.node("Pow", d.plain(d.values(d.pick(np.int32, np.int64), 9, 5)), d.pick(F, np.int64)(d.number(0, 4)))
    return d.result(d.node("Pow", d.data(d.shape()), d.pick(F(2), F([2]), F([[2]]), F(3), np.int64(4))))


@draws
def reduce(d):
    d.opset, d.is_exact = d.pick(11, 13, 18), False
    kind = d.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    shape = d.shape(most_rank=2 if kind == "Prod" else 4)
    inputs, attributes = d.listed("axes", d.axes(len(shape), 0), 13 if kind == "Sum" else 18)
    return d.result(d.node(f"Reduce{kind}", d.data(shape), *inputs, keepdims=d.number(0, 1), **attributes))


@draws
def softmax(d):
    d.opset, d.is_exact = d.pick(11, 13), False
    shape = d.shape(2)
    attributes = d.pick({}, {"axis": d.axes(len(shape))[0]})
    scores = d.node(d.pick("Softmax", "LogSoftmax", "Hardmax"), d.data(shape), **attributes)
    return d.quantize(scores, 1 / 256, d.stored_type(np.iinfo(d.stored_type).min)) if d.form == "group" else scores


@draws
def reshapes(d):
    d.opset = d.pick(11, 13)
    shape = d.shape()
    x = d.data(shape)
    kind = d.pick("Flatten", "Unsqueeze", "Squeeze", "Expand", "Tile")
    if kind == "Flatten":
        return d.result(d.node(kind, x, axis=d.number(-len(shape), len(shape))))
    if kind in ("Expand", "Tile"):
        sizes = [3, *(d.pick(1, 2 if size == 1 else size) for size in shape)]
        return d.result(d.node(kind, x, np.int64(sizes if kind == "Expand" else sizes[1:])))
    ones = [axis - d.pick(0, len(shape)) for axis, size in enumerate(shape) if size == 1]
    inputs, attributes = d.listed("axes", ones[1:] if kind == "Squeeze" else d.axes(len(shape) + 2, 2)[:2], 13)
    return d.result(d.node(kind, x, *inputs, **attributes))


@draws
def split(d):
    d.opset = d.pick(11, 13, 18)
    sizes = d.numbers(3, 1, 3)
    inputs, attributes = d.pick(d.listed("split", sizes, 13), ([], {"num_outputs": 3} if d.opset == 18 else {}))
    length = sum(sizes) if inputs or "split" in attributes else d.pick(8, 9) if attributes else 6
    return [*map(d.result, d.node("Split", d.data([2, length]), *inputs, outputs=3, axis=-1, **attributes))]


@draws
def blocks(d):
    if d.pick(False, True):
        return d.result(d.node("SpaceToDepth", d.data([2, 3, 4, 6]), blocksize=2))
    return d.result(d.node("DepthToSpace", d.data([2, 12, 2, 3]), blocksize=2, mode=d.pick("DCR", "CRD")))


@draws
def gathers(d):
    kind, axis = d.pick("Gather", "GatherElements", "GatherND"), d.number(-3, 2)
    attributes = {"batch_dims": d.number(0, 1)} if kind == "GatherND" else {"axis": axis}
    indices = d.random.integers(-3, 3, (3, 2, 2))
    return d.result(d.node(kind, d.data([3, 4, 5]), d.pick(indices, d.plain(indices)), **attributes))


@draws
def scatters(d):
    d.is_exact = False
    attributes = {"reduction": d.pick("add", "mul", "max", "min")}
    kind = d.pick("ScatterND", "ScatterElements")
    attributes |= {} if kind == "ScatterND" else {"axis": d.number(-3, 2)}
    indices, updates = d.plain(d.random.integers(-3, 3, (3, 2, 2))), d.data([3, 2, 5 if kind == "ScatterND" else 2])
    return d.result(d.node(kind, d.data([3, 4, 5]), indices, updates, **attributes))


@draws
def searches(d):
    x = d.plain(d.values(np.int32, (4, 6), 2).astype(d.pick(F, np.int32)))
    kind, axis = d.pick("ArgMax", "ArgMin", "TopK", "NonZero"), d.number(-2, 1)
    if kind == "TopK":
        return d.node(kind, x, np.int64([3]), outputs=2, axis=axis, largest=d.number(0, 1))
    options = {"axis": axis, "keepdims": d.number(0, 1), "select_last_index": d.number(0, 1)}
    return d.node(kind, x, **({} if kind == "NonZero" else options))


@draws
def suppression(d):
    """Boxes on a coarse grid, so that overlaps meet the threshold."""
    boxes, scores = F(d.random.integers(0, 5, (2, 12, 4))), F(d.random.integers(0, 9, (2, 3, 12)) / 8)
    limits = np.int64([d.pick(0, 3, 2**62)]), F([d.pick(0, 0.25, 0.5)]), d.pick(None, F([0.25]))
    return d.node("NonMaxSuppression", d.plain(boxes), d.plain(scores), *limits, center_point_box=d.number(0, 1))


@draws
def activations(d):
    d.is_exact = False
    x = d.data([2, 3, 9])
    return d.result(d.node(d.pick(*FUNCTIONS.split()), x))


@draws
def choices(d):
    x = d.data([2, 3, 9])
    kind = d.pick("Clip", "PRelu", "Where", "Max", "Min", "Sum")
    if kind == "Clip":
        return d.result(d.node(kind, x, *(d.pick(None, d.values(F, ())) for _ in range(2))))
    conditions = [d.plain(d.random.random((3, 9)) < 0.5)] if kind == "Where" else []
    return d.result(d.node(kind, *conditions, x, d.weights((3, 1))))


@draws
def normalizations(d):
    d.is_exact = False
    x = d.data([2, 4, 3, 4])
    kind = d.pick("Batch", "Instance", "Layer", "Group", "Lp", "MeanVariance", "")
    statistics = [d.values(F, 4), np.abs(d.values(F, 4))] if kind == "Batch" else []
    gains = [] if kind in ("Lp", "MeanVariance", "") else [d.weights((4,)), d.weights((4,))]
    attributes = {"Group": {"num_groups": 2}, "Lp": {"p": d.number(1, 2), "axis": 1}, "": {"size": 3, "alpha": 0.3}}
    return d.result(
        d.node(f"{kind}Normalization" if kind else "LRN", x, *gains, *statistics, **attributes.get(kind, {}))
    )


@draws
def stft(d):
    d.is_exact = False
    length, parts = d.pick(2, 4, 16), d.pick(1, 1, 2)  # the runtime is imprecise at other lengths
    frames = d.pick([d.values(F, length)], [None, np.int64(length)])
    onesided = d.number(0, 1) if parts == 1 else 0
    return d.node("STFT", d.data([2, 40, parts]), np.int64(d.number(1, 7)), *frames, onesided=onesided)


@draws
def fused(d):
    d.is_exact = False
    x = d.data([3, 3, 3])
    kind = d.pick("FastGelu", "BiasGelu", "SkipLayerNormalization", "FusedMatMul")
    if kind == "FusedMatMul":
        flags = {name: d.number(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
        return d.node(kind, x, d.data([3, 3, 3]), domain=MICROSOFT, alpha=0.7, **flags)
    if kind == "SkipLayerNormalization":
        return d.node(kind, x, d.data([3, 3, 3]), *d.values(F, (d.number(1, 3), 3)), domain=MICROSOFT, epsilon=1e-3)
    return d.node(kind, x, d.values(F, 3), domain=MICROSOFT)


@draws
def narrow_weights(d):
    d.is_exact = False
    scales, zero_points = d.values(F, (6, 2)), d.pick(None, d.values(np.uint8, (6, 1)))
    if d.pick(False, True):
        operands = d.values(np.uint8, (6, 16)), d.plain(np.int64([[3, -1]])), scales, zero_points
        return d.node("GatherBlockQuantized", *operands, domain=MICROSOFT, block_size=16)
    operands = d.plain(d.values(F, (2, 30))), d.values(np.uint8, (6, 2, 8)), scales, zero_points
    return d.node("MatMulNBits", *operands, domain=MICROSOFT, K=30, N=6, bits=4, block_size=16)


@draws
def dynamic_layers(d):
    d.is_exact = False
    x = d.plain(d.values(F, (3, 2, 5)))
    coding = F([0.01]), np.int8([0])
    if d.pick(False, True):
        return d.node("DynamicQuantizeMatMul", x, d.values(np.int8, (5, 4), 60), *coding, domain=MICROSOFT)
    matrices = (d.values(np.int8, (1, depth, 12), 60) for depth in (5, 3))
    operands = x, *matrices, d.values(F, (1, 24)), None, None, None, None, *coding, *coding
    return d.node("DynamicQuantizeLSTM", *operands, domain=MICROSOFT, hidden_size=3)


@draws
def einsum(d):
    d.is_exact = False
    sizes = dict(zip("abcD", d.numbers(4, 1, 4), strict=True))
    terms = ["".join(d.pick(*sizes) for _ in range(d.number(1, 3))) for _ in range(d.number(1, 3))]
    dots = d.pick("", "...")
    operands = [d.data([d.pick(1, 2)] * bool(dots) + [sizes[label] for label in term]) for term in terms]
    labels = d.random.permutation(sorted({*"".join(terms)}))
    result = d.pick("", f"->{dots}{''.join(labels[: d.number(0, 3)])}")
    return d.node("Einsum", *operands, equation=",".join(dots + term for term in terms) + result)


@draws
def grid_sample(d):
    d.is_exact = False
    rank = d.pick(2, 2, 3)
    options = {"mode": d.pick("linear", "nearest"), "padding_mode": d.pick("zeros", "border", "reflection")}
    grid = d.plain(d.values(F, (2, *d.numbers(rank, 1, 4), rank)) * 2)
    return d.node("GridSample", d.data([2, 3, *d.numbers(rank, 2, 5)]), grid, align_corners=d.number(0, 1), **options)


@draws
def roi_align(d):
    d.is_exact, d.opset = False, d.pick(11, 16)
    corners = np.sort(d.random.uniform(-6, 20, (5, 2, 2)), axis=1).astype(F)
    operands = d.data([2, 3, 7, 8]), d.plain(corners.reshape(5, 4)), d.plain(d.random.integers(0, 2, 5))
    options = {"output_height": d.number(1, 3), "output_width": 2, "sampling_ratio": d.number(0, 2)}
    return d.node("RoiAlign", *operands, spatial_scale=d.pick(0.5, 0.3, 1.0), **options)


@draws
def unique(d):
    x = d.plain(d.values(np.int32, d.shape(), 4).astype(d.pick(F, np.int64, np.int8)))
    return d.node("Unique", x, outputs=4, sorted=d.number(0, 1))


@draws
def dft(d):
    d.is_exact, d.opset = False, 17
    parts = d.pick(1, 2)
    length = d.pick(None, np.int64(2), np.int64(16))
    onesided = d.number(0, 1) if parts == 1 else 0
    return d.node("DFT", d.data([2, 4, 8, parts]), length, axis=d.number(1, 2), onesided=onesided)


@draws
def loops(d):
    start, factor = d.data([2, 3]), d.plain(d.values(F, 3))

    def step(state, x):
        return [(d.node("Add", state, x), FLOAT), (d.node("Mul", state, factor), FLOAT)]

    def trip(number, _, state):
        goes_on = d.node("Less", number, np.int64(3))
        return [(goes_on, TensorProto.BOOL), *step(state, d.node("Cast", number, to=FLOAT))]

    if d.pick(False, True):
        body = d.subgraph(trip, [(TensorProto.INT64, ()), (TensorProto.BOOL, ()), (FLOAT, (2, 3))])
        return d.node("Loop", d.plain(np.array(d.number(1, 6))), np.array(True), start, outputs=2, body=body)
    axes = {"scan_input_axes": [d.number(-2, 1)], "scan_output_axes": [d.number(-3, 2)]}
    directions = {"scan_input_directions": [d.number(0, 1)], "scan_output_directions": [d.number(0, 1)]}
    body = d.subgraph(step, [(FLOAT, (2, 3)), (FLOAT, (3,))])
    return d.node("Scan", start, d.data([3, 3]), outputs=2, body=body, num_scan_inputs=1, **axes, **directions)


def drawn(name, seed):
    """The draw, and its model."""
    d = Draw(seed, FORMS[seed % len(FORMS)])
    outputs = DRAWS[name](d)
    return d, d.content(*([outputs] if isinstance(outputs, str) else outputs))


def compare(name, seed, engine="reference"):
    """Raises unless goldnn gives the runtime's results. It tells if either of them refuses the model."""
    d, content = drawn(name, seed)
    try:
        expected = runtime(content).run(None, d.feeds)
    except Exception:  # its errors have no base class of their own
        return "no oracle"
    try:
        results = goldnn.Session(content, engine=engine, threads=1).run(**d.feeds)
    except goldnn.UnsupportedError:
        return "refused"
    for actual, wanted in zip(results, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), f"{actual.shape} for {wanted.shape}"
        if d.is_exact or (wanted.dtype.kind != "f" and d.form != "group"):
            np.testing.assert_array_equal(actual, wanted)
        elif wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, 1e-4, 2e-5)
        else:
            np.testing.assert_allclose(actual.astype(int), wanted, 0, 1)
    return "same"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int)
    parser.add_argument("names", nargs="*", default=DRAWS)
    parser.add_argument("--engine", default="reference")
    options = parser.parse_args()
    for name in options.names:
        outcomes = Counter()
        for seed in range(options.count):
            try:
                outcomes[compare(name, seed, options.engine)] += 1
            except (AssertionError, goldnn.Error) as error:
                outcomes["differs"] += 1
                if outcomes["differs"] <= 4:
                    d, _ = drawn(name, seed)
                    node = next(node for node in d.nodes if "uantize" not in node.op_type)
                    shapes = [value.shape for value in d.feeds.values()]
                    reason = " ".join(str(error).split())[:200]
                    print(f"  {seed}, {d.form}: {helper.printable_node(node)} {shapes}", reason)
        print(name, dict(outcomes), flush=True)


if __name__ == "__main__":
    main()
