"""The public models, tensor by tensor against LiteRT's reference kernels."""

import numpy as np
import pytest
from tflite_files import invoke, reference

import goldnn
from goldnn.data import random_input
from goldnn.tflite import rounding_differences, to_bytes

MODELS = """
    anomaly_int8 deeplabv3_uint8 dtln_dynamic dtln_lstm_int8 keyword_svdf_int8 kws_dynamic kws_int8
    kwt_transformer_float mobilenet_v1_025_uint8 mobilenet_v2_int8 mobilenet_v2_uint8 movenet_int8 palm_detector_float16
    person_detector_int8 portrait_unet_int8 resnet8_float resnet8_int4 resnet8_int8 resnet_large_int8 rnnoise_gru_int8
    ssd_mobilenet_v1_uint8 vww_float vww_int16x8 vww_int8 wakeword_stream_int8
"""


def assert_agrees(actual, expected, what):
    if expected.dtype.kind == "f":
        span = np.ptp(expected) if expected.size > 1 else abs(expected.item())
        np.testing.assert_allclose(actual, expected, 0, 1e-4 * span, err_msg=what, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, what, strict=True)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", MODELS.split())
def test_model_equals_the_reference_on_both_engines_and_once_saved(shared, name):
    content = (shared / "models" / f"{name}.tflite").read_bytes()
    graph = goldnn.load(content)
    original = reference(content, experimental_preserve_all_tensors=True)
    saved = reference(to_bytes(graph))
    native, *traced = (goldnn.Session(graph, engine=e, threads=1) for e in ("native", "native", "reference"))
    assert not rounding_differences(graph)

    random = np.random.default_rng(0)
    for _ in range(6 if graph.state else 1):
        inputs = [random_input(port, random) for port in native.inputs]
        outputs = invoke(original, *inputs)
        for session in traced:
            trace = session.trace(*inputs)
            for index in (index for index, tensor in trace.tensors.items() if tensor.value is None):
                assert_agrees(trace[index], original.get_tensor(index), f"{session.engine}, tensor {index}")
        for expected, actual, kept in zip(outputs, native.run(*inputs), invoke(saved, *inputs), strict=True):
            assert_agrees(actual, expected, "native")
            np.testing.assert_array_equal(kept, expected, "saved", strict=True)
