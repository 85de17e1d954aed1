"""LiteRT's `Interpreter` and `CompiledModel`, so that a script moves to goldnn by changing its import."""

from typing import TYPE_CHECKING

from goldnn.lazy import lazy_exports
from goldnn.litert.interpreter import (
    DelegateError,
    Interpreter,
    LoadError,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)

if TYPE_CHECKING:
    from goldnn.litert.compiled_model import CompiledModel
    from goldnn.litert.options import CpuKernelMode, CpuOptions, Environment, GpuOptions, HardwareAccelerator, Options
    from goldnn.litert.tensor_buffer import TensorBuffer
else:
    _OPTIONS = ("CpuKernelMode", "CpuOptions", "Environment", "GpuOptions", "HardwareAccelerator", "Options")
    _HOMES = {"CompiledModel": "compiled_model", "TensorBuffer": "tensor_buffer", **dict.fromkeys(_OPTIONS, "options")}
    __getattr__ = lazy_exports(__name__, _HOMES)

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "DelegateError",
    "Environment",
    "GpuOptions",
    "HardwareAccelerator",
    "Interpreter",
    "LoadError",
    "OpResolverType",
    "Options",
    "SignatureRunner",
    "TensorBuffer",
    "load_delegate",
]
