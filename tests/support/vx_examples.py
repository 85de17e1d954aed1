"""A small graph of each op class, in float32, uint8 and int8, with seeded data."""

import zlib
from dataclasses import dataclass

import numpy as np
from vx_graphs import affine, datatype_of, holding, new_graph, tensor

from goldnn import vx

TYPES = ("float32", "uint8", "int8")


@dataclass(frozen=True)
class Reals:
    """An operand of the example's type, whose values lie in a range. Its shape lists the fastest dimension first."""

    shape: list[int]
    low: float = -4.0
    high: float = 4.7
    role: str = "INPUT"

    def draw(self, rng):
        """Evenly spaced values in any order. They are distinct, and 256 of them are every byte."""
        count = int(np.prod(self.shape))
        return rng.permutation(np.linspace(self.low, self.high, count, dtype=np.float32)).reshape(self.shape[::-1])

    def made(self, graph, values, dtype):
        if dtype == "float32":
            return holding(graph, values, None, self.role)
        scale, zero_point = self.coding(graph, dtype)
        stored = np.rint(values.astype(float) / scale) + zero_point
        dtype = self.stored_type(dtype)
        clipped = np.clip(stored, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        return holding(graph, clipped, affine(scale, zero_point), self.role)

    def stored_type(self, dtype):
        return dtype

    def coding(self, graph, dtype):
        return covering(self.low, self.high, dtype)


@dataclass(frozen=True)
class Weights(Reals):
    low: float = -0.6
    high: float = 0.5
    role: str = "CONSTANT"

    def coding(self, graph, dtype):
        return (0.00473, 0) if dtype == "int8" else super().coding(graph, dtype)


@dataclass(frozen=True)
class Bias(Weights):
    """In the steps of the first input times those of weights."""

    def stored_type(self, dtype):
        return "int32"

    def coding(self, graph, dtype):
        return graph.tensors[0].typed.scale * float(np.float32(Weights([]).coding(graph, dtype)[0])), 0


@dataclass(frozen=True)
class Floats(Reals):
    """Float32 whatever the example's type."""

    low: float = 0.5
    high: float = 1.5
    role: str = "CONSTANT"

    def made(self, graph, values, dtype):
        return holding(graph, values, None, self.role)


@dataclass(frozen=True)
class Computed(Reals):
    """The result of another operation. Of a sequence that is an INPUT, the simulator reads only the first step."""

    def made(self, graph, values, dtype):
        source = super().made(graph, values, dtype)
        result = graph.CreateTensor(source.GetSpec().SetAttribute("TRANSIENT"))
        graph.CreateOperation(vx.ops.Neg).BindInput(source).BindOutput(result)
        return result


@dataclass(frozen=True)
class Listed(Reals):
    values: tuple = ()

    def draw(self, rng):
        return np.array(self.values, np.float32).reshape(self.shape[::-1])


@dataclass(frozen=True)
class Boxes(Listed):
    """Beside a quantized image, corners count in eighths of a cell."""

    def stored_type(self, dtype):
        return "uint16"

    def coding(self, graph, dtype):
        return 0.125, 0


@dataclass(frozen=True)
class Given:
    """An operand as it stands, such as indices."""

    values: object
    dtype: str = "int32"
    role: str = "INPUT"

    def draw(self, rng):
        return np.array(self.values, self.dtype)

    def made(self, graph, values, dtype):
        return holding(graph, values, None, self.role)


def covering(low, high, dtype):
    """A scale and a zero point for a range. The scale has three digits, so no machine's last bit can change it."""
    low, high = min(low, 0), max(high, 0)
    scale = float(f"{(high - low or 1) / 255:.3g}")
    return scale, min(round(-low / scale), 255) + np.iinfo(dtype).min


@dataclass(frozen=True)
class Example:
    kind: str
    args: tuple
    operands: list
    results: tuple = ("own",)
    """Each has its `own` range, the first input's quantization (`same`), or a plain type such as `int32`."""
    variant: str = ""

    @property
    def name(self):
        return f"{self.kind}.{self.variant}" if self.variant else self.kind

    @property
    def types(self):
        is_logic = all(isinstance(operand, Given) and operand.dtype == "bool" for operand in self.operands)
        return ("bool",) if is_logic else TYPES

    def graphs(self):
        """By type. The inputs are filled."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        values = [operand and operand.draw(rng) for operand in self.operands]
        reals = self._in_floats(values)
        return {dtype: self._graph(values, dtype, reals) for dtype in self.types}

    def _start(self, values, dtype):
        graph = new_graph()
        pairs = zip(self.operands, values, strict=True)
        bound = [each.made(graph, data, dtype) if each else graph.CreateTensorPlaceHolder() for each, data in pairs]
        return graph, graph.CreateOperation(getattr(vx.ops, self.kind), *self.args).BindInputs(bound)

    def _in_floats(self, values):
        """The results, which give the outputs their shapes and ranges."""
        graph, operation = self._start(values, "float32")
        types = ["FLOAT32" if result in ("own", "same") else datatype_of(result) for result in self.results]
        operation.BindOutputs([tensor(graph, datatype, [], "TRANSIENT") for datatype in types])
        graph.Compile(engine="reference")
        graph.Run()
        return [output.CopyDataFromTensor() for output in operation.outputs]

    def _graph(self, values, dtype, reals):
        graph, operation = self._start(values, dtype)
        for result, real in zip(self.results, reals, strict=True):
            quantization = None
            if result == "same" and dtype != "float32":
                quantization = next(t.GetQuantization() for t in graph.tensors if t.typed.is_quantized)
            elif result == "own" and dtype != "float32":
                finite = real[np.isfinite(real)].astype(float)
                quantization = affine(*covering(round(finite.min(), 2), round(finite.max(), 2), dtype))
            datatype = datatype_of(dtype if result in ("own", "same") else result)
            operation.BindOutput(tensor(graph, datatype, real.shape[::-1] or [1], "OUTPUT", quantization))
        return graph


BYTES = [16, 16]
IMAGE = Reals([7, 6, 4, 1])
BLOCK = Reals([5, 4, 3, 2])
OTHER = Reals(BYTES, -3.1, 2.2)
POSITIVE = Reals(BYTES, 0.3, 6.1)
FLAGS = Given(np.arange(24).reshape(2, 3, 4) % 5 < 3, "bool")
OTHER_FLAGS = Given(np.arange(24).reshape(2, 3, 4) % 3 < 1, "bool")
SAME = ("same",)


def _functions():
    plain = "Abs Ceil DataConvert Elu Erf Exp Floor Gelu HardSwish Mish Neg Relu Relu1 Relu6 Round Selu Sigmoid Sign"
    for kind in [*plain.split(), "Sin", "SoftRelu", "SoftSign", "Square", "Swish", "Tanh"]:
        yield Example(kind, (), [Reals(BYTES, -4.0, 7.0 if kind == "Relu6" else 4.7)])
    for kind in ("Log", "Rcp", "Rsqrt", "Sqrt"):
        yield Example(kind, (), [POSITIVE])
    with_arguments = {
        "Celu": (0.7,),
        "Clip": (-1.3, 2.1),
        "Dropout": (0.4,),
        "HardSigmoid": (0.2, 0.5),
        "LeakyRelu": (0.15,),
        "Linear": (1.7, -0.4),
    }
    for kind, args in with_arguments.items():
        yield Example(kind, args, [Reals(BYTES)])
    yield Example("Gelu", (False,), [Reals(BYTES)], variant="exact")
    yield Example("Cast", (), [Reals(BYTES)], ("int32",))
    yield Example("Cast", (), [Given([-200, -128, -3, 0, 5, 127, 128, 255, 300])], variant="from_int32")
    yield Example("LogicalNot", (), [FLAGS], ("bool",))


def _binaries():
    for kind in ("Add", "Sub", "Multiply", "Maximum", "Minimum"):
        yield Example(kind, (), [Reals(BYTES), OTHER])
    for kind in ("Div", "FloorDiv"):
        yield Example(kind, (), [Reals(BYTES), Reals(BYTES, 0.7, 3.1)])
    for kind in ("Equal", "NotEqual", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        yield Example(kind, (), [Reals([5, 1, 1], -2, 2), Reals([1, 9, 1], -2, 2)], ("bool",))
    for kind in ("LogicalAnd", "LogicalOr"):
        yield Example(kind, (), [FLAGS, OTHER_FLAGS], ("bool",))
    yield Example("Multiply", (0.5,), [Reals(BYTES), OTHER], variant="scaled")
    yield Example("Div", (0.5,), [Reals(BYTES), Reals(BYTES, 0.7, 3.1)], variant="scaled")
    yield Example("Mod", (0,), [Reals(BYTES), Reals(BYTES, 0.7, 3.1)])
    yield Example("Mod", (1,), [Reals(BYTES), Reals(BYTES, 0.7, 3.1)], variant="fmod")
    yield Example("Pow", (), [Reals(BYTES, 0.5, 3), Reals(BYTES, -1, 2)])
    yield Example("Pow", (), [Reals([6, 1], -2.5, 2.5), Reals([1, 9], -1, 3)], variant="negative")
    yield Example("AddN", (3,), [Reals(BYTES), OTHER, POSITIVE])
    yield Example("Prelu", (2,), [Reals([4, 6, 4, 1]), Weights([4])])
    yield Example("Prelu", (0,), [IMAGE, Weights([1, 1, 4, 1])], variant="broadcast")
    yield Example("Select", (), [FLAGS, Reals([4, 3, 2]), Reals([4, 3, 2], -3.1, 2.2)])


def _layers():
    line = Reals([11, 4, 1])
    yield Example("Conv1d", ("SAME", 2, 1), [line, Weights([3, 4, 6]), Bias([6])])
    yield Example("Conv1d", ("SAME", 1, 2), [line, Weights([3, 4, 2]), Bias([2])], variant="dilated")
    yield Example("Conv2d", ("SAME", [2, 1], [1, 1]), [IMAGE, Weights([3, 2, 4, 5]), Bias([5])])
    depthwise = [IMAGE, Weights([3, 3, 8, 1]), Bias([8])]
    yield Example("Conv2d", ([1, 0, 2, 1], [1, 1], [2, 1], 2), depthwise, variant="depthwise")
    volume = Reals([5, 4, 4, 2, 1])
    yield Example("Conv3d", ("SAME", [1, 2, 1], [1, 1, 1]), [volume, Weights([2, 3, 2, 2, 3]), Bias([3])])
    yield Example("GroupedConv1d", ("VALID", 1, 1, 2), [line, Weights([3, 2, 6]), Bias([6])])
    yield Example("GroupedConv2d", ("SAME", [1, 2], [1, 1], 2), [IMAGE, Weights([3, 3, 2, 6]), Bias([6])])
    yield Example("DeConv1d", ([1, 0], 2, 0), [line, Weights([3, 4, 4]), Bias([4])])
    transposed = (3, "AUTO", [3, 2], [2, 2], [0, 0], [1, 0, 0, 1])
    yield Example("DeConv2d", transposed, [Reals([4, 3, 4, 1]), Weights([3, 2, 4, 3]), Bias([3])])
    yield Example("FullyConnected", (0, 12), [Reals([16, 5]), Weights([16, 12]), Bias([12])])
    yield Example("Matmul", (False, True), [Reals([6, 5, 2]), Reals([6, 7, 2], -3.1, 2.2)])


def _pools():
    for kind in ("MAX", "AVG", "AVG_ANDROID", "L2"):
        yield Example("Pool2d", (kind, "SAME", [3, 2], [2, 1]), [IMAGE], SAME, kind)
    for kind in ("MAX", "AVG"):
        yield Example("Pool1d", (kind, "VALID", 3, 2), [Reals([17, 4, 2])], SAME, kind)
    volume = Reals([5, 4, 4, 2, 1])
    yield Example("MaxPool3d", ("FLOOR", [2, 2, 3], [1, 2, 1], [0] * 6, "VALID"), [volume], SAME)
    even = Reals([8, 6, 2, 1])
    window = ("VALID", [2, 2], [2, 2])
    yield Example("MaxpoolWithArgmax", window, [even], ("same", "uint8"))
    yield Example("MaxpoolWithArgmax2", window, [even], ("same", "int32"))
    yield Example("MaxpoolGrad", window, [even, Reals([4, 3, 2, 1])], SAME)
    positions = Given(np.arange(24).reshape(1, 2, 3, 4) * 3 % 7 % 4, "uint8")
    yield Example("MaxUnpool2d", ([2, 2], [2, 2]), [Reals([4, 3, 2, 1]), positions], SAME)
    boxes = Boxes([4, 3], values=(1, 2, 9, 8, 0, 0, 12, 10, 3.5, 1, 7, 9.5))
    yield Example("RoiAlign", (2, 3, 2.0, 2.0, 2, 2), [IMAGE, boxes, Given([0, 0, 0])], SAME)
    regions = Given([[0, 2, 2, 8, 8], [0, 0, 0, 12, 10], [0, 4, 0, 6, 8]], "float32")
    yield Example("RoiPool", ("MAX", 0.5, [3, 2]), [IMAGE, regions], SAME)


def _reductions():
    for kind in ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum"):
        yield Example(kind, ([0, 2], True), [Reals([5, 8, 3, 4])])
    yield Example("ReduceProd", ([2], False), [Reals([5, 4, 3, 2], -1.5, 1.4)])
    for kind in ("ReduceAll", "ReduceAny"):
        yield Example(kind, ([2], False), [FLAGS], ("bool",))
    for kind in ("ArgMax", "ArgMin"):
        yield Example(kind, (1,), [BLOCK], ("int32",))
    yield Example("Moments", ([0, 1], True), [Reals([5, 4, 6, 2])], ("own", "own"))
    yield Example("CumSum", (1, 1, 1), [BLOCK])
    yield Example("Topk", (3,), [Reals([9, 6])], ("same", "int32"))
    rows = Reals([10, 12])
    yield Example("Softmax", (0.7, 0), [rows])
    yield Example("LogSoftmax", (0,), [rows])
    yield Example("LogSoftmax", (0, 0.7), [rows], variant="beta")
    yield Example("L2Normalization", (0,), [rows])
    yield Example("LayerNormalization", (0,), [rows, Floats([10]), Floats([10])])
    yield Example("InstanceNormalization", (), [IMAGE, Floats([4]), Floats([4])])
    yield Example("BatchNorm", (0.001,), [IMAGE, *[Floats([4])] * 4])
    yield Example("LocalResponseNormalization", (3, 0.2, 0.75, 1.5, 2), [IMAGE])


def _images():
    small = Reals([5, 4, 2, 1])
    for kind in ("NEAREST_NEIGHBOR", "BILINEAR"):
        for variant, flags in {"": (False, False), "_corners": (True, False), "_centers": (False, True)}.items():
            yield Example("Resize", (kind, 0.0, *flags, 7, 9), [small], SAME, kind + variant)
        yield Example("Resize1d", (kind, 0.0, False, True, 12), [Reals([5, 4, 2])], SAME, kind)
    yield Example("Resize", ("AREA", 0.0, False, False, 3, 4), [Reals([8, 6, 2, 1])], SAME, "AREA")
    thetas = Listed([6, 1], -1, 1, values=(0.9, 0.1, 0.05, -0.2, 0.8, 0.1))
    yield Example("SpatialTransformer", (4, 5, *[False] * 6, *[0.0] * 6), [small, thetas], SAME)
    even = Reals([6, 4, 8, 1])
    yield Example("Space2Batch", ([2, 3], [1, 1, 0, 2]), [Reals([6, 4, 2, 1])], SAME)
    yield Example("Batch2Space", ([2, 2], [1, 0, 0, 1]), [Reals([3, 2, 2, 4])], SAME)
    yield Example("SpaceToDepth", ([2, 2],), [even], SAME)
    yield Example("DepthToSpace", (2,), [even], SAME)
    yield Example("DepthToSpace", (2, "CRD_mode"), [even], SAME, "CRD")
    yield Example("Reorg", (2,), [even], SAME)
    yield Example("ShuffleChannel", (2, 2), [even], SAME)


def _moves():
    of_one_block = {
        "Reshape": ([10, 12],),
        "Transpose": ([2, 0, 3, 1],),
        "Reverse": ([1],),
        "Tile": ([1, 2, 1, 1],),
        "Slice": (4, [1, 0, 1, 0], [3, 4, 2, 1]),
        "StridedSlice": ([1, 0, 0, 0], [5, 3, 3, 2], [2, 1, 2, 1], 0, 2, 0),
        "Pad": ([1, 0, 0, 0], [2, 1, 0, 0], 2),
        "PadV2": ([1, 0, 0, 0], [2, 1, 0, 0], 1.3),
    }
    for kind, args in of_one_block.items():
        yield Example(kind, args, [BLOCK], SAME)
    for mode in ("EDGE", "SYMMETRIC", "REFLECT"):
        yield Example("Pad", ([2, 1, 0, 0], [1, 2, 0, 0], 0, f"PAD_MODE_{mode}"), [Reals([5, 4, 2, 1])], SAME, mode)
    yield Example("Slice", (4, [0, 1, 0, 0], [5, 3, 3, 2], [2, 1, 1, 1]), [BLOCK], SAME, "step")
    yield Example("Squeeze", ([1],), [Reals([5, 1, 3])], SAME)
    yield Example("Broadcast", ([5, 4, 3],), [Reals([5, 1, 3])], SAME)
    yield Example("SignalFrame", (4, 3, 1), [Reals([14, 3])], SAME)
    yield Example("Concat", (1, 2), [BLOCK, Reals([5, 2, 3, 2], -3.1, 2.2)])
    yield Example("Stack", (1, 2), [Reals([5, 4, 3])] * 2, SAME)
    yield Example("Split", (1, [1, 3]), [BLOCK], SAME * 2)
    yield Example("Unstack", (2, 3), [BLOCK], SAME * 3)


def _lookups():
    table = Reals([5, 4, 3])
    places = Given([[2, 1], [0, 3], [1, 0]])
    yield Example("Gather", (1,), [table, Given([[3, 0], [1, 1]])], SAME)
    yield Example("GatherElements", (1,), [table, Given(np.arange(30).reshape(3, 2, 5) * 7 % 4)], SAME)
    yield Example("GatherNd", (), [table, Given([[1, 2], [3, 0], [0, 1]])], SAME)
    yield Example("EmbeddingLookup", (), [Given([2, 0, 2]), table], SAME)
    yield Example("HashtableLookup", (), [Given([7, 3, -2]), Given([-2, 4, 7]), Reals([5, 3])], ("same", "uint8"))
    yield Example("ScatterND", ([5, 4, 3],), [places, Reals([5, 3])], SAME)
    yield Example("ScatterND_ONNX_V16", (), [table, places, Reals([5, 3])], SAME)
    yield Example("OneHot", (5, 2.0, -1.0), [Given([[3, 0, 4], [1, 1, 2]])])


def _recurrent():
    """3 inputs and 4 units, for a batch of 2 and 5 steps."""
    step = Reals([3, 2], -1, 1)
    sequence = Computed([3, 2, 5], -1, 1)
    state = Reals([4, 2], -1, 1)
    weights = Weights([3, 4])
    recurrent = Weights([4, 4])
    bias = Bias([4])
    two = ("own",) * 2
    yield Example("RNNCell", ("kTANH",), [step, weights, bias, state, recurrent], two)
    rnn = [weights, recurrent, bias, bias, state]
    yield Example("UnidirectionalSequenceRnn", ("kTANH", True), [sequence, *rnn], two)
    yield Example("BidirectionalSequenceRnn", ("kTANH", True), [sequence, *rnn, *rnn], two * 2)
    for kind, count in (("UnidirectionalSequenceRnnExt", 1), ("BidirectionalSequenceRnnExt", 2)):
        stacks = [Weights([3, 4, count]), Weights([4, 4, count]), Bias([8, count]), Reals([4, 2, count], -1, 1)]
        yield Example(kind, ("kTANH",), [sequence, *stacks], two)
    gru = [state, *[weights] * 3, *[recurrent] * 3, *[bias] * 6]
    yield Example("GRUCell", (4,), [step, *gru], two)
    yield Example("UnidirectionalSequenceGRU", (4, "kTANH", "kSIGMOID", True, True), [sequence, *gru], two)
    lstm = [*[weights] * 4, *[recurrent] * 4, *[None] * 3, *[bias] * 4, None, None]
    options = (0.0, 0.0, "kTANH", 0.0, True, "kSIGMOID", True)
    yield Example("UnidirectionalSequenceLstm", options, [sequence, state, state, *lstm], ("own",) * 3)
    both = [sequence, *lstm, *lstm, *[state] * 4, *[None] * 17]
    yield Example("BidirectionalSequenceLstm", options, both, ("own",) * 6)
    yield Example("Svdf", (1, 4, 5), [step, Reals([20, 2], -1, 1), weights, Weights([5, 4]), bias], two)


_GROUPS = (_functions, _binaries, _layers, _pools, _reductions, _images, _moves, _lookups, _recurrent)
EXAMPLES = {example.name: example for group in _GROUPS for example in group()}
