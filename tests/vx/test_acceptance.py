"""The three tests of TIM-VX's groupedconv2d_test.cc, ported line for line. Their numbers are read from that file."""

import re

import numpy as np
import pytest

from goldnn import vx

DataType = vx.DataType
Attribute = vx.TensorAttribute
pytestmark = pytest.mark.parametrize("engine", ["reference", "native"])


@pytest.fixture
def vectors(shared, request):
    """The std::vectors of the C++ test that has this test's name."""
    source = (shared / "acceptance" / "groupedconv2d_test.cc").read_text()
    body = source.split(request.node.originalname.removeprefix("test_"))[1].split("TEST(")[0]
    types = {"float": np.float32, "uint8_t": np.uint8, "int32_t": np.int32}
    found = re.findall(r"std::vector<(\w+)> (\w+) = \{(.*?)\};", body, re.DOTALL)
    return {name: np.array(re.findall(r"[-\d.]+", numbers), types[kind]) for kind, name, numbers in found}


def test_shape_3_3_6_1_float_group_1_no_bias_whcn(vectors, engine):
    graph = vx.Context.Create().CreateGraph()
    x = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [3, 3, 6, 1], Attribute.INPUT))
    weight = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [3, 3, 6, 1], Attribute.CONSTANT))
    y = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [1, 1, 1, 1], Attribute.OUTPUT))
    assert x.CopyDataToTensor(vectors["in_data"], vectors["in_data"].nbytes)
    assert weight.CopyDataToTensor(vectors["weight"], vectors["weight"].nbytes)
    op = graph.CreateOperation(vx.ops.GroupedConv2d, vx.PadType.VALID, [1, 1], [1, 1], 1)
    op.BindInputs([x, weight]).BindOutputs([y])
    assert graph.Compile(engine=engine)
    assert graph.Run()
    output = np.zeros(vectors["golden"].nbytes, np.float32)
    assert y.CopyDataFromTensor(output)
    np.testing.assert_allclose(output, [*vectors["golden"], 0, 0, 0], rtol=0, atol=1e-5)


def test_shape_3_3_6_1_float_group_2_whcn(vectors, engine):
    graph = vx.Context.Create().CreateGraph()
    x = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [3, 3, 6, 1], Attribute.INPUT))
    weight = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [3, 3, 3, 2], Attribute.CONSTANT))
    bias = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [2], Attribute.CONSTANT))
    y = graph.CreateTensor(vx.TensorSpec(DataType.FLOAT32, [1, 1, 2, 1], Attribute.OUTPUT))
    assert x.CopyDataToTensor(vectors["in_data"], vectors["in_data"].nbytes)
    assert weight.CopyDataToTensor(vectors["weight"], vectors["weight"].nbytes)
    assert bias.CopyDataToTensor(vectors["bias"], vectors["bias"].nbytes)
    op = graph.CreateOperation(vx.ops.GroupedConv2d, vx.PadType.VALID, [1, 1], [1, 1], 2)
    op.BindInputs([x, weight, bias]).BindOutputs([y])
    assert graph.Compile(engine=engine)
    assert graph.Run()
    output = np.zeros(vectors["golden"].nbytes, np.float32)
    assert y.CopyDataFromTensor(output)
    np.testing.assert_allclose(output[:2], vectors["golden"], rtol=0, atol=1e-5)


def test_shape_3_3_6_1_uint8_group_6_whcn(vectors, engine):
    graph = vx.Context.Create().CreateGraph()

    def tensor(datatype, shape, attribute, scale, zero_point):
        quantization = vx.Quantization(vx.QuantType.ASYMMETRIC, scale, zero_point)
        return graph.CreateTensor(vx.TensorSpec(datatype, shape, attribute, quantization))

    x = tensor(DataType.UINT8, [3, 3, 6, 1], Attribute.INPUT, 0.5, 10)
    weight = tensor(DataType.UINT8, [2, 2, 1, 6], Attribute.CONSTANT, 0.5, 9)
    bias = tensor(DataType.INT32, [6], Attribute.CONSTANT, 0.25, 0)
    y = tensor(DataType.UINT8, [2, 2, 6, 1], Attribute.OUTPUT, 0.25, 85)
    assert x.CopyDataToTensor(vectors["in_data"], vectors["in_data"].size)
    assert weight.CopyDataToTensor(vectors["weight"], vectors["weight"].size)
    assert bias.CopyDataToTensor(vectors["bias"], vectors["bias"].size)
    op = graph.CreateOperation(vx.ops.GroupedConv2d, [0, 1, 0, 1], [2, 2], [1, 1], 6)
    op.BindInputs([x, weight, bias]).BindOutputs([y])
    assert graph.Compile(engine=engine)
    assert graph.Run()
    output = np.zeros(vectors["golden"].size, np.uint8)
    assert y.CopyDataFromTensor(output)
    np.testing.assert_array_equal(output, vectors["golden"])
