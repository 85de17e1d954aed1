"""onnxruntime, on the CPU or with a vendor's execution provider. It is imported only in the child process."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from goldnn.arithmetic import Array
from goldnn.backends.protocol import LoadedModel
from goldnn.errors import InputError, UnsupportedError

CPU = "CPU"
_SUFFIX = "ExecutionProvider"
_ERRORS_ONLY = 3

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

STABLE_CONFIG = {
    # Otherwise a group with int8 activations stays in floats if its input has a second reader.
    "session.qdqisint8allowed": "1",
    # Otherwise the activations of a MatMul with 16-bit activations or int4 weights are cut to 8 bits.
    "session.qdq_matmulnbits_accuracy_level": "1",
}

_UNSIGNED_WEIGHTS = {"session.x64quantprecision": "1"}
"""Otherwise x86 without VNNI saturates each pair of uint8 by int8 products to 16 bits."""


@dataclass(frozen=True)
class ONNXRuntime:
    provider: str = CPU
    provider_options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    """Session config entries, beside or instead of the stable ones."""
    optimization: str = "all"

    formats = ("onnx",)

    @classmethod
    def of(cls, provider: str, settings: Mapping[str, str]) -> Self:
        """A key with a dot is a session config entry, and any other but `optimization` is the provider's."""
        provider = provider.removesuffix(_SUFFIX) or CPU
        config = {key: value for key, value in settings.items() if "." in key}
        options = {key: value for key, value in settings.items() if key not in config}
        level = options.pop("optimization", "all")
        if level not in LEVELS:
            raise InputError(f"there is no optimization {level!r}", fix=f"use one of {', '.join(LEVELS)}")
        if options and provider.upper() == CPU:  # onnxruntime would pass over a misspelt key
            fix = "give optimization=LEVEL, or a config entry such as session.qdqisint8allowed=0"
            raise InputError(f"the CPU provider has no option {next(iter(options))!r}", fix)
        return cls(provider, options, config, level)

    @property
    def is_exclusive(self) -> bool:
        return self.provider.upper() != CPU

    def load(self, model: bytes) -> LoadedModel:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # some Windows builds do not read the variable
        provider = self._among(onnxruntime.get_available_providers())

        def session_with(config: Mapping[str, str]) -> Any:
            options = self._session_options(onnxruntime, config)
            providers = [(provider, dict(self.provider_options))]
            return onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)

        try:
            session = session_with(STABLE_CONFIG | _UNSIGNED_WEIGHTS)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            session = session_with(STABLE_CONFIG)  # int8 activations take only int8 weights, and never saturate
        if self.is_exclusive:
            _require_part(session, provider)
        names = [port.name for port in session.get_inputs()]

        def run(inputs: Sequence[Array]) -> list[Array]:
            outputs: list[Array] = session.run(None, dict(zip(names, inputs, strict=True)))
            return outputs

        return run

    def _among(self, available: Sequence[str]) -> str:
        for name in available:
            if name.lower() == (self.provider + _SUFFIX).lower():
                return name
        fix = (
            f"install a build that has it, or use one of {', '.join(name.removesuffix(_SUFFIX) for name in available)}"
        )
        raise InputError(f"this onnxruntime has no execution provider {self.provider!r}", fix)

    def _session_options(self, onnxruntime: Any, config: Mapping[str, str]) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ERRORS_ONLY
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[self.optimization])
        for key, value in {**config, **self.config, "session.record_ep_graph_assignment_info": "1"}.items():
            options.add_session_config_entry(key, value)
        return options


def _require_part(session: Any, provider: str) -> None:
    """Otherwise the CPU would answer in the provider's name."""
    if provider not in session.get_providers():
        raise InputError(f"onnxruntime could not start {provider}", fix="check its libraries and its options")
    if all(part.ep_name != provider for part in session.get_provider_graph_assignment_info()):
        raise UnsupportedError(f"{provider} took none of the model's operators")
