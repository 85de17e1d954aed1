"""Back ends with an arithmetic of their own, for testing how goldnn learns one. They share no code with goldnn."""

from dataclasses import replace

import mock_outsiders as odd
import numpy as np
from mock_graphs import read_graph
from mock_kernels import ACTIVATION_BOUNDS, Kernel, activation_of
from mock_specs import FAMILIES, LAYERS, LITERT_LIKE, TYPES, Rule, Spec, draw_spec

__all__ = ["FAMILIES", "LITERT_LIKE", "OUTSIDERS", "MockDevice", "Outsider", "Rule", "Spec", "draw_spec"]

OPERATORS = (*FAMILIES, "LOGISTIC", "TANH", "SOFTMAX", "RESHAPE")
TWO_OPERANDS = (*LAYERS, "ADD", "SUB", "MUL")


class MockDevice:
    name = "mock"

    def __init__(self, spec):
        self.spec = spec

    def __repr__(self):
        return f"MockDevice({self.spec})"

    def load(self, model):
        graph, run = self._prepare(model)

        def outputs(inputs):
            values = run(inputs)
            return [values[index] for index in graph.outputs]

        return outputs

    def tensors(self, model, inputs):
        """The model's inputs and every tensor that it computes, by index."""
        graph, run = self._prepare(model)
        return {index: value for index, value in run(inputs).items() if graph.tensors[index].data is None}

    def kernel_class(self, kind):
        return Kernel

    def kernels(self, graph):
        return [self._kernel(operator, graph.tensors) for operator in graph.operators]

    def _prepare(self, model):
        graph = read_graph(model)
        kernels = self.kernels(graph)
        constants = {index: tensor.data for index, tensor in enumerate(graph.tensors) if tensor.data is not None}

        def run(inputs):
            values = dict(constants)
            for index, array in zip(graph.inputs, inputs, strict=True):
                values[index] = np.reshape(array, graph.tensors[index].shape)
            for operator, kernel in zip(graph.operators, kernels, strict=True):
                values[operator.output] = kernel(*(values[index] for index in operator.inputs))
            return values

        return graph, run

    def _kernel(self, operator, tensors):
        kind = operator.kind
        if kind not in OPERATORS or kind in self.spec.refuses:
            raise ValueError(f"the device has no {kind}")
        operands = [tensors[index] for index in operator.inputs[: 2 if kind in TWO_OPERANDS else 1]]
        for tensor in (*operands, tensors[operator.output]):
            if tensor.dtype not in TYPES or tensor.dtype in self.spec.refuses:
                raise ValueError(f"the device has no {kind} in {tensor.dtype}")
        if activation_of(operator.options) not in ACTIVATION_BOUNDS:
            raise ValueError(f"the device has no fused {activation_of(operator.options)}")
        if kind == "CONV_2D" and operands[0].shape[-1] != operands[1].shape[-1]:
            raise ValueError("the device has no grouped CONV_2D")
        rule = self.spec.rule_for(kind, operands[0].dtype)
        return self.kernel_class(kind)(operator, tensors, rule, self.spec.table)


class Outsider(MockDevice):
    """`MockDevice(spec)`, but for one family of operators, which no rule describes."""

    def __init__(self, family, kernel, **changes):
        rule = Rule(bits=16, first_rounding=None, rounding="up", add="fraction", add_size=14)
        super().__init__(Spec(replace(rule, **changes)))
        self.family = family
        self.kernel = kernel

    def __repr__(self):
        return f"Outsider({self.family}, {self.kernel.__name__}, {self.spec})"

    def kernel_class(self, kind):
        return self.kernel if kind == self.family else Kernel


OUTSIDERS = {
    "ties to odd": Outsider("CONV_2D", odd.TiesToOdd, rounding="even"),
    "dithered rounding": Outsider("FULLY_CONNECTED", odd.Dithered),
    "saturation after every tap": Outsider("CONV_2D", odd.SaturatesEachTap, accumulator=18),
    "partial sums rounded": Outsider("FULLY_CONNECTED", odd.RoundsPartialSums),
    "weights lose their last bit": Outsider("DEPTHWISE_CONV_2D", odd.WeightsLoseLastBit),
    "every 16th channel floors": Outsider("CONV_2D", odd.LastLaneFloors),
    "wide kernels round twice": Outsider("CONV_2D", odd.WideKernelsRoundTwice),
    "padding with a stored 0": Outsider("DEPTHWISE_CONV_2D", odd.PadsWithStoredZero),
    "a mantissa of 6 bits": Outsider("FULLY_CONNECTED", odd.SixBitMantissa, bits=8),
    "add rounds each operand": Outsider("ADD", odd.RoundsEachOperand),
    "pool counts padding": Outsider("AVERAGE_POOL_2D", odd.CountsPadding),
    "product loses two bits": Outsider("MUL", odd.ProductLosesLowBits),
}
