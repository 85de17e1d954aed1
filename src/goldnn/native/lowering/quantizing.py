"""The end of a formula that quantizes floats to bytes with ties to even, as QuantizeLinear does.

Traced as it is defined, that takes a dozen instructions for each vector. A layer's epilogue takes four, since it adds
the zero point and clamps after it has packed several vectors into one. An activation just before it moves there too:
quantizing keeps the order of values, so it makes no difference whether they are clamped before or after.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic.vectors import fused_multiply_add
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.kernels.runs import Width, runs_kernel
from goldnn.native.layout import Encoding
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.reuse import reused
from goldnn.native.lowering.shortcuts import BYTE_VALUES, Shortcut, Sources
from goldnn.native.lowering.tracing import compute
from goldnn.native.lowering.whole_steps import quantizes_to_even
from goldnn.native.plan import KernelPlan
from goldnn.native.rewrites.essence import essence
from goldnn.native.rewrites.groups import ELEMENTWISE, group, is_byte, originals
from goldnn.native.targets import Target
from goldnn.ops.values import NO_CLAMP, quantize
from goldnn.passes.matching import decline_unless

_CYCLES_PER_NODE = 3
"""For one vector of floats."""
_MAX_SCALE = 2.0**60
"""From its reciprocal up to it, no product near a tie leaves float32's normal range."""
_NEIGHBOURS = np.arange(-4, 5, dtype=np.int32)
"""Last bits of x. A quotient's are at most twice as coarse."""


class Ending(NamedTuple):
    before: Sequence[Node]
    """The rest of the formula. Its last result, or else its only operand, is what is quantized."""
    epilogue: Epilogue


def _can_clamp_last(node: Node) -> bool:
    """NaN is quantized as zero, which must then pass."""
    low, high = node.attributes.get("clamp", NO_CLAMP)
    return node.op == "clamp" and node.operands[0].dtype == np.float32 and low <= 0 <= high


@lru_cache(1024)
def scaling(scale: float) -> dict[str, np.float32]:
    """The quickest parameters that give each float x the whole number nearest to x / scale in float32, for a byte.

    A division is slow, and x * (1 / scale) is often a last bit off. With the reciprocal in two parts, the unrounded
    x * factor + x * rest is within 2^-45 of the quotient. Rounded, the two are then equal or neighbours, which makes a
    difference only at a tie. So the floats around each tie decide it. Both parts are positive, and infinity stays.
    """
    divisor = np.float32(scale)
    if not 1 / _MAX_SCALE <= scale <= _MAX_SCALE:
        return {"divisor": divisor}
    factor = np.float32(1 / scale)
    if float(factor) > 1 / scale:
        factor = np.nextafter(factor, np.float32(0))
    rest = np.float32(1 / scale - float(factor))
    if not rest:
        return {"factor": factor}
    ties = (np.arange(BYTE_VALUES, dtype=np.float32) + 0.5) * divisor
    x = (ties.view(np.int32)[:, None] + _NEIGHBOURS).view(np.float32)
    agrees = np.array_equal(np.rint(fused_multiply_add(x, factor, x * rest)), np.rint(x / divisor))
    return {"factor": factor, "rest": rest} if agrees else {"divisor": divisor}


def quantizing_ending(nodes: Sequence[Node], encoding: Encoding) -> Ending | None:
    """None unless the formula ends so. `encoding` is that of its results."""
    *before, last = nodes
    if not (quantizes_to_even(last) and is_byte(last.outputs[0])):
        return None
    assert last.rule is not None
    out = last.outputs[0]
    low, high = NO_CLAMP
    source = last.operands[0]
    while before and _can_clamp_last(before[-1]) and before[-1].outputs[0] is source:
        activation = before.pop()
        least, greatest = activation.attributes.get("clamp", NO_CLAMP)
        low, high = max(low, least), min(high, greatest)
        source = activation.operands[0]
    if before and before[-1].outputs[0] is not source:
        return None

    with np.errstate(over="ignore"):
        bounds = quantize(np.array([low, high], np.float32), out, rule=last.rule)
        numbers = {"factor": 1 / np.float32(out.scale)} if last.rule.by_reciprocal else scaling(out.scale)
    closing = Epilogue.between(bounds.tolist(), encoding, out.zero_point + encoding.offset)
    parameters = {"start": np.float32(0), **numbers}
    spec = replace(closing.spec, method="quantize")
    return Ending(before, replace(closing, spec=spec).with_parameters(parameters))


def quantizing(plan: KernelPlan, node: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    """The shortcut for an elementwise group with such an ending."""
    ending = quantizing_ending(originals(node), result)
    if ending is None or not operands:
        return None
    lanes = plan.target.lanes
    epilogue = ending.epilogue.with_parameters({"start": np.zeros(lanes, np.float32)})
    before = group(ELEMENTWISE, *ending.before) if ending.before else None
    vectors = plan.target.vector_bytes // result.dtype.itemsize // lanes
    return Shortcut(
        partial(_kernel, plan.target, before, operands, epilogue.spec),
        _CYCLES_PER_NODE * len(originals(node)) * vectors,
        {"tables": epilogue.tables(plan, lanes), "limits": plan.constant(epilogue.limits)},
        lanes=vectors * lanes,
    )


def _kernel(
    target: Target,
    before: Node | None,
    operands: Mapping[Tensor, Encoding],
    spec: EpilogueSpec,
    sources: Sources,
    width: Width,
) -> Kernel:
    lanes = target.lanes

    def formula(k: KernelBuilder) -> Callable[..., Value]:
        target.equip(k)
        epilogue = EpilogueEmitter(k, spec, target)
        parameters = epilogue.load_parameters(k.address("tables"))
        limits = epilogue.load_limits()

        def quantized(*stored: Value) -> Value:
            pairs = zip(operands.items(), stored, strict=True)
            values = {tensor: encoding.decode(vector, tensor.dtype) for (tensor, encoding), vector in pairs}
            floats = compute(before, values, k) if before else stored[0]
            decline_unless(isinstance(floats, Value), "its result does not depend on its operands")
            if floats.lanes < lanes:
                floats = floats.shuffle(lane % floats.lanes for lane in range(lanes))
            vectors = [floats.part(first, lanes) for first in range(0, floats.lanes, lanes)]
            return epilogue.results(vectors, parameters, limits).part(0, width.lanes)

        return quantized

    name = "+".join([*dict.fromkeys(node.op for node in (originals(before) if before else [])), "quantize"])
    build = partial(runs_kernel, name, formula, sources, spec.result, width)
    return reused(build, target, before and essence(before), spec, *operands.values(), *sources, width)
