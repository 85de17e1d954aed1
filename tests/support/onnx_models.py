"""The public ONNX models, and inputs in the ranges for which they were quantized."""

import numpy as np
from PIL import Image

_UNIT = (0, 255)
_STANDARDIZED = (116, 58)
_PIXELS = (0, 1)
_SIGNAL = None

MODELS = {
    "kws_qdq": _SIGNAL,
    "kws_qoperator": _SIGNAL,
    "kws_float": _SIGNAL,
    "person_qoperator": _UNIT,
    "shufflenet_v2_qoperator": _STANDARDIZED,
    "resnet18_qdq_int8": _STANDARDIZED,
    "retinaface_qdq_pow2": (115, 1),
    "yunet_qdq_uint8": _PIXELS,
    "yunet_float": _PIXELS,
    "yolox_nano_qoperator": _PIXELS,
    "sinet_qdq_u8s8": (114, 255 * 64),
    "vittrack_qdq_a16w8": _STANDARDIZED,
    "vittrack_dynamic": _STANDARDIZED,
    "vittrack_int4_blocked": _STANDARDIZED,
    "vittrack_float": _STANDARDIZED,
    "minilm_int4_nbits": _SIGNAL,
    "silero_vad_dynamic": _SIGNAL,
}
"""For a model of images, what is taken off the pixels and what they are then divided by."""

EXACT = [name for name in MODELS if "qoperator" in name or name.startswith(("kws_q", "resnet", "retina", "yunet_q"))]
"""No float sum leads to one of their integers, unless it is exact."""
FLOAT = [name for name in MODELS if "float" in name or "int4" in name]

_TOKENS = (1, 16)
_VOCABULARY = 30_000


def _input(port, normalization, shared):
    generator = np.random.default_rng(0)
    if port.dtype == np.int64:
        return generator.integers(_VOCABULARY, size=_TOKENS) if port.name == "input_ids" else np.ones(_TOKENS, np.int64)
    shape = [size or 1 for size in port.dims]
    if normalization is _SIGNAL:
        return generator.uniform(0, 20, shape).astype(np.float32)
    mean, deviation = normalization
    pixels = np.asarray(Image.open(shared / "models" / "parrot.jpg").resize(shape[:1:-1]), np.float32)
    return np.ascontiguousarray((pixels.transpose(2, 0, 1)[None] - mean) / deviation)


def noise(shape):
    """Pixels that depend on no image decoder."""
    return np.random.default_rng(0).integers(256, size=shape).astype(np.float32)


def inputs_of(name, graph, shared):
    return {port.name: _input(port, MODELS[name], shared) for port in graph.inputs}


def quantized_tensors(graph):
    """Those of the model's own that are computed."""
    results = (tensor for node in graph.nodes for tensor in node.outputs)
    return [tensor for tensor in results if tensor.is_quantized and tensor.index is not None]
