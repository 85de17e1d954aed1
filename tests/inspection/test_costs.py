import itertools

import numpy as np
import pytest
import tflite_files as files
from command_line import goldnn_command

from goldnn.graph import Builder, Quantization, Tensor
from goldnn.inspection import inspect_model


@pytest.mark.parametrize(
    ("name", "multiply_adds", "peak"),
    [
        # MobileNetV2's paper gives 300 million. Its second block holds 112x112x96 and 56x56x96 at once.
        ("mobilenet_v2_int8", pytest.approx(300e6, rel=0.005), (112 * 112 + 56 * 56) * 96),
        # Ten dense layers: 640 to 128, 128 to 8 and back, and six of 128 to 128.
        ("anomaly_int8", 2 * 640 * 128 + 2 * 128 * 8 + 6 * 128 * 128, 640 + 128),
        # Two LSTMs of 128 units on 257 inputs, and a dense layer back. Their state is 128 bytes and words each.
        ("dtln_lstm_int8", 4 * 128 * (257 + 3 * 128) + 128 * 257, 2 * 257 + 2 * 128 * 3),
    ],
)
def test_public_models(name, multiply_adds, peak, shared):
    found = inspect_model(shared / "models" / f"{name}.tflite", engine="reference")
    assert (found.multiply_adds.value, found.peak_activation_bytes.value) == (multiply_adds, peak)
    assert found.multiply_adds.is_exact


def layer_of(op, shape, weights, **attributes):
    builder = Builder()
    x = Tensor(np.int8, shape, Quantization(1, 28))
    filters = Tensor.constant(weights.astype(np.int8), Quantization(1))
    out = builder.apply(op, x, filters, out=Tensor(np.int8, None, Quantization(100)), **attributes)
    return inspect_model(builder.graph([x], [out]), engine="reference").operators[0]


@pytest.mark.parametrize(
    ("op", "size", "attributes", "taps", "multiply_adds"),
    [
        ("conv", 4, {"padding": "same"}, 16, 4 * 4 * 16),
        ("conv", 1, {"padding": "same"}, 1, 16),
        ("depthwise_conv", 2, {"padding": "same"}, 4, 2 * 2 * 16),
        ("transpose_conv", 5, {"stride": 2}, 4, 5 * 5 * 16),
    ],
)
def test_only_the_taps_that_meet_at_one_position_add_up(op, size, attributes, taps, multiply_adds):
    operator = layer_of(op, (1, size, size, 1), np.full((1, 4, 4, 1), 127), **attributes)
    assert operator.accumulator_bits == (taps * 127 * (128 + 28)).bit_length() + 1
    assert operator.multiply_adds.value == multiply_adds


@pytest.mark.parametrize("seed", range(8))
def test_the_width_is_the_least_that_holds_every_sum(seed):
    weights = np.random.default_rng(seed).integers(-127, 128, (2, 5, 3)) >> seed
    sums = np.array([*itertools.product((-128 - 28, 127 - 28), repeat=5)]) @ weights
    bits = layer_of("matmul", (2, 1, 5), weights).accumulator_bits
    assert [((sums + 2 ** (n - 1)) >> n == 0).all() for n in (bits - 1, bits)] == [False, True]


def test_open_sizes_are_assumed_aloud_or_chosen(tmp_path):
    tensors = [files.tensor([1, 3], shapeSignature=[-1, 3]), files.constant(np.ones((2, 3))), files.tensor([1, 2])]
    layer = files.operator("FULLY_CONNECTED", [0, 1, -1], [2], "FullyConnectedOptions")
    (path := tmp_path / "model.tflite").write_bytes(files.model(files.subgraph(tensors, [0], [2], layer)))

    def inspected(*options):
        return goldnn_command("inspect", path, "--engine", "reference", *options)

    assert "6 multiply-adds, 20 bytes of activations at the peak, with 't0' as [1, 3]" in inspected().out
    for shape in ("7,3", "t0=[7, 3]", "7x3"):
        facts = inspected("--shape", shape, "--json").json
        assert (facts["multiply_adds"], facts["outputs"][0]["shape"], facts["assumed_shapes"]) == (42, [7, 2], {})
    for shape, cause in (("7,4", "does not fit 't0' [?, 3]"), ("x=7,3", "no input 'x'"), ("0,3", "sizes above 0")):
        assert cause in inspected("--shape", shape).err
    assert goldnn_command("run", path, "--shape", "7,3", "--json").json["outputs"][0]["shape"] == [7, 2]
