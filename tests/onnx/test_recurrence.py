"""Recurrent layers, branches and loops, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto
from qdq_models import FLOAT, MICROSOFT, Net

F = np.float32
FLOAT_SUMS = 1e-5
STEPS, BATCH, FEATURES, UNITS = 4, 2, 5, 3
DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}


def recurrent_operands(net, gates, ways, states):
    shapes = [(ways, gates * UNITS, FEATURES), (ways, gates * UNITS, UNITS), (ways, 2 * gates * UNITS)]
    x = net.input(net.values(F, (STEPS, BATCH, FEATURES)))
    firsts = [net.input(net.values(F, (ways, BATCH, UNITS))) for _ in range(states)]
    return [x, *(net.values(F, shape) for shape in shapes), None, *firsts]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("kind", "gates", "states", "attributes"),
    [("RNN", 1, 1, {}), ("GRU", 3, 1, {}), ("GRU", 3, 1, {"linear_before_reset": 1}), ("LSTM", 4, 2, {})],
)
def test_recurrent_layers(kind, gates, states, attributes, direction):
    net = Net()
    operands = recurrent_operands(net, gates, DIRECTIONS[direction], states)
    operands += [net.values(F, (DIRECTIONS[direction], 3 * UNITS))] if kind == "LSTM" else []
    outputs = net.node(kind, *operands, outputs=1 + states, hidden_size=UNITS, direction=direction, **attributes)
    net.check(*outputs, tolerance=FLOAT_SUMS)


@pytest.mark.parametrize("scales_shape", [(2,), (2, 4 * UNITS)])
def test_a_dynamic_lstm_quantizes_all_its_rows_together(scales_shape):
    net = Net()
    x, _, _, *others = recurrent_operands(net, 4, 2, 2)
    matrices = [net.values(np.int8, (2, depth, 4 * UNITS), 60) for depth in (FEATURES, UNITS)]
    scaling = [F(net.random.uniform(0.01, 0.02, scales_shape)), np.zeros(scales_shape, np.int8)] * 2
    attributes = {"hidden_size": UNITS, "direction": "bidirectional", "domain": MICROSOFT}
    outputs = net.node("DynamicQuantizeLSTM", x, *matrices, *others, None, *scaling, outputs=3, **attributes)
    net.check(*outputs, tolerance=FLOAT_SUMS)


@pytest.mark.parametrize("condition", [False, True])
def test_a_branch_reads_what_is_around_it(condition):
    net = Net()
    x = net.dequantize(net.input(net.values(np.uint8, (2, 3))), 0.5, np.uint8(9))
    branches = {
        "then_branch": net.subgraph(lambda: [(net.node("Add", x, F([1, 2, 3])), FLOAT)]),
        "else_branch": net.subgraph(lambda: [(net.node("Mul", x, x), FLOAT)]),
    }
    net.check(net.node("Transpose", net.node("If", net.input(np.array(condition)), **branches)))


@pytest.mark.parametrize("rows", [1, 2])
def test_a_branch_on_a_free_size_is_settled_when_that_is_known(rows):
    net = Net()
    x = net.input(net.values(F, (rows, 3)), dims=["rows", 3])
    is_single = net.node("Equal", net.node("Gather", net.node("Shape", x), np.int64(0)), np.int64(1))
    branches = {
        "then_branch": net.subgraph(lambda: [(net.node("Squeeze", x, np.int64([0])), FLOAT)]),
        "else_branch": net.subgraph(lambda: [(net.node("Identity", x), FLOAT)]),
    }
    net.check(net.node("Transpose", net.node("If", is_single, **branches)))


@pytest.mark.parametrize(("limit", "goes_on"), [(3, None), (9, True), (None, True), (9, False)])
def test_a_loop_ends_at_its_limit_or_by_its_condition(limit, goes_on):
    net = Net()
    step = net.input(F([1, 2]))

    def body(number, _, total):
        grown = net.node("Add", net.node("Mul", total, step), net.node("Cast", number, to=FLOAT))
        return [(net.node("Less", number, np.int64(4)), TensorProto.BOOL), (grown, FLOAT)]

    graph = net.subgraph(body, [(TensorProto.INT64, ()), (TensorProto.BOOL, ()), (FLOAT, (2,))])
    bounds = [None if each is None else net.input(np.array(each)) for each in (limit, goes_on)]
    net.check(net.node("Loop", *bounds, net.input(F([5, 7])), body=graph))


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_stacks_its_scan_outputs_even_if_there_is_none(trips):
    net = Net()
    x = net.input(F([1, 2]))

    def body(number, goes_on):
        item = net.node("Mul", x, net.node("Cast", number, to=FLOAT))
        return [(net.node("Identity", goes_on), TensorProto.BOOL), (item, FLOAT)]

    graph = net.subgraph(body, [(TensorProto.INT64, ()), (TensorProto.BOOL, ())])
    graph.output[1].type.tensor_type.shape.dim.add(dim_value=2)
    net.check(net.node("Loop", net.input(np.array(trips)), np.array(True), body=graph), is_native=False)
