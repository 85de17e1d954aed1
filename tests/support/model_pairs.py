"""The public models that come with their float originals, samples for them, and SQNRs from their own runtimes."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from PIL import Image
from tflite_files import invoke, reference

import goldnn

PHOTOS = ("cat.jpg", "parrot.jpg", "grace_hopper.bmp")


@dataclass(frozen=True)
class Pair:
    quantized: str
    floats: str
    pixels: tuple[float, float] | None = None
    """The real values of black and white, if it takes images."""


PAIRS = {
    "resnet8": Pair("models/resnet8_int8.tflite", "models/resnet8_float.tflite", (0, 255)),
    "vww": Pair("models/vww_int8.tflite", "models/vww_float.tflite", (0, 1)),
    "vit": Pair("recent/vit_int8.tflite", "recent/vit_float.tflite"),
    "bert": Pair("recent/bert_int8.tflite", "recent/bert_float.tflite"),
    "kws": Pair("onnx/kws_qdq.onnx", "onnx/kws_float.onnx"),
    "yunet": Pair("onnx/yunet_qdq_uint8.onnx", "onnx/yunet_float.onnx", (0, 255)),
    "vittrack": Pair("onnx/vittrack_qdq_a16w8.onnx", "onnx/vittrack_float.onnx", (-2, 2)),
}


def crop(shared, size, random):
    """A random part of one of the photographs."""
    photo = Image.open(shared / "models" / random.choice(PHOTOS)).convert("RGB")
    side = int(min(photo.size) * random.uniform(0.5, 1))
    left, top = (int(random.integers(length - side + 1)) for length in photo.size)
    return photo.resize(size, box=(left, top, left + side, top + side))


def samples(shared, pair, count, random):
    """Real values for each input, by its name: crops, or else noise within its range."""
    session = goldnn.Session(shared / pair.quantized, engine="reference")
    stacks = {}
    for port in session.inputs:
        shape = (count, *(size or 1 for size in port.shape))
        if pair.pixels:
            channels = shape.index(3, 2)
            size = [length for axis, length in enumerate(shape) if axis > 1 and axis != channels]
            crops = np.stack([crop(shared, size[::-1], random) for _ in range(count)])[:, None]
            values = np.interp(np.moveaxis(crops, -1, channels), (0, 255), pair.pixels).astype(np.float32)
        elif port.dtype.kind == "f" or port.quantization:
            least, greatest = _range_of_input(session, port)
            values = random.normal((least + greatest) / 2, (greatest - least) / 8, shape).clip(least, greatest)
            values = values.astype(np.float32)
        else:
            values = random.integers(0, 2 if "mask" in port.name else 1000, shape).astype(port.dtype)
        stacks[port.name] = values
    return stacks


def _range_of_input(session, port):
    first = next(
        tensor for tensor in (port.tensor, *session.graph.tensors) if tensor.is_quantized and tensor.value is None
    )
    return [(limit - first.zero_point) * first.scale for limit in first.limits]


def runtime_sqnrs(shared, pair, stacks, names):
    """From LiteRT's or onnxruntime's tensors. `names` maps the quantized model's to the float model's."""
    trace = _onnx_tensors if pair.quantized.endswith(".onnx") else _tflite_tensors
    own = trace(shared / pair.quantized, stacks, set(names))
    other = trace(shared / pair.floats, stacks, set(names.values()))
    sqnrs = {}
    for name, other_name in names.items():
        expected = np.ravel(other[other_name]).astype(np.float64)
        noise = np.sum((np.ravel(own[name]) - expected) ** 2)
        sqnrs[name] = 10 * np.log10(np.sum(expected**2) / noise) if noise else np.inf
    return sqnrs


def _tflite_tensors(path, stacks, names):
    """Each one's real values in each run."""
    interpreter = reference(path.read_bytes(), experimental_preserve_all_tensors=True)
    details = {each["name"]: each for each in interpreter.get_tensor_details()}
    traces = {name: [] for name in names}
    inputs = interpreter.get_input_details()
    for arrays in zip(*stacks.values(), strict=True):
        feeds = dict(zip(stacks, arrays, strict=True))
        invoke(interpreter, *(_stored(feeds.get(each["name"], arrays[0]), each) for each in inputs))
        for name, trace in traces.items():
            scale, zero_point = details[name]["quantization"]
            trace.append(_real(interpreter.get_tensor(details[name]["index"]), scale or 1, zero_point))
    return traces


def _real(stored, scale, zero_point):
    """In float32, as both runtimes dequantize."""
    return (stored.astype(np.float32) - np.float32(zero_point)) * np.float32(scale)


def _stored(values, details):
    scale, zero_point = details["quantization"]
    if not scale:
        return values
    steps = values / np.float32(scale)
    nearest = np.trunc(steps.astype(np.float64) + np.copysign(0.5, steps))
    limits = np.iinfo(details["dtype"])
    return (nearest + zero_point).clip(limits.min, limits.max).astype(details["dtype"])


def _onnx_tensors(path, stacks, names):
    model = onnx.load(path)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    quantizers = {node.output[0]: node for node in model.graph.node if node.op_type == "QuantizeLinear"}
    given = {output.name for output in model.graph.output}
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(names - given - stacks.keys())))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    traces = {name: [] for name in names}
    for arrays in zip(*stacks.values(), strict=True):
        feeds = dict(zip(stacks, arrays, strict=True))
        values = feeds | dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))
        for name, trace in traces.items():
            scale, zero_point = map(constants.get, quantizers[name].input[1:]) if name in quantizers else (1, 0)
            trace.append(_real(values[name], scale, zero_point))
    return traces
