"""A fast path for a sum or product of bytes whose rule is made of fused multiply-adds in float32.

The kernel takes the definition's own steps, but with its numbers as arguments, so that all such nodes share it:

    sum       outer * n0 + (inner * n1 + n2)
    product   (a - n0) * (b - n1) * n2 + n3
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from goldnn.arithmetic.modes import Mode
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.kernels.runs import Width, runs_kernel
from goldnn.native.layout import Encoding
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.shortcuts import Shortcut, Sources
from goldnn.native.plan import KernelPlan
from goldnn.native.rewrites.groups import originals
from goldnn.native.targets import Target
from goldnn.native.targets.generic import nearest_int32
from goldnn.ops.elementwise.affine_sum import AffineSum
from goldnn.ops.elementwise.binary import product_rescale

_CYCLES = 10
"""For one vector of results."""
_MAX_FACTOR = 2**14
"""Under it, no result passes int32."""

Kind = Literal["sum", "swapped sum", "product"]


class _Form(NamedTuple):
    kind: Kind
    numbers: tuple[Any, ...]


def _form(node: Node) -> _Form | None:
    a, b = node.operands
    out = node.outputs[0]
    rule = node.rule
    assert rule is not None
    if node.op == "add" and (affine := AffineSum.of(a, b, out, rule)):
        if max(affine.outer_slope, affine.inner_slope) < _MAX_FACTOR:
            numbers = (affine.outer_slope, affine.inner_slope, affine.intercept)
            return _Form("swapped sum" if rule.swapped else "sum", numbers)
    elif node.op == "mul" and rule.fused and rule.float_rounding.mode is Mode.EVEN:
        rescale = product_rescale(a, b, out, rule, node.attributes["factor"])
        if rescale and rescale.constants[0] < _MAX_FACTOR:
            return _Form("product", (a.zero_point, b.zero_point, rescale.constants[0], out.zero_point))
    return None


def multiply_adds(
    plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding
) -> Shortcut | None:
    node, *others = originals(group)
    if others or len(operands) != 2 or node.rule is None or node.rule.wraps or not plan.target.fuses:
        return None
    if node.op not in ("add", "mul") or (form := _form(node)) is None:
        return None
    epilogue = Epilogue.saturating(node, node.rule, result, result.offset)
    types = tuple((tensor.dtype, encoding) for tensor, encoding in operands.items())
    arguments = {"numbers": plan.constant(np.array(form.numbers, np.float32)), "limits": plan.constant(epilogue.limits)}
    return Shortcut(partial(_kernel, plan.target, form.kind, types, epilogue.spec), _CYCLES, arguments)


@lru_cache(256)
def _kernel(
    target: Target,
    kind: Kind,
    types: tuple[tuple[np.dtype[Any], Encoding], ...],
    spec: EpilogueSpec,
    sources: Sources,
    width: Width,
) -> Kernel:
    lanes = target.lanes

    def as_floats(stored: Value, dtype: np.dtype[Any], encoding: Encoding) -> list[Value]:
        """In whole vectors. A shorter operand is repeated to fill one."""
        filled = stored.shuffle(lane % stored.lanes for lane in range(max(stored.lanes, lanes)))
        values = encoding.decode(filled, dtype)
        return [
            values.part(first, lanes).astype(np.int32).astype(np.float32) for first in range(0, values.lanes, lanes)
        ]

    def formula(k: KernelBuilder) -> Callable[..., Value]:
        epilogue = EpilogueEmitter(k, spec, target)
        limits = epilogue.load_limits()
        count = 4 if kind == "product" else 3
        numbers = [(k.address("numbers") + 4 * index).load(np.float32).splat(lanes) for index in range(count)]

        def total(a: Any, b: Any) -> Value:
            if kind == "product":
                a_zero, b_zero, multiplier, zero_point = numbers
                steps: Value = (a - a_zero) * (b - b_zero)  # exact, since it has at most 16 bits
                return steps.intrinsic("fma", multiplier, zero_point)
            outer_slope, inner_slope, intercept = numbers
            outer: Value = b if kind == "swapped sum" else a
            inner: Value = a if kind == "swapped sum" else b
            return outer.intrinsic("fma", outer_slope, inner.intrinsic("fma", inner_slope, intercept))

        def combine(*stored: Value) -> Value:
            firsts, seconds = (as_floats(each, *own) for each, own in zip(stored, types, strict=True))
            whole = [nearest_int32(total(a, b)) for a, b in zip(firsts, seconds, strict=True)]
            return epilogue.results(whole, {}, limits).part(0, width.lanes)

        return combine

    return runs_kernel("multiply_adds", formula, sources, spec.result, width)
