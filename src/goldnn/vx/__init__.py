"""TIM-VX's graph API, under its own names, so that C++ ports line for line."""

from goldnn.vx import ops, transform, utils
from goldnn.vx.graph import CompileOption, Context, Graph
from goldnn.vx.operation import Operation
from goldnn.vx.program import to_cpp
from goldnn.vx.spec import Quantization, TensorSpec
from goldnn.vx.tensor import Tensor
from goldnn.vx.transform import LayoutInference
from goldnn.vx.types import (
    DataLayout,
    DataType,
    OverflowPolicy,
    PadType,
    PoolType,
    QuantType,
    ResizeType,
    RoundingPolicy,
    RoundType,
    TensorAttribute,
)

ShapeType = list[int]

__all__ = [
    "CompileOption",
    "Context",
    "DataLayout",
    "DataType",
    "Graph",
    "LayoutInference",
    "Operation",
    "OverflowPolicy",
    "PadType",
    "PoolType",
    "QuantType",
    "Quantization",
    "ResizeType",
    "RoundType",
    "RoundingPolicy",
    "ShapeType",
    "Tensor",
    "TensorAttribute",
    "TensorSpec",
    "ops",
    "to_cpp",
    "transform",
    "utils",
]
