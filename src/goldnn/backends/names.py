"""Back ends by name."""

import re
from importlib.metadata import entry_points
from importlib.util import find_spec

from goldnn.arithmetic import Profile
from goldnn.backends.command import Command
from goldnn.backends.native import Native
from goldnn.backends.onnxruntime import ONNXRuntime
from goldnn.backends.openvino import CPU, OpenVINO
from goldnn.backends.protocol import Backend
from goldnn.backends.runtimes import LiteRT, TFLiteMicro
from goldnn.errors import InputError, UnsupportedError

LITERT_RESOLVERS = {
    "litert": "AUTO",
    "litert-optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "litert-reference": "BUILTIN_REF",
}


def backend_named(name: str) -> Backend:
    kind, colon, argument = name.partition(":")
    if name in LITERT_RESOLVERS or (kind == "litert" and argument):
        _require_package("ai_edge_litert", "goldnn[litert]")
        return _with_delegate(argument) if argument else LiteRT(LITERT_RESOLVERS[name])
    if name == "tflm":
        _require_package("tflite_micro", "tflite-micro")
        return TFLiteMicro()
    if kind == "onnxruntime":
        _require_package("onnxruntime", "goldnn[onnxruntime]")
        return ONNXRuntime.of(*_with_settings(argument, "onnxruntime:PROVIDER"))
    if kind == "openvino":
        _require_package("openvino", "goldnn[openvino]")
        device, properties = _with_settings(argument, "openvino:DEVICE")
        return OpenVINO(device.upper() or CPU, properties)
    if kind == "native":
        return Native(Profile.of(argument) if argument else None)
    if kind == "command":
        return Command(argument)
    if kind == "timvx":
        from goldnn.backends.timvx import TimVX  # the other back ends need none of `vx`

        return TimVX.named(argument)
    plugins = entry_points(group="goldnn.backends")
    if kind not in plugins.names:
        known = [
            *LITERT_RESOLVERS,
            "litert:PATH",
            "tflm",
            "onnxruntime",
            "openvino",
            "native",
            "timvx:SDK",
            "command:TEMPLATE",
            *sorted(plugins.names),
        ]
        raise InputError(f"there is no back end {name!r}", fix=f"use one of {', '.join(known)}")
    backend: Backend = plugins[kind].load()(*([argument] if colon else []))
    return backend


def _with_delegate(argument: str) -> LiteRT:
    path, options = _with_settings(argument, "litert:PATH")
    if not path:
        raise InputError("the delegate's library is not named", fix="write litert:PATH,KEY=VALUE")
    return LiteRT(LITERT_RESOLVERS["litert-optimized"], path, options)


def _with_settings(argument: str, usage: str) -> tuple[str, dict[str, str]]:
    """The parts of `[NAME,]KEY=VALUE,...`. A key has no slash, so a path with an equals sign is still a name."""
    name, *settings = argument.split(",")
    if re.match(r"[\w.]+=", name):
        name, settings = "", [name, *settings]
    if loose := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"the option {loose[0]!r} has no value", fix=f"write {usage},KEY=VALUE")
    return name, dict(setting.split("=", 1) for setting in settings)


def _require_package(module: str, requirement: str) -> None:
    if find_spec(module) is None:
        raise UnsupportedError(f"this back end needs {module}", fix=f"pip install '{requirement}'")
