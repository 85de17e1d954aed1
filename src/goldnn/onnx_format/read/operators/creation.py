"""Operators that make a tensor from attributes or sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import Floats, Ints, translates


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
