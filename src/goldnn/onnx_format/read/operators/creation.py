"""Operators that make a tensor from attributes or sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.protos import element_type
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, only_element
from goldnn.onnx_format.read.table import Floats, Ints, like, translates
from goldnn.ops.checks import require_shape
from goldnn.ops.composition import FLOAT32, INT64


def _constant_of(attributes: Mapping[str, Any]) -> Tensor:
    require(len(attributes) == 1, f"it has {len(attributes)} values, where it needs one")
    ((name, value),) = attributes.items()
    return value if name == "value" else Tensor.constant(np.array(value, np.float32 if "float" in name else np.int64))


def _constant_type(_: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    return [_constant_of(attributes).blank()]


@translates("Constant", gives=_constant_type)
def constant(
    op: Operation,
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tensor:
    given = {"value": value, "float": value_float, "floats": value_floats, "int": value_int, "ints": value_ints}
    return _constant_of({name: each for name, each in given.items() if each is not None})


def _filler_type(_: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    return [attributes.get("value", FLOAT32).blank()]


@translates("ConstantOfShape", gives=_filler_type)
def constant_of_shape(op: Operation, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return op.apply("fill", shape, value or Tensor.constant(np.float32(0)), like=op.out)


@translates("Range")
def range_(op: Operation, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Tensor:
    """Steps that lead away from the limit give no elements."""
    dtype = np.float32 if start.dtype == np.float16 else start.dtype
    first, last, step = (only_element(each, "input").astype(dtype) for each in (start, limit, delta))
    last = np.maximum(first, last) if step > 0 else np.minimum(first, last)
    return cast_to(op, op.apply("range", *map(Tensor.constant, (first, last, step))), op.out)


@translates("OneHot", gives=like(2))
def one_hot(op: Operation, indices: Tensor, depth: Array, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = only_element(depth, "depth").item()
    require(1 <= classes < 2**31, f"its depth {classes} is out of range")
    require_shape(values, "values", 2)
    off, on = op.apply_many("unpack", values, like=[values] * 2)
    positions = op.counted_from_start(cast_to(op, indices, INT64), int(classes))
    return op.apply("one_hot", positions, int32(int(classes)), on, off, like=values, axis=axis)


def _asked_type(inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> Sequence[Tensor]:
    return [Tensor(element_type(attributes["dtype"]))] if "dtype" in attributes else like(0)(inputs, attributes)


@translates("EyeLike", gives=_asked_type)
def eye_like(op: Operation, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_shape(x, "input", None, None)
    return cast_to(op, Tensor.constant(np.eye(x.shape[0], x.shape[1], k, bool)), op.out)


@translates("RandomNormalLike", gives=_asked_type)
def normal_like(op: Operation, x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    require(op.out.is_float, f"it cannot give {op.out.type_name}")
    assert op.origin is not None
    return op.apply("normal_noise", x, like=op.out, stream=op.origin.index, mean=mean, scale=scale)
