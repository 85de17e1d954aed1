"""Quicker forms of elementwise groups from bytes to bytes. Each gives None where it does not apply."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding
from goldnn.native.lowering.affine import affine_formula, fit_affine
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.requantize import Sums
from goldnn.native.lowering.tracing import compute
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.rewrites import originals
from goldnn.native.targets import Target
from goldnn.ops.elementwise.binary import product_rescale
from goldnn.ops.values import reach

Sources = tuple[Source, ...]


class Shortcut(NamedTuple):
    kernel: Callable[[Sources, Width], Kernel]
    cycles_per_vector: float
    arguments: dict[str, Buffer]


def every_value(tensor: Tensor) -> Array:
    return np.arange(tensor.limits[0], tensor.limits[1] + 1).astype(tensor.dtype)


@lru_cache(256)
def _table_kernel(target: Target, result: np.dtype[Any], sources: Sources, width: Width) -> Kernel:
    def formula(k: KernelBuilder) -> Callable[[Value], Value]:
        entries = k.address("table")
        return lambda x: target.look_up(entries, x.astype(np.uint8)).astype(result)

    return runs_kernel("table", formula, sources, result, width)


def table(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    if len(operands) != 1:
        return None
    ((x, encoding),), entries = operands.items(), np.zeros(256 + 3, np.uint8)
    results = compute(group, {x: every_value(x)})
    entries[encoding.encode(every_value(x)).astype(np.uint8)] = result.encode(results).astype(np.uint8)
    cycles = 2 if plan.target.looks_up_quickly else 20
    return Shortcut(partial(_table_kernel, plan.target, result.dtype), cycles, {"table": plan.constant(entries)})


@lru_cache(256)
def _affine_kernel(target: Target, result: np.dtype[Any], sources: Sources, width: Width) -> Kernel:
    return runs_kernel("affine", lambda k: affine_formula(target, k.address("words"), result), sources, result, width)


def _in_stored_order(tensor: Tensor, encoding: Encoding) -> Array:
    """The value of each of the 256 stored forms, from the lowest up."""
    values: Array = np.arange(256) + (-128 if encoding.dtype == np.int8 else 0) - encoding.offset
    return np.clip(values, *tensor.limits).astype(tensor.dtype)


def affine(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    node, *others = originals(group)
    if others or node.op not in ("add", "sub"):
        return None
    (a, b), out = node.operands, node.outputs[0]
    results = compute(group, {a: _in_stored_order(a, operands[a])[:, None], b: _in_stored_order(b, operands[b])})
    slopes = a.scale / out.scale, (b.scale if node.op == "add" else -b.scale) / out.scale
    if (formula := fit_affine(result.encode(results), slopes)) is None:
        return None
    words = plan.constant(formula.words(result.dtype))
    return Shortcut(partial(_affine_kernel, plan.target, result.dtype), 10, {"words": words})


@lru_cache(256)
def _product_kernel(target: Target, stage: EpilogueSpec, sources: Sources, width: Width) -> Kernel:
    def formula(k: KernelBuilder) -> Callable[[Value, Value], Value]:
        output, zeros, lanes = EpilogueEmitter(k, stage, target), k.address("zeros").row(0, 2), target.lanes
        parameters, limits = output.parameters(k.address("tables")), output.limits()

        def product(*factors: Value) -> Value:
            whole = (x.shuffle(n % x.lanes for n in range(max(x.lanes, lanes))).astype(np.int32) for x in factors)
            a, b = (x - zero.astype(np.int32) for x, zero in zip(whole, zeros, strict=True))
            sums = [a.part(n, lanes) * b.part(n, lanes) + parameters["start"] for n in range(0, a.lanes, lanes)]
            return output.results(sums, parameters, limits).part(0, width.lanes)

        return product

    return runs_kernel("product", formula, sources, stage.result, width)


def product(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    """A product is a layer whose sums have one term, so it takes a layer's output stage."""
    node, *others = originals(group)
    if others or node.op != "mul" or node.rule is None or node.rule.wraps:
        return None
    (a, b), out, lanes = node.operands, node.outputs[0], plan.target.lanes
    if (rescale := product_rescale(a, b, out, node.rule, node.attributes["factor"])) is None:
        return None
    sums = Sums(np.zeros(lanes, np.int64), np.full(lanes, reach(a) * reach(b)), out.size // lanes)
    finish = Epilogue.rescaled(plan.target, node, rescale, sums, result)
    zeros = plan.table(*(tensor.zero_point + encoding.offset for tensor, encoding in operands.items()))
    arguments = {"zeros": zeros, "tables": finish.tables(plan, lanes), "limits": plan.constant(finish.limits)}
    return Shortcut(partial(_product_kernel, plan.target, finish.stage), 12, arguments)
