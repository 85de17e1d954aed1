"""LiteRT's `Interpreter` and `CompiledModel`, so that a script moves to goldnn by changing its import."""

from goldnn.litert.compiled_model import CompiledModel
from goldnn.litert.interpreter import (
    DelegateError,
    Interpreter,
    LoadError,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)
from goldnn.litert.options import CpuKernelMode, CpuOptions, Environment, GpuOptions, HardwareAccelerator, Options
from goldnn.litert.tensor_buffer import TensorBuffer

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
