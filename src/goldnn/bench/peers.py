"""Other runtimes in this process, each as the calls that its user pays for one run."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from goldnn.arithmetic import Array
from goldnn.backends import Device
from goldnn.backends.names import LITERT_RESOLVERS
from goldnn.errors import InputError, UnsupportedError, require_among
from goldnn.formats import Model, ModelFile

Call: TypeAlias = Callable[[], Sequence[Array]]

_ONNXRUNTIME_ERRORS_ONLY = 3


def peer_call(name: str, model: Model, inputs: Sequence[Array], threads: int) -> Call:
    """LiteRT and onnxruntime have their defaults, and OpenVINO is held to float32 as its back end is."""
    require_among(name, [*LITERT_RESOLVERS, "onnxruntime", "openvino"], "runtime")
    device = Device(f"openvino:INFERENCE_NUM_THREADS={threads}" if name == "openvino" else name)
    file = ModelFile.of(model, device.formats)
    if not file.is_among(device.formats):
        raise UnsupportedError(f"{name} takes no {file.format.suffix} models").at(file.name)
    if name in LITERT_RESOLVERS:
        return litert_call(file.content, inputs, threads, LITERT_RESOLVERS[name])
    if name == "onnxruntime":
        return _onnxruntime_call(file.content, inputs, threads)
    with device:  # it crashes on some models, which must not end this process
        device.run(file, inputs)
    return partial(device.backend.load(file.content), inputs)


def litert_call(model: bytes, inputs: Sequence[Array], threads: int, resolver: str = "AUTO") -> Call:
    """LiteRT's default resolver uses XNNPACK."""
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError as error:
        raise InputError("LiteRT is not installed", fix="install goldnn's `litert` extra") from error
    try:
        interpreter = Interpreter(
            model_content=model, num_threads=threads, experimental_op_resolver_type=OpResolverType[resolver]
        )
        feeds = [(port["index"], array) for port, array in zip(interpreter.get_input_details(), inputs, strict=True)]
        for index, array in feeds:
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise UnsupportedError(f"LiteRT refuses the model: {error}") from error
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def run() -> list[Array]:
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def _onnxruntime_call(model: bytes, inputs: Sequence[Array], threads: int) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONNXRUNTIME_ERRORS_ONLY
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
        session.run(None, feeds)
    except Exception as error:  # its errors share no other base class
        raise UnsupportedError(f"onnxruntime refuses the model: {error}") from error
    return partial(session.run, None, feeds)
