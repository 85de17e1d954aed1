"""goldnn against XNNPACK or onnxruntime, and OpenVINO, on public models, with exactness checked in the same run.

    python benchmarks/speed.py MODELS_FOLDER [--threads 1 2] [--sets quantized float other]
    python benchmarks/speed.py RECENT_FOLDER --sets recent
    python benchmarks/speed.py FAULTS_FOLDER --sets faults
    python benchmarks/speed.py ONNX_FOLDER --sets onnx onnx-float

Needs LiteRT, and onnxruntime for its sets. OpenVINO takes part if it is installed, without its telemetry.
"""

import argparse
import statistics
from contextlib import suppress
from pathlib import Path

import numpy as np
from peers import openvino_call, valid_input, verify

import goldnn
from goldnn.backends import Device
from goldnn.bench import litert_call, medians, peer_call
from goldnn.comparison import for_any_summation_order, sqnr
from goldnn.data import with_shapes
from goldnn.formats import ModelFile
from goldnn.native.targets import host_target

SETS = {
    "quantized": """
        mobilenet_v2_int8 mobilenet_v2_uint8 mobilenet_v1_025_uint8 deeplabv3_uint8 movenet_int8 ssd_mobilenet_v1_uint8
        person_detector_int8 portrait_unet_int8 resnet8_int8 resnet_large_int8 kws_int8 vww_int8 anomaly_int8
    """,
    "float": "palm_detector_float16 resnet8_float vww_float kwt_transformer_float",
    "other": """
        dtln_dynamic dtln_lstm_int8 keyword_svdf_int8 kws_dynamic resnet8_int4 rnnoise_gru_int8 vww_int16x8
        wakeword_stream_int8
    """,
    "recent": """
        bert_dynamic bert_float bert_int8 convnext_float convnext_int8 decoder_int16x8 decoder_int2_dynamic
        decoder_int4_blockwise decoder_int8 gru_float lstm_dynamic lstm_stream_int8 mish_cnn_int16x8 tcn_dynamic
        tcn_int8 torch_vit_int4_dynamic unet_float unet_int8 vit_dynamic vit_float vit_int8 yolo_dynamic yolo_int16x8
        yolo_int8
    """,
    "faults": "while_rnn gather_embedding elu_float select_v1 dynamic_update_slice dynamic_conv_padded",
    "onnx": """
        kws_qdq kws_qoperator person_qoperator shufflenet_v2_qoperator resnet18_qdq_int8 retinaface_qdq_pow2
        yunet_qdq_uint8 yolox_nano_qoperator sinet_qdq_u8s8 vittrack_qdq_a16w8 vittrack_dynamic vittrack_int4_blocked
        minilm_int4_nbits silero_vad_dynamic
    """,
    "onnx-float": "kws_float yunet_float vittrack_float",
}
PUBLIC_SETS = ["quantized", "float", "other"]
SETS_WITH_OPENVINO = ["quantized", "float", "recent"]
# In these, one flipped rounding of a dynamic range spreads, so the tests check them layer by layer instead.
UNVERIFIED = """
    bert_dynamic decoder_int2_dynamic decoder_int4_blockwise torch_vit_int4_dynamic vit_dynamic yolo_dynamic
"""
ONNX_IN_FLOATS = "kws_float yunet_float vittrack_float vittrack_int4_blocked minilm_int4_nbits"
ONNX_SHAPES = {"minilm_int4_nbits": ["1,128"]}
# These quantize sums of floats, so no two runtimes agree to the bit. The least SQNR against the oracle, in decibels:
ONNX_LEAST_SQNR = {"vittrack_qdq_a16w8": 60, "vittrack_dynamic": 30, "silero_vad_dynamic": 30}
PLAINLY_WRONG_SQNR = 10


def race_onnx(path, threads, seconds):
    """The oracle is the back end `onnxruntime`, whose settings make it stable. The contender has the defaults."""
    file = ModelFile.of(path)
    session = with_shapes(goldnn.Session(file, threads=threads), ONNX_SHAPES.get(path.stem))
    generator = np.random.default_rng(0)
    inputs = [valid_input(port, generator) for port in session.inputs]
    with Device("onnxruntime") as oracle:
        expected = oracle.run(file, inputs)
    outputs = session.run(*inputs)
    if path.stem in ONNX_LEAST_SQNR:
        assert min(map(sqnr, outputs, expected)) >= ONNX_LEAST_SQNR[path.stem], path.name
    elif path.stem in ONNX_IN_FLOATS.split():
        for actual, wanted in zip(outputs, expected, strict=True):
            # onnxruntime's sigmoid adds 0.5 last, so scores near 0 need this policy's absolute floor.
            np.testing.assert_allclose(actual, wanted, 0, for_any_summation_order(wanted).atol, err_msg=path.name)
    else:
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, path.name, strict=True)
    contenders = {"goldnn": lambda: session.run(*inputs), "usual": peer_call("onnxruntime", file, inputs, threads)}
    with suppress(goldnn.Error):  # it is missing, or it refuses the model or crashes
        call = peer_call("openvino", file, inputs, threads)
        if min(map(sqnr, call(), expected)) > PLAINLY_WRONG_SQNR:
            contenders["OpenVINO"] = call
    return medians(contenders, seconds, threads)


def race(path, threads, seconds, with_openvino):
    content = path.read_bytes()
    session = goldnn.Session(content, threads=threads)
    generator = np.random.default_rng(0)
    inputs = [valid_input(port, generator) for port in session.inputs]
    if path.stem not in UNVERIFIED.split():
        verify(session.run(*inputs), litert_call(content, inputs, 1, "BUILTIN_REF")(), path.name)
    contenders = {"goldnn": lambda: session.run(*inputs), "usual": litert_call(content, inputs, threads)}
    if with_openvino and (call := openvino_call(path, inputs, threads, in_float32="float" in path.stem)):
        contenders["OpenVINO"] = call
    return medians(contenders, seconds, threads)


def print_table(folder, name, threads, seconds):
    print(f"\nThe {name} set, threads: {threads}, target: {host_target().name}. Times are in milliseconds.\n")
    is_onnx = name.startswith("onnx")
    runtime = "onnxruntime" if is_onnx else "XNNPACK"
    print(f"| Model | goldnn | {runtime} | OpenVINO | Over {runtime} | Over the faster |\n|---|--:|--:|--:|--:|--:|")
    over_usual = []
    over_faster = []
    for model in SETS[name].split():
        if is_onnx:
            times = race_onnx(folder / f"{model}.onnx", threads, seconds)
        else:
            times = race(folder / f"{model}.tflite", threads, seconds, with_openvino=name in SETS_WITH_OPENVINO)
        ours, usual, openvino = (times.get(each) for each in ("goldnn", "usual", "OpenVINO"))
        faster = min(usual, openvino or usual)
        over_usual.append(usual / ours)
        over_faster.append(faster / ours)
        cells = [f"{time * 1e3:.3g}" if time else "-" for time in (ours, usual, openvino)]
        cells += [f"{over_usual[-1]:.2f}x", f"{over_faster[-1]:.2f}x"]
        print("|", " | ".join([model, *cells]), "|", flush=True)
    means = (f"**{statistics.geometric_mean(column):.2f}x**" for column in (over_usual, over_faster))
    print("| **geometric mean** | | | |", " | ".join(means), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=PUBLIC_SETS)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each contender on each model")
    options = parser.parse_args()
    for threads in options.threads:
        for name in options.sets:
            print_table(options.folder, name, threads, options.seconds)


if __name__ == "__main__":
    main()
