"""A small builder of LLVM IR whose values behave like NumPy arrays, so that one formula serves both engines."""

from goldnn.native.ir import transcendental, ufuncs
from goldnn.native.ir.function import Function, Pointer
from goldnn.native.ir.value import Untraceable, Value, concatenate, untyped

__all__ = ["Function", "Pointer", "Untraceable", "Value", "concatenate", "transcendental", "ufuncs", "untyped"]
