"""The suite lets quantized results be one off. These tests do not.

Each checksum is of the outputs that Android 13's CpuExecutor, built with LiteRT's portable kernels, gave for the
models below: the suite's own, with random values, scales and zero points. The two operations that sort boxes are left
out, because that sort is not stable.
"""

import math
import random
import re
import zlib

import numpy as np
import pytest
from manual import Page
from nnapi_models import small_records

import goldnn
from goldnn.nnapi import OperationCode
from goldnn.specs.record import DTYPES

CHECKSUMS = {
    "ADD": 0xDAECCC5D,
    "ARGMAX": 0x836C01B8,
    "AVERAGE_POOL_2D": 0xC8A46B1A,
    "AXIS_ALIGNED_BBOX_TRANSFORM": 0xDD31958F,
    "BATCH_MATMUL": 0x42E8EC78,
    "CAST": 0x499BBC62,
    "CONCATENATION": 0x34DD7695,
    "CONV_2D": 0x0FD7A232,
    "DEPTHWISE_CONV_2D": 0xE40327F3,
    "DEQUANTIZE": 0x830E8E47,
    "EQUAL": 0xC07DE4E9,
    "FULLY_CONNECTED": 0xF4C824BB,
    "GROUPED_CONV_2D": 0x04333EAC,
    "HARD_SWISH": 0x75421A74,
    "HEATMAP_MAX_KEYPOINT": 0x266BF1A0,
    "L2_NORMALIZATION": 0x50CBD606,
    "LESS": 0xB0D7AC79,
    "LOGISTIC": 0x8F044A96,
    "MAXIMUM": 0x22FAAB4D,
    "MAX_POOL_2D": 0x653398BF,
    "MEAN": 0x4159181C,
    "MUL": 0xE07262F1,
    "PAD": 0x70013ECC,
    "PRELU": 0xC22E3482,
    "QUANTIZE": 0x91D77DAC,
    "QUANTIZED_16BIT_LSTM": 0x62853157,
    "QUANTIZED_LSTM": 0x00DB2F37,
    "RELU1": 0xB58D11BA,
    "RELU6": 0x982950F8,
    "RESIZE_BILINEAR": 0xC45014F1,
    "RESIZE_NEAREST_NEIGHBOR": 0x26B59A85,
    "ROI_ALIGN": 0x8558E1B0,
    "ROI_POOLING": 0xA807FE8C,
    "RSQRT": 0x0E05C6BF,
    "SELECT": 0x54D2E7AD,
    "SOFTMAX": 0x16ABCFF2,
    "SPACE_TO_BATCH_ND": 0xBF63DFB2,
    "SUB": 0x6EB7D54C,
    "TANH": 0x39AEA019,
    "TOPK_V2": 0x5168151A,
    "TRANSPOSE_CONV_2D": 0x618C0EFE,
}
MODELS_EACH = 24

BYTES = {"TENSOR_QUANT8_ASYMM": 0, "TENSOR_QUANT8_ASYMM_SIGNED": -128}
WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D", "TRANSPOSE_CONV_2D", "FULLY_CONNECTED"}
FIXED_OUTPUT = {"L2_NORMALIZATION", "LOGISTIC", "SOFTMAX", "TANH", "QUANTIZED_16BIT_LSTM"}
ANY_SCALES = {"ADD", "SUB", "MUL", "PRELU", "MAXIMUM", "SELECT", "CONCATENATION", "HARD_SWISH", "RSQRT", *WEIGHTED}


def float32(number):
    return float(np.float32(number))


def with_random_values(rng, operand):
    dtype = DTYPES[operand.type]
    size = math.prod(operand.dims)
    if dtype.itemsize == 1:
        raw = np.frombuffer(rng.randbytes(size), np.uint8)
        return operand._replace(data=raw > 127 if dtype.kind == "b" else raw.view(dtype))
    if dtype.kind == "f":  # fortieths, so that many are ties
        return operand._replace(data=np.array([int(rng.random() * 800 - 400) / 40 for _ in range(size)], dtype))
    return operand._replace(data=np.resize(operand.data, size))


def randomized(rng, record):
    (operation,) = record.main.operations
    operands = list(record.main.operands)
    tensors = [n for n in operation.inputs + operation.outputs if operands[n].is_tensor and not operands[n].is_omitted]
    can_grow = len({operands[n].dims for n in tensors}) == 1
    # Round scales put many results exactly between two steps.
    round_scales = rng.random() < 0.3
    drawn = {}
    for number in tensors:
        operand = operands[number]
        is_output = number in operation.outputs
        if can_grow:
            operand = operand._replace(dims=(*operand.dims[:-1], 40))
        if operand.type in BYTES and not (operation.name in FIXED_OUTPUT and (is_output or "LSTM" in operation.name)):
            scale = int(1 + rng.random() * 10) / 20 if round_scales else 0.005 + rng.random() * rng.random() / 2
            key = number if operation.name in ANY_SCALES else (operand.scale, operand.zero_point)
            scale, zero_point = drawn.setdefault(
                key, (float32(scale), BYTES[operand.type] + int(64 + rng.random() * 128))
            )
            operand = operand._replace(scale=scale, zero_point=zero_point)
        operands[number] = operand._replace(dims=()) if is_output else with_random_values(rng, operand)
    if operation.name in {*WEIGHTED, "MUL", "BATCH_MATMUL"}:
        x, weights = (operands[number] for number in operation.inputs[:2])
        product = x.scale * (weights.scale or weights.channel_quant.scales[0])
        headroom = 100 if round_scales else 2 + rng.random() * 300
        operands[tensors[-1]] = operands[tensors[-1]]._replace(scale=float32(product * headroom))
        if operation.name in WEIGHTED:
            operands[tensors[2]] = operands[tensors[2]]._replace(scale=float32(x.scale * weights.scale))
    return record.with_main(record.main._replace(operands=tuple(operands)))


def models(shared, name):
    examples = [
        record
        for record in small_records(shared)
        if [operation.name for operation in record.main.operations] == [name]
        and any(operand.type in BYTES for operand in record.operands)
        # Android refuses a tiny product of beta and scale.
        and (name != "SOFTMAX" or record.main.operands[record.main.operations[0].inputs[1]].data[0] > 1e-3)
    ]
    rng = random.Random(name)
    return [randomized(rng, examples[int(rng.random() * len(examples))]) for _ in range(MODELS_EACH)]


def checksum(outputs):
    return zlib.crc32(b"".join(array.tobytes() for arrays in outputs for array in arrays))


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("name", CHECKSUMS)
def test_random_quantized_models_give_androids_bytes(shared, name, engine):
    outputs = (goldnn.Session(record, engine=engine).run(*record.main.feed) for record in models(shared, name))
    assert checksum(outputs) == CHECKSUMS[name]


def test_the_manual_claims_these_checksums_and_no_more():
    manual = " ".join(Page("arithmetic.md").text.split())
    count, listed = re.search(r"The (\d+) operations are: (.*?)\.", manual).groups()
    assert re.findall(r"`(\w+)`", listed) == list(CHECKSUMS)
    assert {count, *re.findall(r"(\d+) (?:CRC-32 )?checksums", manual)} == {str(len(CHECKSUMS))}
    assert f"{MODELS_EACH} models of one operation" in manual
    assert f"the other {len(OperationCode) - len(CHECKSUMS)} operations" in manual
