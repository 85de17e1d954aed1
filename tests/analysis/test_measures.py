"""Each measure against NumPy and LiteRT, and the advice for known faults."""

import numpy as np
import pytest
from dense_networks import Layer
from tflite_files import invoke, reference

from goldnn.analysis import analyze


def analyzed(network, has_float_model=True, **options):
    float_model = network.floats() if has_float_model else None
    return analyze(network.quantized(), "samples.npy", float_model=float_model, jobs=1, **options)


def sqnr(actual, expected):
    return 10 * np.log10(np.sum(np.square(expected, dtype=float)) / np.sum(np.square(actual - expected)))


def litert_tensors(network):
    interpreter = reference(network.quantized(), experimental_preserve_all_tensors=True)
    runs = []
    for row in network.inputs:
        invoke(interpreter, row[None])
        runs.append([interpreter.get_tensor(index)[0] for index in (0, 3, 6, 9)])
    return [np.stack(values).astype(np.int64) for values in zip(*runs, strict=True)]


def dequantized(layer, input_scale):
    bias = layer.stored_bias(input_scale) * input_scale * layer.weights_scale
    return Layer(layer.stored_weights * layer.weights_scale, bias)


def rounded(values, scale):
    return np.rint(values / scale).clip(-128, 127) * scale


def through(layers, values):
    for layer in layers:
        values = layer(values)
    return values


@pytest.mark.parametrize("has_float_model", [True, False])
def test_errors_are_those_of_numpy_and_litert(network, has_float_model):
    report = analyzed(network, has_float_model, top=0)
    stored = litert_tensors(network)
    own_layers = [*map(dequantized, network.layers, network.scales)]
    layers = network.layers if has_float_model else own_layers
    floats = [through(layers[:count], network.float_tensors()[0]) for count in range(4)]
    for number, operator in enumerate(report.operators):
        input_scale, scale = network.scales[number : number + 2]
        actual = stored[number + 1] * scale
        expected = floats[number + 1]
        cosine = np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
        assert operator.result.accumulated_sqnr == pytest.approx(sqnr(actual, expected), abs=0.001)
        assert operator.result.accumulated_cosine == pytest.approx(cosine, abs=1e-6)
        operand = rounded(floats[number], input_scale)
        alone = expected + rounded(own_layers[number](operand), scale) - layers[number](operand)
        # NumPy rounds once and LiteRT may round twice, which flips a few values.
        assert operator.result.own_sqnr == pytest.approx(sqnr(alone, expected), abs=0.05)
        assert operator.sensitivity == pytest.approx(sqnr(through(layers[number + 1 :], alone), floats[-1]), abs=0.05)
    assert report.sqnr == pytest.approx(sqnr(stored[-1] * network.scales[-1], floats[-1]), abs=0.001)


def test_ranges_weights_and_accumulators(network):
    network.layers[0].scale *= 3
    network.layers[1].scale /= 2
    report = analyzed(network, top=0)
    stored = litert_tensors(network)
    for number, (operator, layer) in enumerate(zip(report.operators, network.layers, strict=True)):
        steps = np.rint(network.float_tensors()[number + 1] / layer.scale)
        assert operator.result.clipped == np.mean((steps < -128) | (steps > 127))
        assert operator.result.range_used == (np.ptp(stored[number + 1]) + 1) / 256
        weights = layer.stored_weights * layer.weights_scale
        assert operator.weights_sqnr == pytest.approx(sqnr(weights, layer.weights), abs=0.001)
        sums = stored[number] @ layer.stored_weights.T + layer.stored_bias(network.scales[number])
        half = 2 ** (operator.accumulator_bits - 1)
        assert -half <= sums.min() <= sums.max() < half
        assert sums.min() < -half / 2 or sums.max() >= half / 2
    assert report.operators[1].result.clipped > 0


def test_the_worst_left_in_float(network):
    network.layers[1].scale *= 32
    report = analyzed(network, top=0)
    first, middle, last = network.layers
    values = middle(litert_tensors(network)[1] * first.scale)
    output = rounded(dequantized(last, middle.scale)(values), last.scale)
    assert [mixture.operators for mixture in report.left_in_float] == [report.ranking[:1], report.ranking[:2]]
    assert report.left_in_float[0].operators == [1]
    assert report.left_in_float[0].sqnr == pytest.approx(sqnr(output, network.float_tensors()[-1]), abs=0.01)


@pytest.mark.parametrize(("factor", "kind"), [(16, "narrower-range"), (1 / 4, "wider-range")])
def test_advice_for_a_bad_range_gives_what_the_good_one_does(network, factor, kind):
    sound = analyzed(network, top=0).operators[1]
    network.layers[1].scale *= factor
    worst = analyzed(network, top=1).ranked[0]
    assert (worst.index, worst.advice[0].kind) == (1, kind)
    assert worst.advice[0].sensitivity == pytest.approx(sound.sensitivity, abs=1.5)
    assert sum(worst.histogram.counts) == network.float_tensors()[2].size


@pytest.mark.parametrize("has_float_model", [True, False])
def test_advice_for_uneven_channels(network, has_float_model):
    network.layers[0].weights[1:] /= 50
    network.layers[1].weights[:, 1:] *= 50
    network.layers[2].weights[0, 0] = 10
    network.calibrate()
    advice = analyzed(network, has_float_model).operators[2].advice
    per_channel = next(each for each in advice if each.kind == "per-channel-weights")
    assert (per_channel.sensitivity is not None) == has_float_model


def test_a_range_that_is_far_too_wide_outranks_a_more_sensitive_operator(network):
    network.layers[1].weights /= 400
    network.calibrate()
    network.layers[0].scale *= 16
    report = analyzed(network, top=0)
    assert report.ranking[0] == 0
    assert report.ranked[1].sensitivity < report.ranked[0].sensitivity
    assert report.ranked[0].range_fault.penalty == pytest.approx(72)
    assert "16 times too wide" in str(report)
    assert "the most sensitive is operator" in str(report)


@pytest.mark.parametrize("largest_weight", [8, 1000])
@pytest.mark.parametrize("has_float_model", [True, False])
def test_a_bad_scale_of_weights_ranks_first(network, largest_weight, has_float_model):
    network.layers[2].largest_weight = largest_weight
    network.layers[0].scale *= 2
    assert analyzed(network, has_float_model, top=0).ranking[0] == 2


def test_a_sound_model_ranks_by_sensitivity(network):
    sensitivities = [operator.sensitivity for operator in analyzed(network, top=0).ranked]
    assert sensitivities == sorted(sensitivities)


def test_inputs_that_clip_are_blamed(network):
    np.save("samples.npy", (network.inputs / 8).astype(np.float32))
    report = analyzed(network, top=0, quantize=True)
    steps = network.inputs.astype(int) * 4
    assert report.inputs[0].clipped == np.mean((steps < -128) | (steps > 127))
    output = through(network.layers, steps.clip(-128, 127) / 32)
    assert report.input_sensitivity == pytest.approx(sqnr(output, through(network.layers, steps / 32)), abs=0.001)
    assert "the input 'input' clips" in str(report)
