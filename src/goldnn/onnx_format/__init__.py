"""The .onnx format. Importing this package imports nothing of the `onnx` package: the first such file does."""

from goldnn.onnx_format.file_format import ONNX

__all__ = ["ONNX"]
