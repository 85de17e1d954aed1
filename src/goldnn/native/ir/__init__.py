"""A small builder of LLVM IR whose values behave like NumPy arrays, so that one formula serves both engines.

Called on arrays, a function computes. Called on `Value`s, the same function is *traced*: each NumPy operation appends
its instructions to the `Function` that is being built.

    def relu6(x):                            %v2 = call <8 x i32> @llvm.smax.v8i32(%v1, splat 0)
        return np.clip(x, 0, 6)              %v3 = call <8 x i32> @llvm.smin.v8i32(%v2, splat 6)

What cannot be traced, such as `if x > 0`, raises `Untraceable`, and the node then runs by its definition.
Instructions come in the order in which Python evaluates, and no optimizer runs before LLVM's code generator.
"""

from goldnn.native.ir import transcendental, ufuncs
from goldnn.native.ir.function import Function, Pointer
from goldnn.native.ir.value import Value, concatenate, untyped

__all__ = ["Function", "Pointer", "Value", "concatenate", "transcendental", "ufuncs", "untyped"]
