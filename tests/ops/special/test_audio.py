"""The spectrogram and its cepstral coefficients, against LiteRT's custom operators."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_files import constant, invoke, litert, model, operator, subgraph, tensor

import goldnn

MFCC = {
    "lower_frequency_limit": 20,
    "upper_frequency_limit": 4000,
    "filterbank_channel_count": 40,
    "dct_coefficient_count": 13,
}


def one_operator(kind, x, options, *constants):
    step = operator(kind, [0, *range(2, 2 + len(constants))], [1], custom=bytes(flexbuffers.Dumps(options)))
    return model(subgraph([tensor(x.shape), tensor(), *constants], [0], [1], step))


def check(content, x):
    """Both compute in doubles, so a result may differ in its last bit, or by a double's error where terms cancel."""
    theirs = litert.Interpreter(model_content=content)
    theirs.allocate_tensors()
    theirs.invoke()
    shape = theirs.get_output_details()[0]["shape"]
    (expected,) = invoke(theirs, x) if shape.all() else [np.zeros(shape, np.float32)]
    (actual,) = goldnn.Session(content, engine="reference").run(x)
    np.testing.assert_allclose(actual, expected, 2**-23, 1e-12 * np.abs(expected).max(initial=0), strict=True)
    return actual


def test_spectrogram():
    rng = np.random.default_rng(0)
    for _ in range(60):
        size, stride, length = rng.integers([2, 1, 1], [rng.choice([9, 600]), 300, 1500]).tolist()
        x = rng.normal(size=(length, rng.integers(1, 4))).astype(np.float32)
        options = {"window_size": size, "stride": stride, "magnitude_squared": bool(rng.integers(2))}
        check(one_operator("AudioSpectrogram", x, options), x)


def test_mfcc():
    rng = np.random.default_rng(0)
    for _ in range(100):
        rate = int(rng.choice([8000, 16000, 44100]))
        bands = int(rng.integers(1, 80))
        highest = float(rng.choice([rate / 2, rng.uniform(1000, rate / 2)]))
        values = float(rng.choice([0, rng.uniform(0, 999)])), highest, bands, int(rng.integers(1, bands + 1))
        x = np.exp(rng.normal(0, 5, (2, 3, rng.choice([2, 17, 100, 257, 513])))).astype(np.float32)
        x[0, 0] = 0
        check(one_operator("Mfcc", x, dict(zip(MFCC, values, strict=True)), constant([rate], np.int32)), x)


def test_mfcc_beyond_the_last_bin_is_zero():
    x = np.ones((1, 2, 129), np.float32)
    assert not check(one_operator("Mfcc", x, MFCC, constant([6000], np.int32)), x).any()


@pytest.mark.parametrize(
    ("kind", "options", "rate", "problem"),
    [
        ("AudioSpectrogram", {"stride": 1}, None, "its window has 0 samples"),
        ("AudioSpectrogram", {"window_size": 4}, None, "its stride is 0"),
        ("AudioSpectrogram", {"window_size": "4", "stride": 1}, None, "window_size is no usable number"),
        ("Mfcc", {**MFCC, "dct_coefficient_count": 41}, 8000, "40 bands cannot give 41 coefficients"),
        ("Mfcc", {**MFCC, "lower_frequency_limit": 4000}, 8000, "cannot run from 4000 to 4000"),
        ("Mfcc", {**MFCC, "filterbank_channel_count": 2**30}, 8000, "pass the limit"),
        ("Mfcc", MFCC, 0, "its sample rate is 0"),
    ],
)
def test_bad_options(kind, options, rate, problem):
    x = np.ones((9, 1) if rate is None else (1, 1, 9), np.float32)
    content = one_operator(kind, x, options, *([] if rate is None else [constant([rate], np.int32)]))
    with pytest.raises(goldnn.Error, match=problem):
        goldnn.Session(content, engine="reference").run(x)
