"""Single operators, each as a goldnn graph and as an ONNX model. Neither is made from the other."""

import os
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from goldnn.graph import Builder, Graph, Quantization, Tensor
from goldnn.graph.graph import Group
from goldnn.graph.tensor import int32

MICROSOFT = "com.microsoft"
BYTES = (np.uint8, np.int8)


class Case(NamedTuple):
    graph: Graph
    inputs: list
    model: object
    """It takes the same inputs, in the same order."""


class Draws:
    """Odd seeds have scales of one digit, which put many results on a tie or within float32's error of one."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.dtype = BYTES[seed // 2 % 2]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def scale(self, unit=1.0, count=None):
        hundredths = self.rng.integers(1, 10, count) if self.seed % 2 else self.rng.uniform(1, 10, count)
        return np.float32(unit * hundredths / 100)

    def near_middle(self, dtype, reach, shape=None):
        middle = (int(np.iinfo(dtype).min) + int(np.iinfo(dtype).max) + 1) // 2
        return np.asarray(middle + self.rng.integers(-reach, reach, shape, endpoint=True), dtype)

    def tensor(self, shape=None, unit=1.0, dtype=None):
        dtype = dtype or self.dtype
        return Tensor(dtype, shape, Quantization(self.scale(unit), self.near_middle(dtype, 40)))

    def values(self, x):
        return self.rng.integers(*x.limits, x.shape, x.dtype, endpoint=True)


def coded(x):
    """A tensor as ONNX's three operands: itself, its scale and its zero point."""
    scales, zero_points = x.quantization.scales, x.quantization.zero_points.astype(x.dtype)
    return [x, *((scales[0], zero_points[0]) if scales.size == 1 else (scales, zero_points))]


class Model:
    """Collects ONNX nodes. An operand is a goldnn tensor, an array, or the name of an earlier result."""

    def __init__(self, inputs):
        self.inputs = {x: f"input{n}" for n, x in enumerate(inputs)}
        self.nodes, self.constants = [], []

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor) and operand in self.inputs:
            return self.inputs[operand]
        array = operand.data if isinstance(operand, Tensor) else np.asarray(operand)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op, *operands, domain="", **attributes):
        result = f"result{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [*map(self._name, operands)], [result], domain=domain, **attributes))
        return result

    def channels_first(self, op, x, *operands, **attributes):
        result = self.add(op, self.add("Transpose", x, perm=(0, 3, 1, 2)), *operands, **attributes)
        return self.add("Transpose", result, perm=(0, 2, 3, 1))

    def finish(self, out):
        def info(name, tensor, shape):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)

        inputs = [info(name, x, x.shape) for x, name in self.inputs.items()]
        outputs = [info(self.nodes[-1].output[0], out, None)]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def _case(draws, model, op, operands, out, *, inputs=None, group=None, **attributes):
    builder = Builder()
    builder.apply(op, *operands, out=out, **attributes)
    builder.nodes[0].group = group
    inputs = [*map(draws.values, model.inputs)] if inputs is None else inputs
    return Case(builder.graph([*model.inputs], [out]), inputs, model.finish(out))


def _weights(draws, x, shape, axis):
    """uint8 by uint8, uint8 by int8, or int8 by int8."""
    dtype = draws.pick(*BYTES) if x.dtype == np.uint8 else np.int8
    is_per_channel = draws.pick(True, False)
    zero_point = draws.near_middle(dtype, 30 if dtype == np.uint8 else 0)
    quantization = Quantization(draws.scale(5, shape[axis] if is_per_channel else None), zero_point, axis)
    return Tensor.constant(zero_point + draws.near_middle(np.int8, 5, shape).astype(dtype), quantization)


def _near_zero(draws, x):
    return [draws.near_middle(np.int8, 12, x.shape).astype(x.dtype) + x.dtype.type(x.zero_point)]


def conv(draws, depthwise=False, bias_reach=99, unit=8.0):
    channels = draws.pick(5, 19, 32)
    x, out = draws.tensor((1, 11, 9, channels)), draws.tensor(unit=unit)
    side = draws.pick(1, 3)
    weights = _weights(draws, x, (channels, 1 if depthwise else channels, side, side), 0)
    biases = draws.rng.choice([-1, 1], channels) * (bias_reach - draws.rng.integers(99, size=channels))
    bias = Tensor.constant(biases.astype(np.int32))
    model = Model([x])
    operands = [*coded(x), *coded(weights), *coded(out)[1:], bias]
    model.channels_first("QLinearConv", *operands, pads=[side // 2] * 4, group=channels if depthwise else 1)
    order = (1, 2, 3, 0) if depthwise else (0, 2, 3, 1)
    ours = Tensor.constant(weights.data.transpose(order).copy(), weights.quantization.along(order.index(0)))
    op = "depthwise_conv" if depthwise else "conv"
    return _case(draws, model, op, [x, ours, bias], out, inputs=_near_zero(draws, x), padding="same")


def depthwise(draws):
    return conv(draws, depthwise=True, unit=2.0)


def overflowing_conv(draws):
    return conv(draws, depthwise=draws.pick(False, True), bias_reach=2**31 - 1, unit=1e7)


def dense(draws):
    x, out = draws.tensor((61, 33)), draws.tensor(unit=4)
    weights = _weights(draws, x, (19, 33), 0)
    bias = Tensor.constant(draws.rng.integers(-99, 99, 19, np.int32))
    model = Model([x])
    model.add("QGemm", *coded(x), *coded(weights), bias, *coded(out)[1:], domain=MICROSOFT, transB=1)
    return _case(draws, model, "dense", [x, weights, bias], out, inputs=_near_zero(draws, x))


def matmul(draws):
    x, out = draws.tensor((2, 61, 33)), draws.tensor(unit=4)
    weights = _weights(draws, x, (33, 19), 1)
    model = Model([x])
    model.add("QLinearMatMul", *coded(x), *coded(weights), *coded(out)[1:])
    return _case(draws, model, "matmul", [x, weights], out, inputs=_near_zero(draws, x))


_BROADCASTS = [
    ((4099,), (4099,)),
    ((61, 67), (61, 1)),
    ((61, 1), (61, 67)),
    ((67,), (61, 67)),
    ((61, 1, 1), (61, 67, 1)),
    ((1, 67, 1), (61, 67, 1)),
    ((256, 1), (1,)),
    ((256, 1), ()),
    ((), (256,)),
    ((256,), ()),
    ((61, 67, 1), (67, 1)),
]


def _binary(draws, op, a_unit=1.0, b_unit=1.0, out_unit=2.0):
    shapes = (
        _BROADCASTS[draws.seed // 4 % len(_BROADCASTS)] if draws.pick(True, False) else draws.pick(*_BROADCASTS[:4])
    )
    a, b, out = draws.tensor(shapes[0], a_unit), draws.tensor(shapes[1], b_unit), draws.tensor(unit=out_unit)
    return _binary_case(draws, op, a, b, out)


def _binary_case(draws, op, a, b, out, inputs=None):
    model = Model([a, b])
    model.add(f"QLinear{op.title()}", *coded(a), *coded(b), *coded(out)[1:], domain=MICROSOFT)
    return _case(draws, model, op, [a, b], out, inputs=inputs)


def add(draws):
    return _binary(draws, "add")


def add_of_unequal_scales(draws):
    return _binary(draws, "add", *draws.pick((1e-5, 1), (1, 1e-5), (1e-4, 1), (1e3, 1e3)))


def add_beside_a_power_of_two(draws):
    """The larger scale over the result's is a last bit or three under one."""
    a, b = (draws.tensor(shape) for shape in draws.pick(*_BROADCASTS[:3]))
    scale = np.float32(a.scale)
    above = (scale.view(np.int32) + draws.pick(1, 1, 2, 3)).view(np.float32)
    b = replace(b, quantization=b.quantization.with_scales(scale / 2))
    return _binary_case(
        draws, "add", *draws.pick((a, b), (b, a)), Tensor(a.dtype, None, Quantization(above, a.zero_point))
    )


def mul(draws):
    return _binary(draws, "mul")


def _of_one(draws, onnx_op, op, x, out, onnx_attributes, *operands, **attributes):
    model = Model([x])
    model.add(onnx_op, *coded(x), *coded(out)[1:], domain=MICROSOFT, **onnx_attributes)
    return _case(draws, model, op, [x, *operands], out, **attributes)


def leaky_relu(draws):
    alpha = {"alpha": float(np.float32(draws.pick(0.01, 0.1, 0.25)))}
    return _of_one(draws, "QLinearLeakyRelu", "leaky_relu", draws.tensor((999,)), draws.tensor(), alpha, **alpha)


def _probabilities(draws):
    scale = draws.pick(1 / 256, 1 / 255, 1 / 255.5, 1 / draws.rng.integers(100, 900))
    return Tensor(draws.dtype, None, Quantization(scale, np.iinfo(draws.dtype).min))


def logistic(draws):
    return _of_one(draws, "QLinearSigmoid", "logistic", draws.tensor((999,)), _probabilities(draws), {})


def softmax(draws):
    shape, axis = draws.pick(((999, 2), 1), ((99, 6), 1), ((3, 1001), 1), ((5, 67), 1), ((2, 3, 99), 1), ((1, 1), 1))
    x = draws.tensor(shape)
    inputs = [draws.near_middle(x.dtype, draws.pick(1, 30, 127), shape)]
    attributes = {"axis": axis, "opset": 13}
    return _of_one(draws, "QLinearSoftmax", "softmax", x, _probabilities(draws), attributes, axis=axis, inputs=inputs)


def _pooled(draws, x):
    return draws.pick(x.blank(), draws.tensor())


def global_average(draws):
    x = draws.tensor((1, draws.pick(2, 3, 7), 6, 1499))
    op = "QLinearGlobalAveragePool"
    return _of_one(
        draws, op, "reduce", x, _pooled(draws, x), {"channels_last": 1}, int32([1, 2]), kind="mean", keep_dims=True
    )


def average_pool(draws):
    size, stride, pad = draws.pick((2, 2), (3, 2), (3, 4)), draws.pick(1, 2), draws.pick(0, 0, 1)
    x = draws.tensor(draws.pick((1, 13, 11, 37), (1, *size, 1499)))
    counts_padding = draws.pick(False, True)
    theirs = {"kernel_shape": size, "strides": [stride] * 2, "pads": [pad] * 4, "count_include_pad": counts_padding}
    ours = {"size": size, "stride": stride, "padding": ((pad, pad),) * 2, "count_padding": counts_padding}
    return _of_one(
        draws, "QLinearAveragePool", "average_pool", x, _pooled(draws, x), {**theirs, "channels_last": 1}, **ours
    )


def concat(draws):
    out = draws.tensor()
    parts = [draws.tensor((9, 99)), out.shaped((9, 5)), draws.tensor((9, 40))]
    model = Model(parts)
    model.add("QLinearConcat", *coded(out)[1:], *(each for x in parts for each in coded(x)), domain=MICROSOFT, axis=1)
    return _case(draws, model, "concat", parts, out, axis=1)


def select(draws):
    condition, a, b, out = Tensor(bool, (9, 99)), draws.tensor((9, 99)), draws.tensor((99,)), draws.tensor()
    model = Model([condition, a, b])
    model.add("QLinearWhere", condition, *coded(a), *coded(b), *coded(out)[1:], domain=MICROSOFT)
    inputs = [draws.rng.random(condition.shape) < 0.5, draws.values(a), draws.values(b)]
    return _case(draws, model, "select", [condition, a, b], out, inputs=inputs)


def _any_width(draws, shape=None):
    dtype = (*BYTES, np.uint16, np.int16)[draws.seed // 2 % 4]
    return draws.tensor(shape, 1 if dtype in BYTES else 2.0**-8, dtype)


def quantize(draws):
    x, out = Tensor(np.float32, (4099,)), _any_width(draws)
    steps = draws.values(out.shaped(x.shape)) - float(out.zero_point) + draws.rng.choice([0.5, 0.5, 0.3, 300], x.shape)
    model = Model([x])
    model.add("QuantizeLinear", x, *coded(out)[1:])
    return _case(draws, model, "convert", [x], out, inputs=[np.float32(steps * out.scale)])


def dequantize(draws):
    x = _any_width(draws, (999,))
    model = Model([x])
    model.add("DequantizeLinear", *coded(x))
    return _case(draws, model, "convert", [x], Tensor(np.float32))


_GROUPS = [("Add", "add", 2), ("Mul", "mul", 2), ("Sub", "sub", 2), ("Sigmoid", "logistic", 1), ("Tanh", "tanh", 1)]
_GROUPS += [("Identity", "convert", 1), ("Max", "maximum", 2)]


def group(draws, kinds=_GROUPS):
    """A float operator between DequantizeLinear and QuantizeLinear. One with a Relu of its own is not plain."""
    onnx_op, op, count = kinds[draws.seed // 8 % len(kinds)]
    operands = [_any_width(draws, (4099,)) for _ in range(count)]
    out = _any_width(draws)
    if op in ("logistic", "tanh"):
        out.quantization = out.quantization.with_scales(2.0 ** (1 - 8 * out.dtype.itemsize))
    has_relu = count == 2 and op != "maximum" and draws.pick(False, True)
    model = Model(operands)
    result = model.add(onnx_op, *(model.add("DequantizeLinear", *coded(x)) for x in operands))
    model.add("QuantizeLinear", model.add("Relu", result) if has_relu else result, *coded(out)[1:])
    clamp = {"clamp": (0.0, np.inf)} if has_relu else {}
    return _case(draws, model, op, operands, out, group=Group(is_plain=not has_relu), **clamp)


KINDS = {
    make.__name__: make
    for make in (
        *(conv, depthwise, overflowing_conv, dense, matmul),
        *(add, add_of_unequal_scales, add_beside_a_power_of_two, mul, concat, select),
        *(leaky_relu, logistic, softmax, global_average, average_pool, quantize, dequantize, group),
    )
}


def make(kind, seed):
    return KINDS[kind](Draws(seed))


def feed(case):
    return {port.name: array for port, array in zip(case.model.graph.input, case.inputs, strict=True)}


def in_onnxruntime(case):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, feed(case))[0]


def checksum(arrays):
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def seeds_of(kind):
    """Sums and groups have more forms."""
    return range(56 if kind.startswith("add") or kind == "group" else 24)


if __name__ == "__main__":  # on Arm, it prints what tests/arithmetic/test_onnx_profiles.py has recorded
    for name in KINDS:
        print(f'"{name}": {checksum(in_onnxruntime(make(name, seed)) for seed in seeds_of(name)):#010x},')
