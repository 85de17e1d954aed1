"""ONNX's dynamic-range layers, which take five operators each."""

import numpy as np
import pytest
from qdq_models import FLOAT, Net, runtime

from goldnn.analysis import analyze


@pytest.mark.parametrize(
    ("kind", "x_shape", "weights_shape", "scales"),
    [("MatMul", (1, 5, 16), (16, 8), 8), ("MatMul", (1, 16), (16, 8), 1), ("Conv", (1, 3, 6, 6), (4, 3, 3, 3), 1)],
)
def test_layers_that_share_a_quantizer_each_have_the_runtimes_error(tmp_path, kind, x_shape, weights_shape, scales):
    quantized, floats = Net(), Net()
    x = quantized.values(np.float32, x_shape)
    stored, scale, zero_point = quantized.node("DynamicQuantizeLinear", quantized.input(x), outputs=3)
    float_input = floats.input(x)
    outputs, float_outputs = [], []
    for _ in range(2):
        weights = quantized.values(np.float32, weights_shape)
        weights_scale = np.linspace(0.03, 0.06, scales, dtype=np.float32).squeeze()
        integers = (np.rint(weights / weights_scale) + 128).astype(np.uint8)
        sums = quantized.node(f"{kind}Integer", stored, integers, zero_point, np.full_like(weights_scale, 128, np.uint8))
        real_sums = quantized.node("Cast", sums, to=FLOAT)
        outputs.append(quantized.node("Mul", real_sums, quantized.node("Mul", scale, weights_scale)))
        float_outputs.append(floats.node(kind, float_input, weights))
    models = quantized.content(*outputs), floats.content(*float_outputs)
    np.save(tmp_path / "x.npy", x[None])

    report = analyze(models[0], tmp_path / "x.npy", float_model=models[1], jobs=1)

    assert sorted(report.ranking) == [1, 5]
    results = zip(*(runtime(model).run(None, quantized.feeds) for model in models), strict=True)
    for index, (actual, expected) in zip((1, 5), results, strict=True):
        operator = report.operators[index]
        sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
        assert (operator.result.own_sqnr, operator.result.accumulated_sqnr) == pytest.approx((sqnr, sqnr), abs=0.001)
