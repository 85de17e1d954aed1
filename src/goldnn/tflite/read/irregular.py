"""Reading the built-ins that need more than a row: options that become operands, other layouts, special cases."""

import struct
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import round_away
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.tflite.blocks import has_sized_blocks
from goldnn.tflite.builtins import row_of
from goldnn.tflite.read.subgraph import Reader
from goldnn.tflite.table import Operation, reads

_DENSE = row_of("FULLY_CONNECTED")
_CONV_3D = row_of("CONV_3D")
_CONV_3D_TRANSPOSE = row_of("CONV_3D_TRANSPOSE")


@reads("RESHAPE")
def _reshape(reader: Reader, operation: Operation) -> None:
    shape = operation.optional(1)
    if shape is None or shape.dtype != np.int32 or (shape.value is not None and shape.rank != 1):
        sizes = operation.options["new_shape"]
        shape = int32(() if sizes == (0,) else sizes)  # early converters wrote [0] for a scalar
    reader.apply("reshape", operation.input(0), shape, out=operation.output)


@reads("SQUEEZE", "SqueezeOptions")
def _squeeze(reader: Reader, operation: Operation) -> None:
    reader.apply("squeeze", operation.input(0), int32(operation.options["squeeze_dims"]), out=operation.output)


@reads("DENSIFY")
def _densify(reader: Reader, operation: Operation) -> None:
    """Sparse constants were made dense when they were read."""
    reader.apply("identity", operation.input(0), out=operation.output)


@reads("FULLY_CONNECTED")
def _dense(reader: Reader, operation: Operation) -> None:
    if operation.options["weights_format"]:
        raise UnsupportedError("shuffled weights")
    if operation.options["quant_spec"]:
        raise UnsupportedError("a quant_spec")
    if (weights := operation.optional(1)) and has_sized_blocks(weights):
        operation = replace(operation, options={**operation.options, "asymmetric_quantize_inputs": True})
    _DENSE.read(reader, operation)


def _with_transposed_weights(reader: Reader, operation: Operation, permutation: tuple[int, ...]) -> Operation:
    weights = reader.apply("transpose", operation.input(1), int32(permutation))
    return replace(operation, inputs=[operation.input(0), weights, *operation.inputs[2:]])


@reads("CONV_3D")
def _conv_3d(reader: Reader, operation: Operation) -> None:
    """Its weights are [*kernel, inputs, outputs]."""
    _CONV_3D.read(reader, _with_transposed_weights(reader, operation, (4, 0, 1, 2, 3)))


@reads("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(reader: Reader, operation: Operation) -> None:
    """Its weights are [*kernel, outputs, inputs]."""
    if any(operation.options[f"dilation_{axis}_factor"] != 1 for axis in "dhw"):
        raise UnsupportedError("dilation")
    _CONV_3D_TRANSPOSE.read(reader, _with_transposed_weights(reader, operation, (3, 0, 1, 2, 4)))


@reads("FAKE_QUANT", "FakeQuantOptions")
def _fake_quantize(reader: Reader, operation: Operation) -> None:
    """Round floats to the nearest of 2^bits levels, after the range is moved so that zero is one of them."""
    options = operation.options
    if options["narrow_range"]:
        raise UnsupportedError("a narrow range")
    least = np.float32(options["min"])
    greatest = np.float32(options["max"])
    bits = options["num_bits"]
    require(least < greatest and 0 < bits < 31, f"it has {bits} bits for the range from {least} to {greatest}")
    with np.errstate(all="ignore"):
        top = np.float32(2**bits - 1)
        scale = (greatest - least) / top
        zero = round_away(np.array(-least / scale).clip(0, top))
        low = -zero * scale
        high = (top - zero) * scale
        inverse = 1 / scale

    def step(op: str, x: Tensor, constant: ArrayLike, out: Tensor | None = None) -> Tensor:
        return reader.apply(op, x, Tensor.constant(np.array(constant, np.float32)), out=out)

    clamped = step("minimum", step("maximum", operation.input(0), low), high)
    steps = step("mul", step("sub", clamped, low), inverse)
    rounded = reader.apply("floor", step("add", steps, 0.5))
    step("add", step("mul", rounded, scale), low, operation.output)


@reads("Convolution2DTransposeBias")
def _mediapipe_transposed(reader: Reader, operation: Operation) -> None:
    """MediaPipe's custom operator. Its options are a C structure: padding, then the strides across and down."""
    stored = operation.custom_options or b""
    require(len(stored) >= 12, f"its options have {len(stored)} bytes, not 12 or more")
    padding, across, down = struct.unpack_from("<3i", stored)
    require(padding in (1, 2), f"its padding is {padding}, not 1 (SAME) or 2 (VALID)")
    name = "same" if padding == 1 else "valid"
    reader.node("transpose_conv", operation.inputs, operation.outputs, stride=(down, across), padding=name)
