"""Graphs that have their channels first, from the two builders."""

import numpy as np
import pytest
from nnapi_models import ModelMaker

import goldnn
from goldnn import vx
from goldnn.diagnose import cut, diff, explain

GENERATOR = np.random.default_rng(0)
X, WEIGHTS = (GENERATOR.integers(0, 256, shape, np.uint8) for shape in [(1, 3, 6, 7), (4, 3, 3, 3)])


def nnapi_model():
    maker = ModelMaker()
    kind = "TENSOR_QUANT8_ASYMM"
    x = maker.input(kind, X.shape, 0.5, 128)
    weights = maker.constant(kind, WEIGHTS, 0.25, 128)
    bias = maker.constant("TENSOR_INT32", [1, 2, 3, 4], 0.125)
    y = maker.apply("CONV_2D", x, weights, bias, 1, 1, 1, 0, True, out=maker.operand(kind, (1, 4, 6, 7), 70.0, 120))
    return maker.finish(maker.apply("ADD", y, y, 0, out=maker.operand(kind, (1, 4, 6, 7), 110.0, 125)))


def vx_graph():
    graph = vx.Context.Create().CreateGraph()

    def tensor(shape, attribute, scale, zero_point, data=None):
        quantization = vx.Quantization(vx.QuantType.ASYMMETRIC, scale, zero_point)
        return graph.CreateTensor(vx.TensorSpec("UINT8", shape, attribute, quantization), data)

    x = tensor([7, 6, 3, 1], "INPUT", 0.5, 128)
    weights = tensor([3, 3, 3, 4], "CONSTANT", 0.25, 128, WEIGHTS)
    y = tensor([7, 6, 4, 1], "TRANSIENT", 70.0, 120)
    out = tensor([7, 6, 4, 1], "OUTPUT", 110.0, 125)
    graph.CreateOperation(vx.ops.Conv2d, vx.PadType.SAME, [1, 1], [1, 1]).BindInputs([x, weights]).BindOutput(y)
    graph.CreateOperation(vx.ops.Add).BindInputs([y, y]).BindOutput(out)
    return graph


@pytest.fixture(params=[nnapi_model, vx_graph])
def traced(request):
    model = request.param()
    trace = goldnn.Session(model, engine="reference").trace(X)
    return model, {index: array for index, array in trace.items() if array.shape == (1, 4, 6, 7)}


def test_a_bad_channel_is_counted_along_the_users_axis(traced):
    model, dumps = traced
    assert diff(model, X, dumps=dumps).verdict == "identical"
    dumps[min(dumps)][:, 2] ^= 16
    report = diff(model, X, dumps=dumps)
    assert (report.first_fault, report.faults[0].reason) == (0, "one bad channel: 2 of 4")


def test_dumps_may_have_their_channels_last(traced):
    model, dumps = traced
    flat = {index: array.transpose(0, 2, 3, 1).ravel() for index, array in dumps.items()}
    assert diff(model, X, dumps=flat).verdict == "identical"


def test_a_value_is_explained_through_the_change_of_layout(traced):
    model, dumps = traced
    steps = {name: value for name, value, _ in explain(model, X, min(dumps), (0, 1, 4, 2)).lines}
    weights = WEIGHTS[1] if isinstance(model, vx.Graph) else WEIGHTS[1].transpose(2, 0, 1)
    assert steps["sum of products"] == ((X[0, :, 3:6, 1:4] - 128.0) * (weights - 128.0)).sum()
    assert steps["clamp"] == dumps[min(dumps)][0, 1, 4, 2]


def test_cut_and_run_on_a_back_end(traced):
    pytest.importorskip("ai_edge_litert")
    model, dumps = traced
    np.testing.assert_array_equal(cut(model, X, [0]).outputs[0], dumps[min(dumps)])
    report = diff(model, X, backend="litert-reference")
    assert (report.first_fault, len(report.compared)) == (None, 2)
