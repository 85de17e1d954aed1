"""Fast paths for elementwise groups of narrow integers. Each gives None where it does not apply.

table     any function of one tensor of up to 16 bits, as a lookup table that the definitions fill in
addition  add or sub of bytes, as one affine formula (affine.py) or as a layer whose sums have two terms; either is
          checked against all the definition's results
product   mul of bytes, as a layer whose sums have one term, so that it takes a layer's epilogue (requantize.py)
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rescale
from goldnn.arithmetic.weights import Terms
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.ir.ufuncs import gather
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding
from goldnn.native.lowering.affine import affine_formula, fit_affine
from goldnn.native.lowering.bounds import SumBounds
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.linear_forms import slopes, weighted_sum
from goldnn.native.lowering.tracing import compute
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.rewrites.groups import is_byte, is_listable, originals
from goldnn.native.targets import Target
from goldnn.ops.elementwise.binary import product_rescale
from goldnn.ops.values import NO_CLAMP, are_narrow, centered, reach, saturate

Sources = tuple[Source, ...]

BYTE_VALUES = 256
SPARE_ENTRIES = 3
"""A gather reads 32 bits at each index."""

# Rough cycles for one vector of results.
_PERMUTE_LOOKUP_CYCLES = 2
_GATHER_LOOKUP_CYCLES = 20
_AFFINE_CYCLES = 10
_LAYER_CYCLES = 12


class Shortcut(NamedTuple):
    kernel: Callable[[Sources, Width], Kernel]
    cycles_per_vector: float
    arguments: dict[str, Buffer]
    lanes: int | None = None
    """The most elements that it takes at once, if that does not follow from the types."""


def every_value(tensor: Tensor) -> Array:
    low, high = tensor.limits
    return np.arange(low, high + 1).astype(tensor.dtype)


def _index_type(x: Tensor) -> np.dtype[Any]:
    return np.dtype(f"u{x.dtype.itemsize}")


def table_entries(group: Node, x: Tensor, encoding: Encoding, result: Encoding) -> Array:
    """The stored result for the low bits of each stored `x`. From bytes to bytes, entries are uint8."""
    values = every_value(x)
    in_bytes = is_byte(x) and is_byte(group.outputs[0])
    entries = np.zeros(np.iinfo(_index_type(x)).max + 1 + SPARE_ENTRIES, np.uint8 if in_bytes else result.dtype)
    entries[encoding.encode(values).astype(_index_type(x))] = result.encode(compute(group, {x: values}))
    return entries


def look_up_cycles(target: Target) -> int:
    return _PERMUTE_LOOKUP_CYCLES if target.looks_up_quickly else _GATHER_LOOKUP_CYCLES


def table(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    x, *others = operands
    if others or not is_listable(x):
        return None
    in_bytes = is_byte(x) and is_byte(group.outputs[0])
    entries = table_entries(group, x, operands[x], result)
    cycles = look_up_cycles(plan.target) if in_bytes else _GATHER_LOOKUP_CYCLES
    kernel = partial(_table_kernel, plan.target, _index_type(x), result.dtype, in_bytes)
    lanes = plan.target.vector_bytes if in_bytes else None  # even where the bytes are stored as words
    return Shortcut(kernel, cycles, {"table": plan.constant(entries)}, lanes)


@lru_cache(256)
def _table_kernel(
    target: Target, index: np.dtype[Any], result: np.dtype[Any], in_bytes: bool, sources: Sources, width: Width
) -> Kernel:
    def formula(k: KernelBuilder) -> Callable[[Value], Value]:
        entries = k.address("table")
        if in_bytes:
            return lambda x: target.look_up(entries, x.astype(index)).astype(result)
        return lambda x: gather(entries, result, x.astype(index))

    return runs_kernel("table", formula, sources, result, width)


def addition(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    node, *others = originals(group)
    if others or node.op not in ("add", "sub") or node.rule is None or not are_narrow(*node.operands, *node.outputs):
        return None
    a, b = node.operands
    out = node.outputs[0]
    sign = 1 if node.op == "add" else -1
    every_pair = {a: _in_stored_order(a, operands[a])[:, None], b: _in_stored_order(b, operands[b])}
    results = compute(group, every_pair)
    if formula := fit_affine(result.encode(results), slopes(a, b, sign, out, node.rule)):
        words = plan.constant(formula.words(result.dtype))
        return Shortcut(partial(_affine_kernel, plan.target, result.dtype), _AFFINE_CYCLES, {"words": words})

    # No affine formula has ties that go by the sign or the parity, but a layer's epilogue does.
    guess = weighted_sum(a, b, sign, out, node.rule)
    if guess is None or node.rule.wraps:
        return None
    first, second = (centered(x.holding(every_pair[x]), np.int64) for x in (a, b))
    rescaled = guess.rescale(first * guess.terms.left + second * guess.terms.right + guess.terms.bias, out.zero_point)
    if not np.array_equal(saturate(rescaled, out, node.attributes.get("clamp", NO_CLAMP), guess.rescale.rule), results):
        return None
    return _as_layer(plan, node, guess.rescale, operands, result, guess.terms)


def _in_stored_order(tensor: Tensor, encoding: Encoding) -> Array:
    """The value of each of the 256 stored forms, from the lowest up."""
    lowest = -128 if encoding.dtype == np.int8 else 0
    values: Array = np.arange(BYTE_VALUES) + lowest - encoding.offset
    return np.clip(values, *tensor.limits).astype(tensor.dtype)


@lru_cache(256)
def _affine_kernel(target: Target, result: np.dtype[Any], sources: Sources, width: Width) -> Kernel:
    def formula(k: KernelBuilder) -> Callable[[Value, Value], Value]:
        return affine_formula(target, k.address("words"), result)

    return runs_kernel("affine", formula, sources, result, width)


def product(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    node, *others = originals(group)
    if others or node.op != "mul" or node.rule is None or node.rule.wraps or node.rule.fused:
        return None
    a, b = node.operands
    out = node.outputs[0]
    rescale = product_rescale(a, b, out, node.rule, node.attributes["factor"])
    return None if rescale is None else _as_layer(plan, node, rescale, operands, result)


def _as_layer(
    plan: KernelPlan,
    node: Node,
    rescale: Rescale,
    operands: Mapping[Tensor, Encoding],
    result: Encoding,
    terms: Terms | None = None,
) -> Shortcut:
    """Its sums are the two operands' weighted sum, or their product if there are no terms."""
    a, b = node.operands
    weights = (terms.left, terms.right) if terms else ()
    spread = reach(a) * abs(weights[0]) + reach(b) * abs(weights[1]) if weights else reach(a) * reach(b)
    # Each lane counts as a channel, and all have the same numbers.
    lanes = plan.target.lanes
    biases = np.full(lanes, terms.bias if terms else 0, np.int64)
    sums = SumBounds(biases, np.full(lanes, spread), pixels=node.outputs[0].size // lanes)
    epilogue = Epilogue.rescaled(plan.target, node, rescale, sums, result)
    stored_zeros = [tensor.zero_point + encoding.offset for tensor, encoding in operands.items()]
    arguments = {
        "numbers": plan.table(*stored_zeros, *weights),
        "tables": epilogue.tables(plan, lanes),
        "limits": plan.constant(epilogue.limits),
    }
    return Shortcut(partial(_layer_kernel, plan.target, epilogue.spec, bool(weights)), _LAYER_CYCLES, arguments)


@lru_cache(256)
def _layer_kernel(target: Target, spec: EpilogueSpec, is_weighted: bool, sources: Sources, width: Width) -> Kernel:
    lanes = target.lanes

    def from_zero_point(stored: Value, zero: Value) -> Value:
        """In int32, and repeated to fill a vector if it is shorter."""
        filled = stored.shuffle(lane % stored.lanes for lane in range(max(stored.lanes, lanes)))
        difference: Value = filled.astype(np.int32) - zero.astype(np.int32)
        return difference

    def formula(k: KernelBuilder) -> Callable[[Value, Value], Value]:
        epilogue = EpilogueEmitter(k, spec, target)
        a_zero, b_zero, *weights = k.address("numbers").row(0, 4 if is_weighted else 2)
        parameters = epilogue.load_parameters(k.address("tables"))
        limits = epilogue.load_limits()

        def combine(a: Value, b: Value) -> Value:
            a = from_zero_point(a, a_zero)
            b = from_zero_point(b, b_zero)
            terms: Value = a * weights[0].astype(np.int32) + b * weights[1].astype(np.int32) if weights else a * b
            sums = [terms.part(first, lanes) + parameters["start"] for first in range(0, terms.lanes, lanes)]
            return epilogue.results(sums, parameters, limits).part(0, width.lanes)

        return combine

    return runs_kernel("weighted" if is_weighted else "product", formula, sources, spec.result, width)
