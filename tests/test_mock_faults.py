"""The planter of faults, against values worked out by hand."""

from types import SimpleNamespace

import mock_faults as faults
import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ActivationFunctionType, Padding
from mock_devices import LITERT_LIKE, MockDevice, Rule, Spec
from mock_graphs import Graph, Operator, Tensor, read_graph

DEVICE = MockDevice(Spec(Rule(multiplier="double", first_rounding=None)))
RELU = ActivationFunctionType.RELU


def tensor(shape, scales=1.0, zero=0, data=None, dtype="int8"):
    data = None if data is None else np.array(data, dtype).reshape(shape)
    return Tensor(shape, dtype, np.atleast_1d(scales), np.array([zero]), data)


def convolution(activation=0):
    options = SimpleNamespace(strideH=1, strideW=1, padding=Padding.SAME, fusedActivationFunction=activation)
    return Operator("CONV_2D", [0, 1, 2], 3, options)


def constants(graph):
    return {index: stored.data for index, stored in enumerate(graph.tensors) if stored.data is not None}


def result(graph, fault=None, fuses=False, **parameters):
    """The flat result of a graph's last kernel, whose operands are constants."""
    *_, kernel = faults.kernels_of(DEVICE, graph, fuses).values()
    kernel = fault(kernel, **parameters) if fault else kernel
    return faults.evaluate([kernel], constants(graph))[kernel.operator.output].ravel().tolist()


def line(activation=0, bias=4):
    """The input is [1, 2, 3] past its zero point, so the sums are [1 + 20, 2 + 30, 3 + 0]. The output adds 5."""
    tensors = [
        tensor((1, 1, 3, 1), zero=2, data=[3, 4, 5]),
        tensor((1, 1, 2, 1), data=[1, 10]),
        tensor((1,), data=[bias], dtype="int32"),
        tensor((1, 1, 3, 1), zero=5),
    ]
    return Graph(tensors, [convolution(activation)], [], [3])


def square():
    """Four pixels of 1, 2, 3 and 4, and two channels that multiply by 1 and by 10."""
    tensors = [
        tensor((1, 2, 2, 1), data=[1, 2, 3, 4]),
        tensor((2, 1, 1, 1), scales=[1.0, 10.0], data=[1, 1]),
        tensor((2,), data=[0, 0], dtype="int32"),
        tensor((1, 2, 2, 2)),
    ]
    return Graph(tensors, [convolution()], [], [3])


def residual():
    """Inner results of 0.4, 1.2, -4 and 40, plus 0.2 each, in steps of 0.5, and then a ReLU."""
    tensors = [
        tensor((1, 1, 4, 1), scales=0.4, data=[1, 3, -10, 100]),
        tensor((1, 1, 1, 1), data=[1]),
        tensor((1,), data=[0], dtype="int32"),
        tensor((1, 1, 4, 1)),
        tensor((1, 1, 4, 1), scales=0.2, data=[1, 1, 1, 1]),
        tensor((1, 1, 4, 1), scales=0.5),
    ]
    add = Operator("ADD", [3, 4], 5, SimpleNamespace(fusedActivationFunction=RELU))
    return Graph(tensors, [convolution(), add], [], [5])


@pytest.mark.parametrize(
    ("fault", "parameters", "expected"),
    [
        (None, {}, [30, 41, 12]),
        (faults.OutputZeroPoint, {"offset": -1}, [29, 40, 11]),
        (faults.InputZeroPoint, {"offset": 1}, [19, 30, 11]),  # the input is [0, 1, 2]
        (faults.WeightZeroPoint, {"offset": 1}, [27, 36, 9]),  # the weights are [0, 9]
        (faults.StuckBit, {"bit": 0, "level": 1}, [31, 41, 13]),
        (faults.StuckBit, {"bit": 3, "level": 0}, [22, 33, 4]),
        (faults.InvertedBit, {"bit": 0}, [31, 40, 13]),
        (faults.OtherSign, {"bit": 7}, [-98, -87, -116]),
        (faults.AccumulatorWraps, {"width": 6}, [30, -23, 12]),  # 36 - 64
        (faults.AccumulatorSaturates, {"width": 6}, [30, 36, 12]),  # 31
        (faults.PaddingSide, {}, [19, 30, 41]),  # the sums are [0 + 10, 1 + 20, 2 + 30]
        (faults.PaddingValue, {"fill": 0}, [30, 41, -8]),  # 3 - 20
        (faults.FlippedKernel, {"axes": (1, 2)}, [21, 32, 39]),  # [10 + 2, 20 + 3, 30 + 0]
        (faults.ShiftedOutput, {"axis": 2, "by": 1, "wraps": True}, [12, 30, 41]),
        (faults.ShiftedOutput, {"axis": 2, "by": -1, "wraps": False}, [41, 12, 5]),
        (faults.WrongScale, {"gain": 1.08}, [32, 44, 13]),  # 27, 38.88, 7.56
        (faults.DroppedBias, {}, [26, 37, 8]),
        (faults.ConstantResult, {"fill": 7}, [7, 7, 7]),
        (faults.NeverRan, {}, [3, 4, 5]),
        (faults.StaleBuffer, {"content": np.array([1, 2, 255], np.uint8)}, [1, 2, -1]),
    ],
)
def test_a_fault_in_a_line_of_pixels(fault, parameters, expected):
    assert result(line(), fault, **parameters) == expected


@pytest.mark.parametrize(
    ("fault", "parameters", "expected"),
    [
        (None, {}, [1, 10, 2, 20, 3, 30, 4, 40]),
        (faults.ChannelBy1, {"channel": 1, "offset": 1}, [1, 11, 2, 21, 3, 31, 4, 41]),
        (faults.WrongChannel, {"channel": 0, "fill": 9}, [9, 10, 9, 20, 9, 30, 9, 40]),
        (faults.LastChannels, {"count": 1, "fill": 0}, [1, 0, 2, 0, 3, 0, 4, 0]),
        (faults.RowBy1, {"row": 1, "offset": -1}, [1, 10, 2, 20, 2, 29, 3, 39]),
        (faults.BadTile, {"top": 0, "left": 1, "side": 1, "fill": 0}, [1, 10, 0, 0, 3, 30, 4, 40]),
        (faults.OtherMultiplier, {"source": "first"}, [1, 1, 2, 2, 3, 3, 4, 4]),
        (faults.OtherMultiplier, {"source": "next"}, [10, 1, 20, 2, 30, 3, 40, 4]),
        (faults.AxisOrder, {"axes": (0, 3, 1, 2)}, [1, 2, 3, 4, 10, 20, 30, 40]),
        (faults.ChannelOrder, {"group": 2}, [10, 1, 20, 2, 30, 3, 40, 4]),
    ],
)
def test_a_fault_in_two_channels(fault, parameters, expected):
    assert result(square(), fault, **parameters) == expected


def test_faults_at_the_clamp():
    negative = line(RELU, bias=-10)  # 11, 22 and -7
    assert result(negative) == [16, 27, 5]
    assert result(negative, faults.MissingClamp, wraps=False) == [16, 27, -2]
    assert result(negative, faults.OutputZeroPoint, offset=1) == [17, 28, 5]
    assert result(negative, faults.OutputZeroPoint, offset=1, after_clamp=True) == [17, 28, 6]
    assert result(line(bias=100), faults.MissingClamp, wraps=True) == [126, 137 - 256, 108]


def test_a_fused_group_rounds_once_and_hides_its_inner_tensor():
    graph = residual()
    apart = faults.evaluate(faults.kernels_of(DEVICE, graph).values(), constants(graph))
    assert apart[5].ravel().tolist() == [0, 2, 0, 80]
    assert 3 not in faults.evaluate(faults.kernels_of(DEVICE, graph, fuses=True).values(), constants(graph))
    assert result(graph, fuses=True) == [1, 3, 0, 80]  # 1.2, 2.8, -7.6, 80.4
    assert result(graph, faults.FusedSteps, fuses=True, offset=3) == [4, 6, 0, 83]
    assert result(graph, faults.FusedScale, fuses=True, gain=1.05) == [1, 3, 0, 84]


def test_a_fault_that_changes_nothing_is_not_planted():
    graph = line(bias=0)
    kernels = faults.kernels_of(DEVICE, graph)
    assert faults.plant(faults.DroppedBias, kernels, faults.evaluate(kernels.values(), constants(graph)), 0) is None


@pytest.mark.parametrize("kind", faults.FAULTS)
def test_a_fault_is_in_one_operator_and_the_later_ones_inherit_it(shared, kind):
    graph = read_graph((shared / "models" / "resnet8_int8.tflite").read_bytes())
    kernels = faults.kernels_of(MockDevice(LITERT_LIKE), graph, fuses=kind.startswith("fused"))
    image = np.random.default_rng(0).integers(-128, 128, (1, 32, 32, 3), np.int8)
    sound = faults.evaluate(kernels.values(), constants(graph) | {graph.inputs[0]: image})
    planted = faults.plant(faults.FAULTS[kind], kernels, sound, seed=kind)

    def own_errors(kernel):
        output = kernel.operator.output
        return np.count_nonzero(faults.evaluate([kernel], planted.values)[output] != planted.values[output])

    errors = {index: count for index, kernel in kernels.items() if (count := own_errors(kernel))}
    assert errors == {planted.operator: planted.changed}
    assert repr(faults.plant(faults.FAULTS[kind], kernels, sound, seed=kind)[:3]) == repr(planted[:3])
