"""onnxruntime's `InferenceSession`, so that a script moves to goldnn by changing its import."""

from goldnn.onnx.description import ModelMetadata, NodeArg
from goldnn.onnx.inference_session import InferenceSession, get_available_providers, get_device
from goldnn.onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
