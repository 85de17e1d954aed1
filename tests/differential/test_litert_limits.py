"""Where LiteRT's reference aborts or overflows, both engines give the mathematically right result."""

import numpy as np
import pytest

import goldnn
from goldnn.backends import DeviceError
from goldnn.graph import Builder, Quantization, Tensor


def quantized(values, dtype, scale, zero_point=0):
    return Tensor.constant(np.array(values, dtype), Quantization(scale, zero_point))


def model(op, x, *constants, scale, zero_point=0, **attributes):
    builder = Builder()
    fed = x.shaped(x.shape)
    out = builder.apply(op, fed, *constants, out=Tensor(x.dtype, None, Quantization(scale, zero_point)), **attributes)
    return builder.graph([fed], [out]), [x.data]


# The model, and its real result in the output's steps.
BEYOND_LITERT = {
    "softmax of 1024 equal logits": (
        model("softmax", quantized(np.zeros((1, 1024)), np.int8, 0.1), scale=1 / 256, zero_point=-128),
        [-128] * 1024,
    ),
    "a sum far finer than its terms": (
        model("add", quantized([1, 0, -1], np.int8, 1), quantized([0, 0, 0], np.int8, 1), scale=2**-21),
        [127, 0, -128],
    ),
    "a quotient near zero": (
        model("div", quantized([-31, 0], np.int8, 0.01), quantized([-128, 79], np.int8, 0.1), scale=0.05),
        [0, 0],
    ),
    "a rescaled sum past 32 bits": (
        model(
            "conv",
            quantized([[[[-32768]]]], np.int16, 1),
            quantized([[[[-78]]]], np.int8, 1),
            quantized([2], np.int64, 1),
            scale=2**-10,
        ),
        [32767],
    ),
}


@pytest.mark.parametrize("name", BEYOND_LITERT)
def test_goldnn_is_right_where_litert_is_not(name, litert_reference):
    (graph, inputs), expected = BEYOND_LITERT[name]
    for engine in ("reference", "native"):
        assert goldnn.Session(graph, engine=engine).run(*inputs)[0].ravel().tolist() == expected
    try:
        assert litert_reference.run(graph, inputs)[0].ravel().tolist() != expected
    except DeviceError as error:
        assert error.kind == "crashed"
