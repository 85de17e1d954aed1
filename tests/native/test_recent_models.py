"""What today's converters write runs wholly as machine code, and agrees with LiteRT on both engines."""

from dataclasses import replace

import numpy as np
import pytest
from tflite_files import invoke, litert, pack, reference, unpack

import goldnn
from goldnn.data import random_input
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.targets import TARGETS
from goldnn.ops import contraction_of

MODELS = """
    bert_dynamic bert_float bert_int8 convnext_float convnext_int8 decoder_int16x8 decoder_int2_dynamic
    decoder_int4_blockwise decoder_int8 gru_float lstm_dynamic lstm_stream_int8 mish_cnn_int16x8 tcn_dynamic tcn_int8
    torch_vit_int4_dynamic unet_float unet_int8 vit_dynamic vit_float vit_int8 yolo_dynamic yolo_int16x8 yolo_int8
"""
LEAST_INDEX_LIMIT = 128
"""Every model takes tokens and positions under this."""
FLOAT_ERROR = 1e-4
"""As a share of a tensor's range."""


def valid_input(port, rng):
    if port.dtype != np.int32:
        return random_input(port, rng)
    return rng.integers(2 if "mask" in port.name else LEAST_INDEX_LIMIT, size=port.shape, dtype=np.int32)


def litert_outputs(path, inputs, also):
    """The model's outputs, and then the tensors in `also`."""
    content = path.read_bytes()
    model = unpack(content)
    for buffer in (buffer for buffer in model.buffers if buffer.size):  # those that lie after the flatbuffer
        buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    main = model.subgraphs[0]
    main.outputs = [*main.outputs, *(tensor.index for tensor in also)]
    if "blockwise" not in path.name:
        return invoke(reference(pack(model)), *inputs)
    default = litert.Interpreter(model_content=pack(model))  # the reference kernels refuse it
    default.allocate_tensors()
    return invoke(default, *inputs)


def cut_before_dynamic_layers(graph):
    """One flipped rounding would spread through all later layers, so each such layer's input is fed and checked."""
    layers = [node for node in graph.nodes if contraction_of(node) and node.operands[1].is_quantized]
    cut = dict.fromkeys(node.operands[0] for node in layers if node.operands[0].is_float)
    fed = {x: x.blank().shaped(x.usual_dims) for x in cut if x not in graph.inputs}
    nodes = [
        replace(node, inputs=(fed.get(node.inputs[0], node.inputs[0]), *node.inputs[1:])) if node in layers else node
        for node in graph.nodes
    ]
    return replace(graph, inputs=[*graph.inputs, *fed.values()], outputs=[*graph.outputs, *fed], nodes=nodes), [*fed]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", MODELS.split())
def test_is_native_and_agrees_with_litert(shared, name):
    path = shared / "recent" / f"{name}.tflite"
    graph = goldnn.load(path)
    rng = np.random.default_rng(0)
    inputs = [valid_input(port, rng) for port in goldnn.Session(graph, engine="reference").inputs]
    graph, cut = cut_before_dynamic_layers(graph)
    expected = litert_outputs(path, inputs, also=cut)
    inputs += expected[len(expected) - len(cut) :]

    native = goldnn.Session(graph, threads=1)
    for session in (native, goldnn.Session(graph, engine="reference")):
        for actual, wanted in zip(session.run(*inputs), expected, strict=True):
            error = FLOAT_ERROR * np.ptp(wanted) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, wanted, 0, error, strict=True)
    assert not native.program().declined
    assert not partition(rewrite(native.program().graph), TARGETS["neon-dot"], 1).declined


@pytest.mark.parametrize(("name", "left"), [("movenet_int8", []), ("ssd_mobilenet_v1_uint8", ["detect"])])
def test_only_detection_post_processing_is_left_to_numpy(shared, name, left):
    session = goldnn.Session(shared / "models" / f"{name}.tflite", threads=1)
    assert [node.op for node in session.program().declined] == left
