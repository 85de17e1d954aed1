"""Each profile against the runtime that it is named after."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest
from real_runtimes import python_for, real_outputs
from rounding_cases import KINDS, make

import goldnn
from goldnn.arithmetic import PROFILES
from goldnn.data import random_input

SEEDS = range(int(os.environ.get("GOLDNN_SEEDS", 2)))

# What docs/arithmetic.md lists as not followed.
_READS_PAST_ITS_SCALES = "depthwise_conv-per-tensor:float32"
_MISREADS_INT8_SUMS = "sum:int(8|16)"
NOT_FOLLOWED = {
    "litert": [_READS_PAST_ITS_SCALES],
    "litert-2.3": [_READS_PAST_ITS_SCALES, _MISREADS_INT8_SUMS],
    "tflite-2.14": [
        _READS_PAST_ITS_SCALES,
        _MISREADS_INT8_SUMS,
        "conv-int4:int16|.*-int4:float32",  # reads packed weights as bytes
        "dense(-no-bias|-asymmetric)?:float32",  # ignores per-channel scales
    ],
    "tflm": [
        "(depthwise|transpose)_conv(-per-tensor)?:int16",  # reads an int32 bias as int64
        "greater:int16",  # never works out its multipliers
    ],
    "xnnpack": [
        "(.*conv|dense|matmul).*:float32",  # dynamic range
        "prod:int.*|log_softmax:u?int8|(add|tanh|logistic|leaky_relu-negative):int16",
    ],
}
# How many kinds each runtime accepts, so that a fault that makes it refuse them cannot pass for agreement.
ACCEPTED = {"litert": 263, "litert-2.3": 256, "tflite-2.14": 212, "tflm": 156, "xnnpack": 239}


def differences(actual, expected):
    if actual.dtype.kind == "f":
        return int((~np.isclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=True)).sum())
    return int((actual != expected).sum())


@pytest.mark.sampled(1)
@pytest.mark.parametrize("profile", ACCEPTED)
def test_one_operator_models(profile):
    kinds = [kind for kind in KINDS if not re.fullmatch("|".join(NOT_FOLLOWED[profile]), kind)]
    jobs = {(kind, seed): make(kind, seed) for kind in kinds for seed in SEEDS}
    found = {}
    for (key, (graph, inputs)), expected in zip(jobs.items(), real_outputs(profile, [*jobs.values()]), strict=True):
        if expected is not None:
            (actual,) = goldnn.Session(graph, engine="reference", arithmetic=profile).run(*inputs)
            assert (actual.shape, actual.dtype) == (expected[0].shape, expected[0].dtype), key
            found[key] = differences(actual, expected[0])
    assert {key: count for key, count in found.items() if count} == {}
    assert len({kind for kind, _ in found}) >= ACCEPTED[profile]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("profile", PROFILES)
def test_the_native_engine_follows_the_profile(profile):
    """Each seed takes the profiles through another eighth of the kinds."""
    for seed in SEEDS:
        for kind in KINDS[([*PROFILES].index(profile) + seed) % len(PROFILES) :: len(PROFILES)]:
            graph, inputs = make(kind, seed)
            native, reference = (
                goldnn.Session(graph, engine=engine, arithmetic=profile).run(*inputs)[0]
                for engine in ("native", "reference")
            )
            assert differences(native, reference) == 0, (kind, seed)


INT8_MODELS = [
    *("anomaly_int8", "kws_int8", "vww_int8", "resnet8_int8", "resnet_large_int8", "mobilenet_v2_int8"),
    *("keyword_svdf_int8", "wakeword_stream_int8", "dtln_lstm_int8", "rnnoise_gru_int8"),
    *("person_detector_int8", "portrait_unet_int8", "vww_int16x8"),
]
UINT8_MODELS = ["mobilenet_v1_025_uint8", "mobilenet_v2_uint8", "deeplabv3_uint8"]
MODELS = {
    "litert-2.3": [*INT8_MODELS, *UINT8_MODELS, "movenet_int8", "resnet8_int4"],
    "tflite-2.14": [*INT8_MODELS, *UINT8_MODELS, "movenet_int8"],
    "tflm": INT8_MODELS,
    "xnnpack": [*INT8_MODELS, *UINT8_MODELS, "movenet_int8", "resnet8_int4"],
}


@pytest.mark.thorough
@pytest.mark.parametrize("profile", MODELS)
def test_public_models(profile, shared):
    python_for(profile)
    rng, jobs, results = np.random.default_rng(0), [], []
    for name in MODELS[profile]:
        path = shared / "models" / f"{name}.tflite"
        session = goldnn.Session(path, arithmetic=profile)
        for _ in SEEDS:
            runs = [[random_input(port, rng) for port in session.inputs] for _ in range(50 if session.state else 1)]
            session.reset()
            jobs.append((path, [array for inputs in runs for array in inputs]))
            results.append([array for inputs in runs for array in session.run(*inputs)])
    wrong = {}
    for (path, _), actual, expected in zip(jobs, results, real_outputs(profile, jobs), strict=True):
        assert expected is not None, path.name
        if count := sum(int((a != e).sum()) for a, e in zip(actual, expected, strict=True)):
            wrong[path.stem] = count
    assert wrong == {}


def test_every_tensor_of_xnnpack_on_mobilenet(shared):
    """A delegate hides its tensors, so each is made an output."""
    graph = goldnn.load(shared / "models" / "mobilenet_v2_int8.tflite")
    graph = replace(graph, outputs=[node.outputs[0] for node in graph.nodes], signatures={})
    session = goldnn.Session(graph, arithmetic="xnnpack")
    inputs = [random_input(session.inputs[0], np.random.default_rng(0))]
    (expected,) = real_outputs("xnnpack", [(graph, inputs)])
    assert [*map(differences, session.run(*inputs), expected)] == [0] * len(graph.nodes)
