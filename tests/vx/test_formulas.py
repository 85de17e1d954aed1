"""The classes that TIM-VX's tests leave out, and the options that they leave out, against formulas in plain NumPy."""

import itertools

import numpy as np
import pytest
from vx_graphs import affine, run
from vx_records import records

from goldnn import vx

RNG = np.random.default_rng(0)


def sample(*shape, low=-2.0, high=2.0):
    """Multiples of 1/32, which every type below holds exactly."""
    return (RNG.integers(int(low * 32), int(high * 32), shape) / 32).astype(np.float32)


def indices(values):
    return np.array(values, np.int32)


X = sample(2, 3, 4, 6)
Y = sample(4, 1)
POSITIVE = sample(2, 3, 4, 6, low=1, high=2)
SLOPES = sample(3, low=0, high=1)
ROWS = sample(3, 5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def windows(x, size, stride, reduce, pads=((0, 0), (0, 0)), fill=np.nan):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    cells = np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))
    return reduce(cells[:, :, :: stride[0], :: stride[1]], axis=(4, 5))


def deconvolved(x, weights, stride, groups):
    each = weights.shape[1]
    height, width = weights.shape[2:]
    y = np.zeros((len(x), len(weights), (x.shape[2] - 1) * stride[0] + height, (x.shape[3] - 1) * stride[1] + width))
    for o, c, i, j in itertools.product(range(len(weights)), range(each), *map(range, x.shape[2:])):
        source = x[:, o // (len(weights) // groups) * each + c, i, j, None, None]
        y[:, o, i * stride[0] :, j * stride[1] :][:, :height, :width] += source * weights[o, c]
    return y


def scattered(x, updates, combine):
    y = x.copy()
    for place, update in zip([(2, 1), (0, 4), (2, 1)], updates, strict=True):
        y[place] = combine(y[place], update)
    return y


def crd(x):
    return x.reshape(1, 2, 2, 2, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(1, 2, 4, 6)


THETAS_FIXED = [True] * 6
THETAS_FREE = [False] * 6
SCATTER = [ROWS, indices([[2, 1], [0, 4], [2, 1]]), sample(3, low=-1, high=1)]
# The class, its arguments, its inputs, and its formula on arrays in NumPy's order.
CASES = [
    ("Abs", [], [X], np.abs),
    ("ACosh", [], [POSITIVE], np.arccosh),
    ("ATan", [], [X], np.arctan),
    ("ATanh", [], [sample(9, low=-0.9, high=0.9)], np.arctanh),
    ("Exp", [], [-POSITIVE], np.exp),
    ("Log", [], [POSITIVE], np.log),
    ("Mish", [], [X], lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    ("Neg", [], [X], np.negative),
    ("Rsqrt", [], [POSITIVE], lambda x: x**-0.5),
    ("Sin", [], [X], np.sin),
    ("SoftRelu", [], [X], lambda x: np.log1p(np.exp(x))),
    ("Sqrt", [], [POSITIVE], np.sqrt),
    ("Square", [], [X], np.square),
    ("Swish", [], [X], lambda x: x * sigmoid(x)),
    ("Sigmoid", [], [X], sigmoid),
    ("Relu", [], [X], lambda x: np.maximum(x, 0)),
    ("Relu1", [], [X], lambda x: np.clip(x, -1, 1)),
    ("Relu6", [], [np.float32([-1, 0, 3, 6, 6.5])], lambda x: np.clip(x, 0, 6)),
    ("Clip", [-0.5, 1.25], [X], lambda x: np.clip(x, -0.5, 1.25)),
    ("Dropout", [0.75], [X], lambda x: 0.75 * x),
    ("Maximum", [], [X, Y], np.maximum),
    ("Pow", [], [POSITIVE, Y], np.power),
    ("Sub", [], [X, Y], np.subtract),
    ("Multiply", [], [X, Y], np.multiply),
    ("Multiply", [0.5], [X, Y], lambda a, b: a * b / 2),
    ("Mod", [0], [X, -POSITIVE], np.mod),
    ("Mod", [1], [X, -POSITIVE], np.fmod),
    ("Prelu", [2], [X, SLOPES], lambda x, a: np.where(x > 0, x, x * a[:, None, None])),
    ("Prelu", [0], [X, Y], lambda x, a: np.where(x > 0, x, x * a)),
    ("LogicalAnd", [], [X > 0, Y > 0], np.logical_and),
    ("LogicalOr", [], [X > 0, Y > 0], np.logical_or),
    ("LogicalNot", [], [X > 0], np.logical_not),
    ("Select", [], [Y > 0, X, POSITIVE], np.where),
    ("ReduceAny", [[0, 2], False], [X > 1.9], lambda x: x.any((1, 3))),
    ("ReduceMean", [[0, 1], True], [X], lambda x: x.mean((2, 3), keepdims=True)),
    ("ReduceMin", [[-1], False], [X], lambda x: x.min(0)),
    ("ReduceProd", [[3], False], [X], lambda x: x.prod(0)),
    ("Concat", [2, 2], [X, POSITIVE[:, :2]], lambda a, b: np.concatenate([a, b], 1)),
    ("Split", [0, [1, 3, 2]], [X], lambda x: np.split(x, [1, 4], 3)),
    ("Reverse", [[0, 2]], [X], lambda x: x[:, ::-1, :, ::-1]),
    ("Squeeze", [[0]], [Y], lambda x: x[:, 0]),
    ("Reshape", [[0, -1]], [X], lambda x: x.reshape(24, 6)),
    ("Transpose", [[1, 2, 0, 3]], [X], lambda x: x.transpose(0, 3, 1, 2)),
    ("Broadcast", [[3, 2, 5], [2, 0]], [ROWS], lambda x: np.repeat(x.T[:, None], 2, 1)),
    ("GatherNd", [], [X, indices([[2, 1], [0, 1], [1, 0]])], lambda x, _: x[[1, 1, 0], [2, 0, 1]]),
    ("GatherNd", [], [X, indices([1, 0, 1])], lambda x, rows: x[rows]),
    ("ScatterND_ONNX_V16", ["REDUCTION_ADD"], SCATTER, lambda x, _, u: scattered(x, u, np.add)),
    ("ScatterND_ONNX_V16", ["REDUCTION_MUL"], SCATTER, lambda x, _, u: scattered(x, u, np.multiply)),
    ("ScatterND_ONNX_V16", ["REDUCTION_MIN"], SCATTER, lambda x, _, u: scattered(x, u, min)),
    ("StridedSlice", [[5, 1, 0, 1], [0, 0, 2, 2], [-2, 1, 1, 1], 0, 2, 8], [X], lambda x: x[1, :2, 1:, 5:0:-2]),
    ("StridedSlice", [[1, 0, 0], [3, 0, 2], [1, 1, 1], 0, 0, 0, 2], [ROWS], lambda x: x[:2, None, 1:3]),
    ("Pad", [[2, 0], [1, 1], 0, "PAD_MODE_SYMMETRIC"], [ROWS], lambda x: np.pad(x, [(0, 1), (2, 1)], "symmetric")),
    ("SignalFrame", [2, 2, 1, 1], [ROWS], lambda x: np.pad(x, [(0, 1), (0, 0)]).reshape(2, 2, 5)),
    (
        "SpaceToDepth",
        [[3, 2]],
        [X],
        lambda x: np.concatenate([x[:, :, i::2, j::3] for i in range(2) for j in range(3)], 1),
    ),
    ("DepthToSpace", [2, "CRD_mode"], [sample(1, 8, 2, 3)], crd),
    (
        "Space2Batch",
        [[4, 2], [2, 0, 1, 1]],
        [X],
        lambda x: np.concatenate(
            [np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)])[:, :, i::2, j::4] for i in range(2) for j in range(4)]
        ),
    ),
    ("Resize", ["NEAREST_NEIGHBOR", 2, False, False, 0, 0], [X], lambda x: x.repeat(2, 2).repeat(2, 3)),
    ("Resize", ["AREA", 0, False, False, 2, 2], [X], lambda x: windows(x, (2, 3), (2, 3), np.mean)),
    ("Pool2d", ["L2", "VALID", [3, 2], [1, 2]], [X], lambda x: windows(x * x, (2, 3), (2, 1), np.mean) ** 0.5),
    ("Pool2d", ["MAX", [6, 4]], [X], lambda x: x.max((2, 3), keepdims=True)),
    ("Pool2d", ["AVG", [6, 4], [4, 2]], [X], lambda x: windows(x, (2, 3), (2, 1), np.mean)),
    (
        "Pool2d",
        ["AVG_ANDROID", "VALID", [3, 3], [2, 2], "CEILING"],
        [X],
        lambda x: windows(x, (3, 3), (2, 2), np.nanmean, [(0, 1), (0, 1)]),
    ),
    ("Pool1d", ["MAX", 6, 2], [X[0]], lambda x: x.reshape(3, 4, 2, 3).max(3)),
    (
        "Conv1d",
        ["VALID", 1, 2, 1],
        [X[0], sample(1, 4, 2, low=-1, high=1)],
        lambda x, w: x[..., :4] * w[..., :1] + x[..., 2:] * w[..., 1:],
    ),
    (
        "DeConv2d",
        [3, "VALID", [2, 1], [2, 1], [0, 0], [1, 0, 0, 2], 3],
        [X, sample(1, 3, 1, 2, low=-1, high=1)],
        lambda x, w: deconvolved(x, w.swapaxes(0, 1), (1, 2), 3)[:, :, :-2, 1:],
    ),
    (
        "FullyConnected",
        [1],
        [X / 2 // 0.25 / 4, np.eye(24, dtype=np.float32)[:5]],
        lambda x, w: x.reshape(2, 3, 24) @ w.T,
    ),
    ("Matmul", [False, False, True], [Y, sample(4, 3, low=-0.25, high=0.25)], lambda a, b: a.T @ b),
    (
        "Topk",
        [2, 1],
        [np.float32([[1, 0], [3, 2], [2, 1]])],
        lambda x: [-np.sort(-x, 0)[:2], np.array([[1.0, 1], [2, 2]])],
    ),
    ("SpatialTransformer", [0, 0, *THETAS_FIXED, 1, 0, 0, 0, 1, 0], [X], lambda x: x),
    (
        "SpatialTransformer",
        [4, 4, *THETAS_FREE, *[0] * 6],
        [X[..., :4], np.float32([[0, 1, 0, 1, 0, 0], [1, 0, 0, 0, 1, -0.25]])],
        # The first entry is transposed, and the second moved right by half a cell.
        lambda x, _: np.stack([x[0].mT, (x[1] + np.pad(x[1], [(0, 0), (0, 0), (1, 0)])[..., :4]) / 2]),
    ),
]
# A type, its quantization, the scale and zero point that this stands for, and how far off a real result may be.
TYPES = {
    "float32": (np.float32, None, 1, 0, 1e-5),
    "float16": (np.float16, None, 1, 0, 2**-8),
    "asymmetric": (np.uint8, affine(1 / 32, 128), 1 / 32, 128, 1 / 64 + 1e-5),
    "fixed point": (np.int16, vx.Quantization(vx.QuantType.DYNAMIC_FIXED_POINT, 8), 2**-8, 0, 2**-9 + 1e-5),
}


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize(("kind", "args", "inputs", "formula"), CASES, ids=[case[0] for case in CASES])
def test_a_class_follows_its_formula(kind, args, inputs, formula, type_name, engine):
    dtype, quantization, scale, zero_point, bound = TYPES[type_name]
    limits = np.iinfo(dtype) if quantization else np.finfo(dtype)
    if kind == "Mod" and not quantization:
        formula = np.fmod  # the driver's, whatever `fmod` says

    def held(x):
        """The nearest real values within the type's range."""
        return np.clip(x.astype(np.float64), (limits.min - zero_point) * scale, (limits.max - zero_point) * scale)

    def stored(x):
        return (held(x) / scale + zero_point).astype(dtype) if x.dtype.kind == "f" else x

    expected = formula(*(held(x) if x.dtype.kind == "f" else x for x in inputs))
    expected = expected if isinstance(expected, list) else [expected]
    operands = [(stored(x), quantization) if x.dtype.kind == "f" else x for x in inputs]
    results = run(kind, args, operands, [*map(stored, expected)], quantization, engine=engine)
    if kind == "Topk":
        np.testing.assert_array_equal(results.pop(), expected.pop())
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype == bool:
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_allclose((result.astype(float) - zero_point) * scale, held(wanted), rtol=0, atol=bound)


def test_every_class_has_a_record_or_a_formula(shared):
    tested = {case[0] for case in CASES} | {op["op"] for record in records().values() for op in record["operations"]}
    classes = {getattr(vx.ops, name).__name__ for name in vx.ops.__all__}
    assert len(classes) == 142
    assert classes - tested == {"NBG", "TinyYolov4Postprocess"}


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(
    ("kind", "args", "inputs"),
    [
        ("Conv2d", ["SAME", [2, 1], [1, 1], 0, "CWHN", "IcWHOc"], [X, sample(5, 3, 2, 3)]),
        ("Conv2d", [[1, 0, 0, 2], [1, 1], [2, 1], 2, "CWHN", "IcWHOc"], [X, sample(1, 6, 2, 2)]),
        ("GroupedConv2d", ["VALID", [1, 1], [1, 1], 3, "CWHN", "IcWHOc"], [X, sample(6, 1, 2, 3)]),
        ("DeConv2d", [2, "VALID", [3, 2], [2, 1], [1, 0], "CWHN", "IcWHOc"], [X, sample(2, 3, 2, 3)]),
        ("Pool2d", ["MAX", "SAME", [3, 2], [2, 1], "FLOOR", "CWHN"], [X]),
        ("Resize", ["BILINEAR", 0, False, True, 3, 8, "CWHN"], [X]),
        ("SpaceToDepth", [[3, 2], "CWHN"], [X]),
        ("InstanceNormalization", [1e-3, "CWHN"], [X, SLOPES, SLOPES + 1]),
    ],
)
def test_layouts_count_only_after_layout_inference(kind, args, inputs, engine):
    def channels_last(x):
        return x.transpose(0, 2, 3, 1) if x.ndim == 4 else x

    graph = vx.Context.Create().CreateGraph()
    bound = [graph.CreateTensor(vx.TensorSpec("FLOAT32", x.shape[::-1], "INPUT"), x) for x in inputs]
    y = graph.CreateTensor(vx.TensorSpec("FLOAT32", [], "TRANSIENT"))
    graph.CreateOperation(getattr(vx.ops, kind), *args).BindInputs(bound).BindOutput(y)
    graph.Compile(engine=engine)
    graph.Run()
    expected = channels_last(y.CopyDataFromTensor())
    (result,) = run(kind, args, [*map(channels_last, inputs)], [expected], infer_layouts=True, engine=engine)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_per_channel_scales_follow_their_elements(engine):
    stored = RNG.integers(-128, 128, (3, 4), np.int8)
    scales = np.float32([0.5, 0.25, 2])
    x = (stored, vx.Quantization("SYMMETRIC_PER_CHANNEL", 1, scales, [0, 0, 0]))
    real = stored * scales[:, None]
    for kind, args, inputs, expected in [
        ("DataConvert", [], [x], real),
        ("Transpose", [[1, 0]], [x], real.T),
        ("Reverse", [[1]], [x], real[::-1]),
        ("Reshape", [[12]], [x], real.ravel()),
        ("EmbeddingLookup", [], [indices([2, 0]), x], real[[2, 0]]),
        ("Concat", [1, 2], [x, x], np.tile(real, (2, 1))),
        ("ReduceMax", [[1], False], [x], real.max(0)),
        ("FullyConnected", [0], [np.eye(4, dtype=np.float32), x], real.T),
    ]:
        np.testing.assert_array_equal(run(kind, args, inputs, [expected], engine=engine)[0], expected, kind)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ((), [0, 2, 2, 4, 255]),
        (("SATURATE", "TO_ZERO"), [0, 1, 2, 3, 255]),
        (("WRAP", "RTNE"), [0, 2, 2, 4, 46]),
        (("WRAP", "TO_ZERO"), [0, 1, 2, 3, 45]),
    ],
)
def test_policies_change_rounding_and_overflow(policy, expected, engine):
    # The products are 0.5, 1.5, 2.5, 3.5 and 301.5.
    a = np.uint8([1, 3, 5, 7, 201])
    b = np.uint8([1, 1, 1, 1, 3])
    column = (b.reshape(1, 5, 1, 1), affine(1))
    diagonal = (a.reshape(1, 5, 1, 1), affine(0.5))
    for kind, args, inputs in [
        ("Multiply", [], [column, diagonal]),
        ("Conv2d", ["VALID", [1, 1], [1, 1], 1], [column, diagonal]),
        ("FullyConnected", [0], [(b[None], affine(1)), (np.diag(a), affine(0.5))]),
    ]:
        (result,) = run(kind, args, inputs, [inputs[0][0]], affine(1), policy, engine=engine)
        assert result.ravel().tolist() == expected, kind


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_integers_with_no_quantization_saturate(engine):
    a = np.int8([100, -100, 3])
    b = np.int8([100, -100, 4])
    assert run("Add", [], [a, b], [a], engine=engine)[0].tolist() == [127, -128, 7]
    assert run("Add", [], [a, b], [a], policy=["WRAP"], engine=engine)[0].tolist() == [-56, 56, 7]
    assert run("Multiply", [], [a, b], [a.astype(np.int16)], engine=engine)[0].tolist() == [10000, 10000, 12]
    assert run("DataConvert", [], [indices([300, -300, 5])], [a], engine=engine)[0].tolist() == [127, -128, 5]


@pytest.mark.parametrize(
    ("kind", "args", "formula"),
    [
        ("Neg", [], np.negative),
        ("Abs", [], np.abs),
        ("Square", [], np.square),
        ("Sigmoid", [], lambda a: (1 + np.tanh(a / 2)) / 2),
        ("L2Normalization", [0], lambda a: a / np.linalg.norm(a)),
        ("CumSum", [0], np.cumsum),
        ("ReduceSum", [[0], True], lambda a: a.sum(keepdims=True)),
        ("AddN", [2], np.add),
        ("Pow", [], np.power),
        ("Maximum", [], np.maximum),
        ("Div", [], np.divide),
    ],
)
@pytest.mark.parametrize("source", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(("result", "engine"), [(np.int8, "native"), (np.int8, "reference"), (np.float32, "reference")])
def test_integers_with_no_quantization_do_not_overflow_on_the_way(kind, args, formula, source, result, engine):
    limits = np.iinfo(source)
    inputs = [source([limits.min, limits.max, 100, 126]), source([2, 1, 2, 1])][: getattr(formula, "nin", 1)]
    exact = formula(*(each.astype(float) for each in inputs))
    expected = (exact if result is np.float32 else np.rint(exact).clip(-128, 127)).astype(result)
    np.testing.assert_allclose(run(kind, args, inputs, [expected], engine=engine)[0], expected, 1e-6, 1e-6)


def test_padding_is_never_a_maximum():
    x = np.zeros((1, 1, 2, 2), np.uint8)
    like = [np.zeros((1, 1, 2, 2), kind) for kind in (np.uint8, np.int32)]
    _, positions = run("MaxpoolWithArgmax2", ["SAME", [3, 3], [1, 1]], [x], like, engine="reference")
    assert not positions.any()
