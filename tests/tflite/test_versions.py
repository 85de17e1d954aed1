"""Saved operators carry versions by which an old runtime can refuse them."""

from dataclasses import replace

import numpy as np
import pytest
import tflite_files as files
from tflite_files import constant, model, operator, pack, record, subgraph, tensor, unpack

import goldnn
from goldnn.cases.generator import catalogue, generate
from goldnn.data.sequences import Runs
from goldnn.diagnose.cutting import submodel
from goldnn.diagnose.reproducer.scramble import scrambled
from goldnn.diagnose.user_operators import user_operators
from goldnn.tflite import to_bytes
from goldnn.tflite.write.versions import FEATURES

KINDS = {number: kind for kind, number in vars(files.schema.BuiltinOperator).items() if kind.isupper()}
RESOLVERS = files.litert.OpResolverType.BUILTIN_REF, files.litert.OpResolverType.BUILTIN

# The other public models were quantized or changed after their versions were set, or predate today's numbering.
CONVERTED = {
    "models": """
        anomaly_int8 deeplabv3_uint8 dtln_dynamic dtln_lstm_int8 keyword_svdf_int8 kws_int8 kwt_transformer_float
        mobilenet_v2_int8 mobilenet_v2_uint8 movenet_int8 person_detector_int8 portrait_unet_int8 resnet8_float
        resnet8_int8 ssd_mobilenet_v1_uint8 vww_int8 wakeword_stream_int8
    """,
    "recent": """
        bert_dynamic bert_float bert_int8 convnext_float convnext_int8 gru_float lstm_dynamic lstm_stream_int8
        tcn_dynamic tcn_int8 unet_float unet_int8 vit_dynamic vit_float vit_int8 yolo_dynamic yolo_int8
    """,
}


def versions(content):
    """Each operator's kind and version, in order."""
    whole = unpack(content)
    codes = [whole.operatorCodes[step.opcodeIndex] for part in whole.subgraphs for step in part.operators]
    return [(KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)], code.version) for code in codes]


def as_new(content):
    graph = goldnn.load(content)
    for node in (node for part in graph.walk() for node in part.nodes):
        node.origin = replace(node.origin, version=None)
    return to_bytes(graph)


def with_versions(content, *numbers):
    """Each operator gets a code of its own."""
    whole = unpack(content)
    codes = whole.operatorCodes
    whole.operatorCodes = []
    for position, (step, version) in enumerate(zip(whole.subgraphs[0].operators, numbers, strict=True)):
        whole.operatorCodes.append(record("OperatorCode", **vars(codes[step.opcodeIndex]) | {"version": version}))
        step.opcodeIndex = position
    return pack(whole)


def test_each_operator_keeps_its_own_version():
    steps = operator("ADD", [0, 0], [1]), operator("ADD", [1, 1], [2]), operator("Own", [2], [3])
    content = with_versions(model(subgraph([tensor([3]) for _ in range(4)], [0], [3], *steps)), 4, 2, 7)
    assert versions(to_bytes(goldnn.load(content))) == [("ADD", 4), ("ADD", 2), ("CUSTOM", 7)]


def test_cut_and_scrambled_operators_keep_theirs():
    graph = goldnn.load(with_versions(files.classifier(), 1, 3, 12))
    part = submodel(graph, user_operators(graph)[1:])
    x = np.ones((1, 3, 3, 4), np.int8)
    profile = goldnn.Profile.of("litert")
    for each in (part, scrambled(part, Runs([[x]], is_sequence=False), profile, np.random.default_rng(0))[0]):
        assert versions(to_bytes(each)) == [("MEAN", 3), ("FULLY_CONNECTED", 12)]


def layer(kind, table, shape, scales, kinds=("FLOAT32", "INT8"), **options):
    x, out = (tensor(dims, kinds[0], scale=None if kinds[0] == "FLOAT32" else 1) for dims in ([1, 3, 3, 4], ()))
    stored = np.ones(shape, np.float32 if kinds[1] == "FLOAT32" else np.int8)
    weights = tensor(shape, kinds[1], stored.tobytes(), scale=scales)
    step = operator(kind, [0, 1], [2], table, **options)
    return model(subgraph([x, weights, out], [0], [2], step))


def dense(*arguments, **options):
    return layer("FULLY_CONNECTED", "FullyConnectedOptions", (2, 4), *arguments, **options)


def on(kind, type_, shape, *others, table=None, **options):
    scale = 1 if type_ in ("INT8", "INT16") else None
    x, out = (tensor(dims, type_, scale=scale) for dims in (shape, ()))
    step = operator(kind, [*range(len(others) + 1)], [len(others) + 1], table, **options)
    return model(subgraph([x, *others, out], [0], [len(others) + 1], step))


def converting(kind, *types):
    ends = [tensor([4], type_, scale=None if type_ == "FLOAT32" else 1) for type_ in types]
    return model(subgraph(ends, [0], [1], operator(kind, [0], [1])))


STRIDES = {"strideH": 1, "strideW": 1}
FLOATS = ("FLOAT32", "FLOAT32")
DILATED = {**STRIDES, "dilationHFactor": 2}
NEW_OPERATORS = [
    (1, dense(None, FLOATS)),
    (3, dense(1)),
    (4, dense(1, ("INT8", "INT8"))),
    (5, dense(1, keepNumDims=True)),
    (7, dense(1, ("INT16", "INT8"))),
    (9, dense(1, asymmetricQuantizeInputs=True)),
    (10, dense(1, ("INT8", "INT4"), keepNumDims=True)),
    (12, dense([1, 2], asymmetricQuantizeInputs=True)),
    (14, dense([1, 2], ("FLOAT32", "INT2"))),
    (5, on("EMBEDDING_LOOKUP", "INT32", [1], files.narrow([[1, 0, 1, 0]], "INT2"))),
    (7, converting("DEQUANTIZE", "INT2", "FLOAT32")),
    (8, converting("DEQUANTIZE", "UINT4", "FLOAT32")),
    (5, converting("QUANTIZE", "FLOAT32", "UINT4")),
    (8, converting("CAST", "FLOAT32", "INT2")),
    (2, layer("CONV_2D", "Conv2DOptions", (2, 1, 1, 4), 1, **STRIDES)),
    (5, layer("CONV_2D", "Conv2DOptions", (2, 1, 1, 4), [1, 2], **STRIDES)),
    (6, layer("CONV_2D", "Conv2DOptions", (2, 1, 1, 2), None, FLOATS, **STRIDES)),
    (2, layer("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", (1, 2, 2, 4), None, FLOATS, **DILATED)),
    (1, on("SUB", "FLOAT32", [2] * 5, constant(np.ones([2] * 5)))),
    (3, on("SUB", "FLOAT32", [2] * 5, constant([1, 2]))),
    (2, on("MUL", "INT8", [2], constant([1, 2], np.int8, scale=0.5))),
    (3, on("MUL", "INT8", [2], constant([1, 2], np.int8, scale=1))),
    (5, on("TRANSPOSE", "INT16", [2] * 5, constant(range(5), np.int32))),
    (6, on("TRANSPOSE", "INT16", [2] * 6, constant(range(6), np.int32))),
    (2, on("BROADCAST_TO", "FLOAT32", [1], constant([2], np.int32))),
]


@pytest.mark.parametrize(("version", "content"), NEW_OPERATORS, ids=[versions(c)[0][0] for _, c in NEW_OPERATORS])
def test_new_operator_gets_the_version_of_its_newest_feature(version, content):
    assert versions(as_new(content)) == [(versions(content)[0][0], version)]


@pytest.mark.parametrize("path", [f"{folder}/{name}" for folder in CONVERTED for name in CONVERTED[folder].split()])
def test_new_operators_get_the_versions_that_the_converter_gave(shared, path):
    """A converter gives all operators of a kind the highest version among them."""
    content = (shared / f"{path}.tflite").read_bytes()
    theirs = dict(sorted(versions(content)))
    ours = dict(sorted(versions(as_new(content))))
    assert {kind: ours[kind] for kind in theirs} == theirs


@pytest.mark.parametrize("resolver", RESOLVERS)
def test_litert_has_every_version_of_the_table(resolver):
    whole = unpack(model(subgraph([tensor()], [0], [0])))
    numbers = {kind: number for number, kind in KINDS.items()}
    whole.operatorCodes = [
        record("OperatorCode", builtinCode=numbers[kind], version=version)
        for kind, features in FEATURES.items()
        for version in features
    ]
    interpreter = files.litert.Interpreter(model_content=pack(whole), experimental_op_resolver_type=resolver)
    assert interpreter.num_subgraphs() == 1


def test_generated_cases_have_versions_that_litert_loads():
    written = set()
    for kind, type_ in catalogue():
        content = to_bytes(generate(kind, type_, 0))
        written.update(versions(content))
        for resolver in RESOLVERS:
            files.litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    assert {("CONV_2D", 3), ("SOFTMAX", 3), ("SVDF", 3), ("DEQUANTIZE", 2)} <= written
