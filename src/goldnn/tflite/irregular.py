"""Reading the built-ins that need more than a row: options that become operands, other layouts, special cases."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from goldnn.errors import UnsupportedError
from goldnn.graph import Tensor
from goldnn.tflite import builtins  # noqa: F401 - the rows that these functions replace must come first
from goldnn.tflite.reader import Reader
from goldnn.tflite.table import Operation, reads, row_of

_RESHAPE, _DENSE, _CONV_3D, _CONV_3D_TRANSPOSE = map(
    row_of, ("RESHAPE", "FULLY_CONNECTED", "CONV_3D", "CONV_3D_TRANSPOSE")
)


def int32(values: ArrayLike) -> Tensor:
    return Tensor.constant(np.array(values, np.int32))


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
