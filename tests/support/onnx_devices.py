"""A small QDQ network in NCHW, and devices that are onnxruntime on an edited copy of the model.

As a program, it is a `command:` for models with one input, which pads the Nth convolution on other sides.
"""

import sys
from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from qdq_models import Net, runtime

IMAGE = (1, 4, 12, 10)
CHANNELS = 6


def small_network(dtype=np.uint8):
    """The model and its input. Its operators are named, and so is each of the three forms of their results."""
    net = Net()
    zero_point = dtype(np.iinfo(dtype).min + 118)

    def named(name, scale):
        """Name the last node, and store its result."""
        net.nodes[-1].name = name
        net.nodes[-1].output[0] = f"/{name}/out"
        return requantized(name, f"/{name}/out", scale)

    def requantized(name, reals, scale):
        net.quantize(reals, scale, zero_point)
        net.nodes[-1].output[0] = f"/{name}/out_q"
        net.dequantize(f"/{name}/out_q", scale, zero_point)
        net.nodes[-1].output[0] = f"/{name}/out_dq"
        return f"/{name}/out_dq"

    def conv(name, x, depth, scale, out_scale):
        weights = net.dequantize(net.values(np.int8, (CHANNELS, depth, 3, 3), 60), 0.005, np.int8(0))
        bias = net.dequantize(net.values(np.int32, CHANNELS, 2000), scale * 0.005)
        net.node("Conv", x, weights, bias, pads=[1] * 4)
        return named(name, out_scale)

    x = net.values(np.float32, IMAGE)
    first = conv("first", requantized("image", net.input(x), 0.03), IMAGE[1], 0.03, 0.02)
    second = conv("second", first, CHANNELS, 0.02, 0.04)
    net.node("Add", first, second)
    total = named("sum", 0.06)
    return net.content(conv("last", total, CHANNELS, 0.06, 0.08)), x


def position_of(content, name):
    return [node.name for node in onnx.load_from_string(content).graph.node].index(name)


def all_tensors(content, x, suffix):
    """By name, those of the operators' results that end so, from onnxruntime."""
    model = onnx.load_from_string(content)
    names = [name for node in model.graph.node for name in node.output if name.endswith(suffix)]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = runtime(model.SerializeToString())
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: x}), strict=True))


def with_values_replaced(content, tensor, shape, where, value):
    """A copy in which the stored tensor of this name has `value` at the index `where`."""
    model = onnx.load_from_string(content)
    nodes = list(model.graph.node)
    position = next(at for at, node in enumerate(nodes) if tensor in node.output)
    nodes[position].output[0] = "sound"
    mask = np.zeros(shape, bool)
    mask[where] = True
    model.graph.initializer.extend([numpy_helper.from_array(mask, "mask"), numpy_helper.from_array(value, "bad")])
    steps = [
        helper.make_node("Cast", ["sound"], ["sound32"], to=onnx.TensorProto.INT32),
        helper.make_node("Cast", ["bad"], ["bad32"], to=onnx.TensorProto.INT32),
        helper.make_node("Where", ["mask", "bad32", "sound32"], ["mixed"]),
        helper.make_node("Cast", ["mixed"], [tensor], to=helper.np_dtype_to_tensor_dtype(value.dtype)),
    ]
    for offset, step in enumerate(steps, 1):
        model.graph.node.insert(position + offset, step)
    return model.SerializeToString()


@dataclass
class Repadding:
    """One convolution pads on other sides."""

    operator: str
    pads: list

    formats = ("onnx",)

    def load(self, model):
        edited = onnx.load_from_string(model)
        (node,) = (node for node in edited.graph.node if node.name == self.operator)
        node.attribute[0].ints[:] = self.pads
        session = runtime(edited.SerializeToString())
        return lambda inputs: session.run(None, {session.get_inputs()[0].name: inputs[0]})


class Redrawing:
    """It has too few outputs to show all tensors at once, and other noise for each model."""

    formats = ("onnx",)
    seeds = count(1)

    def load(self, content):
        onnxruntime.set_seed(next(self.seeds))
        session = runtime(content)
        if len(session.get_outputs()) > 2:
            raise ValueError("too many outputs")
        return lambda inputs: session.run(None, {session.get_inputs()[0].name: inputs[0]})


class RepaddingWhenFused:
    """It pads a convolution wrongly only if that reads a sum."""

    formats = ("onnx",)

    def load(self, content):
        model = onnx.load_from_string(content)
        has_met_sum = False
        for node in model.graph.node:
            has_met_sum |= node.op_type == "Add"
            if has_met_sum and node.op_type == "Conv":
                (pads,) = (attribute for attribute in node.attribute if attribute.name == "pads")
                pads.ints[:] = [0, 0, 2, 2]
        session = runtime(model.SerializeToString())
        return lambda inputs: session.run(None, dict(zip((i.name for i in session.get_inputs()), inputs, strict=True)))


@dataclass
class OneSidedQuantizer:
    """It runs models that only quantize their inputs, and makes the quotients whole with this NumPy function."""

    function: str

    formats = ("onnx",)

    def load(self, content):
        graph = onnx.load_from_string(content).graph
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}

        def run(inputs):
            values = constants | {port.name: x for port, x in zip(graph.input, inputs, strict=True)}
            for node in graph.node:
                x, scale, zero_point = (values[name] for name in node.input)
                steps = getattr(np, self.function)(x / scale) + zero_point
                values[node.output[0]] = steps.clip(-128, 127).astype(np.int8)
            return [values[port.name] for port in graph.output]

        return run


if __name__ == "__main__":
    number, shape, model_path, input_path, *output_paths = sys.argv[1:]
    model = onnx.load(model_path)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    for node in convolutions[int(number) :][:1]:
        (pads,) = (attribute for attribute in node.attribute if attribute.name == "pads")
        pads.ints[:] = [0, 0, 2, 2]
    x = np.fromfile(input_path, np.float32).reshape([int(size) for size in shape.split(",")])
    outputs = runtime(model.SerializeToString()).run(None, {model.graph.input[0].name: x})
    for path, output in zip(output_paths, outputs, strict=True):
        output.tofile(path)
