"""Operators that the driver rounds by what lies around them. Each sum has scales that tell a layer from a shader."""

from functools import cache

import numpy as np
from timvx_answers import Question
from timvx_questions.arithmetic import BYTES, CHIPS, Sheet, middle, typed

from goldnn import vx
from goldnn.graph import Quantization, Tensor
from goldnn.graph.tensor import int32
from goldnn.ops.values import RELU, RELU6

IMAGE = (1, 8, 8, 8)
COARSE = 0.211
FINE = 0.037


class Network(Sheet):
    """Its tensors declare their shapes, as those of a converted model do."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def image(self, scale, shape=IMAGE):
        return self.random(typed(self.dtype, scale, int(self.rng.integers(-30, 30))), shape)

    def moved(self, op, x, *operands, shape=None, **attributes):
        return self.builder.apply(op, x, *operands, out=x.blank().shaped(shape or x.shape), **attributes)

    def unit_weights(self, shape):
        steps = np.eye(shape[0]).reshape(shape) + middle(self.dtype)
        return Tensor.constant(steps.astype(self.dtype), Quantization(1.0, middle(self.dtype)))

    def convolved(self, x):
        return self.moved("conv", x, self.unit_weights((x.shape[-1], 1, 1, x.shape[-1])))

    def inner(self, scale, shape=IMAGE):
        return self.convolved(self.image(scale, shape))

    def sum(self, a, b, op="add"):
        self.ask(op, a, b, out=typed(self.dtype, 0.23, 3).shaped(a.shape))
        return self.outputs[-1]


def _at_the_edges(net):
    net.sum(net.inner(COARSE), net.inner(FINE))
    net.sum(net.inner(COARSE), net.inner(FINE), "sub")
    net.sum(net.image(COARSE), net.inner(FINE))
    net.sum(net.inner(COARSE), net.image(FINE))
    net.sum(net.moved("clamp", net.image(COARSE), clamp=RELU), net.moved("reshape", net.image(FINE), int32(IMAGE)))
    pixel = (1, 1, 1, 128)
    net.sum(net.inner(COARSE, pixel), net.image(FINE, pixel))
    x = net.image(COARSE)
    net.outputs.append(net.convolved(x))
    net.sum(x, net.inner(FINE))
    shown = net.inner(COARSE)
    net.outputs.append(shown)
    net.sum(net.sum(shown, net.inner(FINE)), net.inner(FINE))


def _sharing_memory(net):
    shared = net.inner(COARSE)
    net.sum(shared, net.inner(FINE))
    net.sum(shared, net.inner(FINE))
    for doubled, axis in (((1, 8, 8, 16), 3), ((1, 16, 8, 8), 1)):
        net.sum(
            net.moved("slice", net.inner(COARSE, doubled), int32([0] * 4), int32(IMAGE), shape=IMAGE), net.inner(FINE)
        )
        part = net.inner(COARSE)
        net.sum(part, net.inner(FINE))
        whole = net.moved("concat", part, net.convolved(part), shape=doubled, axis=axis)
        net.outputs.append(net.convolved(whole))


def _dense_relu6(net):
    for rows in (1, 4):
        x = net.fed(typed(net.dtype, 6 / 255, -128), np.arange(120, 128).reshape(1, 8).repeat(rows, axis=0))
        net.outputs.append(net.moved("dense", x, net.unit_weights((8, 8)), clamp=RELU6))


@cache
def models():
    """By name, with their inputs."""
    found = {}
    for dtype in BYTES:
        net = Network(dtype)
        for part in (_at_the_edges, _sharing_memory, _dense_relu6):
            part(net)
        found[dtype.__name__] = net.builder.graph([*net.inputs], net.outputs), [*net.inputs.values()]
    return found


def by_hand():
    """A vx graph whose sums read inner tensors, an input and an output, and whose last ReLU6 writes an output."""
    rng = np.random.default_rng(0)
    graph = vx.Context.Create().CreateGraph()

    def tensor(attribute, scale, shape=IMAGE[::-1], data=None):
        quantization = vx.Quantization(vx.QuantType.ASYMMETRIC, scale, 0)
        spec = vx.TensorSpec(vx.DataType.UINT8, [*shape], vx.TensorAttribute[attribute], quantization)
        return graph.CreateTensor(spec, data)

    def apply(operation, inputs, out):
        graph.CreateOperation(*operation).BindInputs(inputs).BindOutputs([out])
        return out

    def operand(attribute, scale):
        x = tensor("INPUT", scale)
        return x if attribute == "INPUT" else apply([vx.ops.Relu], [x], tensor(attribute, scale))

    for attribute in ("TRANSIENT", "INPUT", "OUTPUT"):
        apply([vx.ops.Add], [operand("TRANSIENT", COARSE), operand(attribute, FINE)], tensor("OUTPUT", 0.23))
    inputs = [rng.integers(0, 256, IMAGE, np.uint8) for _ in graph.InputsTensor()]
    rows = [tensor(attribute, 6 / 255, (8, 4)) for attribute in ("INPUT", "TRANSIENT", "OUTPUT")]
    weights = tensor("CONSTANT", 1.0, (8, 8), np.eye(8, dtype=np.uint8))
    apply([vx.ops.Relu6], [apply([vx.ops.FullyConnected, 0, 8], [rows[0], weights], rows[1])], rows[2])
    return Question("by hand", graph, [*inputs, np.arange(224, 256, dtype=np.uint8).reshape(4, 8)])


def questions():
    return [*(Question.of_model(name, *model, CHIPS) for name, model in models().items()), by_hand()]
