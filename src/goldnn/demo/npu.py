"""A make-believe NPU for goldnn's tutorial. It runs int8 .tflite models in NumPy, and shares no code with goldnn.

    python npu.py FOLDER [--fixed]

It reads model.tflite and input0.bin, input1.bin... in the folder, and writes output0.bin, output1.bin... there.
It rounds in its own way, and unless it is --fixed, it has a fault.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

MULTIPLIER_BITS = 10
UNSUPPORTED_STATUS = 77
TYPES = {tflite.TensorType.INT8: np.int8, tflite.TensorType.INT32: np.int32}
ACTIVATION_BOUNDS: dict[int, Any] = {
    tflite.ActivationFunctionType.NONE: (-np.inf, np.inf),
    tflite.ActivationFunctionType.RELU: (0, np.inf),
    tflite.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    tflite.ActivationFunctionType.RELU6: (0, 6),
}


class Unsupported(Exception):
    pass


class Tensor:
    def __init__(self, model: Any, table: Any) -> None:
        if table.Type() not in TYPES or not table.Quantization():
            raise Unsupported("it takes only quantized int8")
        self.name = (table.Name() or b"").decode()
        self.shape = tuple(table.ShapeAsNumpy())
        self.scales = table.Quantization().ScaleAsNumpy().astype(np.float64)
        self.zero_point = int(table.Quantization().ZeroPoint(0))
        self.dtype = TYPES[table.Type()]
        buffer = model.Buffers(table.Buffer())
        if buffer.DataLength():
            self.fill(buffer.DataAsNumpy().tobytes())

    def fill(self, content: bytes) -> None:
        self.stored = np.frombuffer(content, self.dtype).reshape(self.shape).astype(np.int64)

    def to_bytes(self) -> bytes:
        return self.stored.astype(self.dtype).tobytes()


def rescale(sums: Array, multipliers: Array) -> Array:
    """The hardware keeps only a multiplier's first bits, and rounds the product once, with ties to even."""
    fractions, exponents = np.frexp(multipliers)
    mantissas = np.floor(fractions * 2**MULTIPLIER_BITS)
    rounded: Array = np.rint(np.ldexp(sums * mantissas, exponents - MULTIPLIER_BITS))
    return rounded


def windows(image: Array, size: tuple[int, int], options: Any, result: Tensor, fill: int) -> Array:
    """As [batch, row, column, channel, row in the window, column in the window]."""
    strides = options.StrideH(), options.StrideW()
    reach = (np.array(result.shape[1:3]) - 1) * strides + size
    padding = [(total // 2, total - total // 2) for total in np.maximum(reach - image.shape[1:3], 0)]
    padded = np.pad(image, [(0, 0), *padding, (0, 0)], constant_values=fill)
    return sliding_window_view(padded, size, axis=(1, 2))[:, :: strides[0], :: strides[1]]


def activate(values: Array, options: Any, result: Tensor) -> Array:
    steps = np.float32(ACTIVATION_BOUNDS[options.FusedActivationFunction()]) / np.float32(result.scales)
    low, high = np.trunc(steps + np.copysign(0.5, steps)) + result.zero_point
    return values.clip(low, high)


class Npu:
    def __init__(self, content: bytes, *, is_fixed: bool = False) -> None:
        self.model = tflite.Model.GetRootAs(content)
        self.graph = self.model.Subgraphs(0)
        self.tensors = [Tensor(self.model, self.graph.Tensors(n)) for n in range(self.graph.TensorsLength())]
        self.inputs = [self.tensors[n] for n in self.graph.InputsAsNumpy()]
        self.outputs = [self.tensors[n] for n in self.graph.OutputsAsNumpy()]
        self.is_fixed = is_fixed

    def run(self, inputs: list[bytes]) -> list[Tensor]:
        """Gives each operator's result."""
        for tensor, content in zip(self.inputs, inputs, strict=True):
            tensor.fill(content)
        return [self.execute(self.graph.Operators(n)) for n in range(self.graph.OperatorsLength())]

    def execute(self, operator: Any) -> Tensor:
        kernels: dict[str, tuple[Any, Any]] = {
            "CONV_2D": (self.conv, tflite.Conv2DOptions),
            "FULLY_CONNECTED": (self.dense, tflite.FullyConnectedOptions),
            "AVERAGE_POOL_2D": (self.average_pool, tflite.Pool2DOptions),
        }
        kind = tflite.opcode2name(self.model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        if kind not in kernels:
            raise Unsupported(f"it has no {kind}")
        kernel, options_type = kernels[kind]
        options = options_type()
        options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
        operands = [self.tensors[n] for n in operator.InputsAsNumpy() if n >= 0]
        result: Tensor = self.tensors[operator.Outputs(0)]
        result.stored = np.clip(kernel(options, result, *operands), -128, 127).astype(np.int64).reshape(result.shape)
        return result

    def conv(self, options: Any, result: Tensor, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Array:
        if options.DilationHFactor() > 1 or options.DilationWFactor() > 1 or weights.shape[3] != x.shape[3]:
            raise Unsupported("it has no dilation and no groups")
        fill = x.zero_point if self.is_fixed else 0  # the planted fault: a stored 0 is not a real 0
        patches = windows(x.stored, weights.shape[1:3], options, result, fill) - x.zero_point
        sums = np.einsum("nyxchw,ohwc->nyxo", patches, weights.stored)
        return self.finish(sums, options, result, x.scales * weights.scales, bias)

    def dense(self, options: Any, result: Tensor, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Array:
        sums = (x.stored.reshape(-1, weights.shape[1]) - x.zero_point) @ weights.stored.T
        return self.finish(sums, options, result, x.scales * weights.scales, bias)

    def finish(self, sums: Array, options: Any, result: Tensor, scales: Array, bias: Tensor | None) -> Array:
        accumulators = sums + bias.stored if bias else sums
        return activate(rescale(accumulators, scales / result.scales) + result.zero_point, options, result)

    def average_pool(self, options: Any, result: Tensor, x: Tensor) -> Array:
        size = options.FilterHeight(), options.FilterWidth()
        sums = windows(x.stored - x.zero_point, size, options, result, 0).sum(axis=(4, 5))
        counts = windows(np.ones_like(x.stored), size, options, result, 0).sum(axis=(4, 5))
        return activate(np.rint(sums * (x.scales / result.scales) / counts) + result.zero_point, options, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fixed", action="store_true", help="run without the planted fault")
    arguments = parser.parse_args()
    folder = arguments.folder
    try:
        npu = Npu((folder / "model.tflite").read_bytes(), is_fixed=arguments.fixed)
        npu.run([(folder / f"input{n}.bin").read_bytes() for n in range(len(npu.inputs))])
    except Unsupported as reason:
        parser.exit(UNSUPPORTED_STATUS, f"npu: {reason}\n")
    for n, tensor in enumerate(npu.outputs):
        (folder / f"output{n}.bin").write_bytes(tensor.to_bytes())


if __name__ == "__main__":
    main()
