"""OpenVINO, on any of its devices. It is imported only in the child process."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldnn.arithmetic import Array
from goldnn.backends.protocol import LoadedModel
from goldnn.errors import InputError
from goldnn.formats import ModelFile

CPU = "CPU"

# By default it may compute in bfloat16, and quantize the activations of layers with quantized weights.
_ON_CPU = {
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "INFERENCE_NUM_THREADS": "1",
}


def import_without_telemetry() -> Any:
    """Importing OpenVINO reports to its maker, unless its telemetry package cannot be imported."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@dataclass(frozen=True)
class OpenVINO:
    device: str = CPU
    properties: Mapping[str, str] = field(default_factory=dict)

    formats = ("onnx", "tflite")

    @property
    def is_exclusive(self) -> bool:
        return self.device != CPU

    def load(self, model: bytes) -> LoadedModel:
        core = import_without_telemetry().Core()
        self._check_settings(core)
        properties = {"PERFORMANCE_HINT": "LATENCY", **(_ON_CPU if self.device == CPU else {}), **self.properties}
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, f"model{ModelFile(model).format.suffix}")  # it reads .tflite only from a file
            path.write_bytes(model)
            compiled = core.compile_model(core.read_model(path), self.device, properties)
        request = compiled.create_infer_request()

        def run(inputs: Sequence[Array]) -> list[Array]:
            request.infer(list(inputs), share_outputs=True)
            return [tensor.data.copy() for tensor in request.output_tensors]

        return run

    def _check_settings(self, core: Any) -> None:
        """A wrong one is the user's mistake, and must not count as a model that was refused."""
        devices = core.available_devices
        if not any(self.device in (name, name.partition(".")[0]) for name in devices):
            raise InputError(f"OpenVINO has no device {self.device!r}", fix=f"use one of {', '.join(devices)}")
        try:
            core.set_property(self.device, dict(self.properties))
        except RuntimeError as error:
            raise InputError(f"OpenVINO does not take its properties: {str(error).strip().splitlines()[-1]}") from error
