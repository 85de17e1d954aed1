"""onnxruntime's `InferenceSession`, as a layer over a `Session`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError, ModelError
from goldnn.files import PathLike
from goldnn.onnx.description import ModelMetadata, NodeArg, describe
from goldnn.onnx.options import GraphOptimizationLevel, RunOptions, SessionOptions
from goldnn.session import Engine, Session
from goldnn.warm_start import KeyedModel, read_keyed, remembered

if TYPE_CHECKING:
    from goldnn.arithmetic import Profile

_CPU = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


class InferenceSession:
    """Any providers are accepted, and the CPU computes. `engine`, `arithmetic` and `deadline` are a `Session`'s."""

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[object] | None = None,
        *,
        engine: Engine = "native",
        arithmetic: "Profile | str | None" = None,
        deadline: float | None = None,
        **ignored: object,
    ) -> None:
        file, key = read_keyed(path_or_bytes)
        if remembered(key, "format", lambda: file.format.name) != "onnx":
            raise ModelError(f"it is a {file.format.suffix} model", fix="open it with goldnn.Session").at(file.name)
        self._options = sess_options or SessionOptions()
        if (
            arithmetic is None
            and int(self._options.graph_optimization_level) < GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        ):
            arithmetic = _without_folding(file.format.profile)
        threads = self._options.intra_op_num_threads or None
        model = KeyedModel(file.name, key, file.to_graph)
        self._session = Session(model, engine=engine, threads=threads, arithmetic=arithmetic, deadline=deadline)
        self._description = remembered(key, "description", lambda: describe(file.content, self._session))
        self._types = {port.name: port.dtype for port in self._session.inputs}
        self._positions = {port.name: position for position, port in enumerate(self._session.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """The outputs with these names, or with none, all of them."""
        if input_feed.keys() != self._types.keys():
            raise InputError(f"the model takes the inputs {list(self._types)}, but got {list(input_feed)}")
        inputs = []
        for name, dtype in self._types.items():
            given = input_feed[name]
            inputs.append(np.array(given, dtype) if isinstance(given, list) else given)
        outputs = self._session.run(*inputs)
        if not output_names:
            return outputs
        try:
            return [outputs[self._positions[name]] for name in output_names]
        except KeyError:
            problem = f"the model has the outputs {list(self._positions)}, but was asked for {output_names!r}"
            raise InputError(problem) from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since an input that has an initializer is compiled as a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Sequence[object] | None = None, provider_options: Sequence[object] | None = None
    ) -> None:
        """The CPU still computes."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    disable_fallback = enable_fallback


def _without_folding(name: str) -> "Profile":
    """Unlike the profile `onnx`, it keeps onnxruntime's rules for operators such as QLinearConv."""
    from goldnn.arithmetic import Folds, Profile

    profile = Profile.of(name)
    return replace(profile, rules={key: replace(rule, folds=Folds.NEVER) for key, rule in profile.rules.items()})
