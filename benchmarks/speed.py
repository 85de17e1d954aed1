"""goldnn against XNNPACK and OpenVINO on public models, with exactness checked in the same run.

    python benchmarks/speed.py MODELS_FOLDER [--threads 1 2] [--sets quantized float other]
    python benchmarks/speed.py RECENT_FOLDER --sets recent
    python benchmarks/speed.py FAULTS_FOLDER --sets faults

Needs LiteRT. OpenVINO takes part if it is installed; uninstall openvino-telemetry, which it brings along.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
from peers import openvino_call, valid_input, verify

import goldnn
from goldnn.bench import litert_call, medians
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
}
PUBLIC_SETS = ["quantized", "float", "other"]
SETS_WITH_OPENVINO = ["quantized", "float", "recent"]
# In these, one flipped rounding of a dynamic range spreads, so the tests check them layer by layer instead.
UNVERIFIED = """
    bert_dynamic decoder_int2_dynamic decoder_int4_blockwise torch_vit_int4_dynamic vit_dynamic yolo_dynamic
"""


def race(path, threads, seconds, with_openvino):
    content = path.read_bytes()
    session = goldnn.Session(content, threads=threads)
    generator = np.random.default_rng(0)
    inputs = [valid_input(port, generator) for port in session.inputs]
    if path.stem not in UNVERIFIED.split():
        verify(session.run(*inputs), litert_call(content, inputs, 1, "BUILTIN_REF")(), path.name)
    contenders = {"goldnn": lambda: session.run(*inputs), "XNNPACK": litert_call(content, inputs, threads)}
    if with_openvino and (call := openvino_call(path, inputs, threads, in_float32="float" in path.stem)):
        contenders["OpenVINO"] = call
    return medians(contenders, seconds, threads)


def print_table(folder, name, threads, seconds):
    print(f"\nThe {name} set, threads: {threads}, target: {host_target().name}. Times are in milliseconds.\n")
    print("| Model | goldnn | XNNPACK | OpenVINO | Over XNNPACK | Over the faster |\n|---|--:|--:|--:|--:|--:|")
    over_xnnpack = []
    over_faster = []
    for model in SETS[name].split():
        times = race(folder / f"{model}.tflite", threads, seconds, with_openvino=name in SETS_WITH_OPENVINO)
        ours, xnnpack, openvino = (times.get(each) for each in ("goldnn", "XNNPACK", "OpenVINO"))
        faster = min(xnnpack, openvino or xnnpack)
        over_xnnpack.append(xnnpack / ours)
        over_faster.append(faster / ours)
        cells = [f"{time * 1e3:.3g}" if time else "-" for time in (ours, xnnpack, openvino)]
        cells += [f"{over_xnnpack[-1]:.2f}x", f"{over_faster[-1]:.2f}x"]
        print("|", " | ".join([model, *cells]), "|", flush=True)
    means = (f"**{statistics.geometric_mean(column):.2f}x**" for column in (over_xnnpack, over_faster))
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
