"""What ONNX spells with plain integers: dynamic-range layers and embeddings."""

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
        sums = quantized.node(
            f"{kind}Integer", stored, integers, zero_point, np.full_like(weights_scale, 128, np.uint8)
        )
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


@pytest.mark.parametrize("is_reshaped", [False, True])
def test_rows_that_are_dequantized_after_their_lookup(tmp_path, is_reshaped):
    """After a reshape they stay plain integers, and only the output is measured."""
    quantized, floats = Net(), Net()
    table = quantized.values(np.float32, (50, 8))
    integers = np.rint(table * 16).astype(np.int8)
    tokens = np.arange(50)
    rows = quantized.node("Gather", integers, quantized.input(tokens))
    if is_reshaped:
        rows = quantized.node("Reshape", rows, np.array([1, 50, 8]))
    model = quantized.content(quantized.dequantize(rows, 1 / 16, np.int8(0)))
    float_model = floats.content(floats.node("Gather", table, floats.input(tokens)))
    np.save(tmp_path / "x.npy", tokens[None])

    report = analyze(model, tmp_path / "x.npy", float_model=float_model, jobs=1)

    sqnr = 10 * np.log10(np.sum(table**2) / np.sum((integers / 16 - table) ** 2))
    assert report.sqnr == pytest.approx(sqnr, abs=0.001)
    assert report.operators[0].sensitivity == (None if is_reshaped else pytest.approx(sqnr, abs=0.001))
