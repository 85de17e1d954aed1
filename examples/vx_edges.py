"""A small uint8 network in TIM-VX's API, which tells vertical stripes from horizontal ones.

Convolution, absolute value, global average, then a fully connected layer and softmax.
"""

import numpy as np

from goldnn import vx

graph = vx.Context.Create().CreateGraph()


def tensor(datatype, shape, attribute, scale, zero_point=0, real_values=None):
    quantization = vx.Quantization(vx.QuantType.ASYMMETRIC, scale, zero_point)
    made = graph.CreateTensor(vx.TensorSpec(datatype, shape, attribute, quantization))
    if real_values is not None:
        made.CopyDataToTensor(vx.utils.Float32ToDtype(made, real_values))
    return made


UINT8, Attribute = vx.DataType.UINT8, vx.TensorAttribute
sobel = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]

# Shapes put the fastest dimension first: [W, H, C, N] for images and [kW, kH, Ic, Oc] for filters.
image = tensor(UINT8, [16, 16, 1, 1], Attribute.INPUT, 1 / 255)
filters = tensor(UINT8, [3, 3, 1, 2], Attribute.CONSTANT, 1 / 32, 128, [sobel, np.transpose(sobel).tolist()])
weights = tensor(UINT8, [2, 2], Attribute.CONSTANT, 1 / 64, 128, [[1, -1], [-1, 1]])
scores = tensor(UINT8, [2, 1], Attribute.OUTPUT, 1 / 256)
# A TRANSIENT tensor's shape is inferred.
edges = tensor(UINT8, [], Attribute.TRANSIENT, 1 / 31, 128)
strengths = tensor(UINT8, [], Attribute.TRANSIENT, 1 / 62)
means = tensor(UINT8, [], Attribute.TRANSIENT, 1 / 62)
logits = tensor(UINT8, [], Attribute.TRANSIENT, 1 / 31, 128)

graph.CreateOperation(vx.ops.Conv2d, vx.PadType.VALID, [1, 1], [1, 1]).BindInputs([image, filters]).BindOutput(edges)
graph.CreateOperation(vx.ops.Abs).BindInput(edges).BindOutput(strengths)
graph.CreateOperation(vx.ops.Pool2d, vx.PoolType.AVG, input_size=[14, 14]).BindInput(strengths).BindOutput(means)
graph.CreateOperation(vx.ops.FullyConnected, axis=2).BindInputs([means, weights]).BindOutput(logits)
graph.CreateOperation(vx.ops.Softmax, beta=1.0, axis=0).BindInput(logits).BindOutput(scores)
graph.Compile()

stripes = np.tile(np.array([0, 0, 255, 255], np.uint8), (16, 4))
for name, pixels in {"vertical": stripes, "horizontal": stripes.T}.items():
    image.CopyDataToTensor(pixels)
    graph.Run()
    print(f"{name}: mean edges {means.CopyDataFromTensor().ravel()}, scores {scores.CopyDataFromTensor().ravel()}")
