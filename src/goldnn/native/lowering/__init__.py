"""From nodes to steps: choosing layouts, kernels and tiles, packing weights, and proving the shortcuts exact.

A lowering takes the plan and a node, adds steps and places the node's results, or raises `Declined`.
"""

from collections.abc import Callable

from goldnn.graph import Node
from goldnn.native.lowering import contraction, depthwise, elementwise, matmul, movement, pooling, resize, softmax
from goldnn.native.plan import KernelPlan
from goldnn.native.rewrites import ELEMENTWISE, RESIZED_ARG_MAX
from goldnn.ops import OPERATORS, blaming
from goldnn.passes.matching import decline_unless

MAX_ELEMENTS = 2**27

LOWERINGS: dict[str, Callable[[KernelPlan, Node], None]] = {
    "conv": contraction.conv,
    "dense": matmul.dense,
    "transpose_conv": contraction.transpose_conv,
    "depthwise_conv": depthwise.depthwise_conv,
    "matmul": matmul.matmul,
    "gather": movement.gather,
    "gather_nd": movement.gather,
    "max_pool": pooling.pool,
    "average_pool": pooling.pool,
    "reduce": pooling.reduce,
    "arg_max": pooling.arg_extreme,
    "arg_min": pooling.arg_extreme,
    "softmax": softmax.softmax,
    "resize": resize.resize,
    RESIZED_ARG_MAX: resize.resized_arg_max,
    ELEMENTWISE: elementwise.elementwise,
}


def _lowering_for(node: Node) -> Callable[[KernelPlan, Node], None]:
    if node.op in LOWERINGS:
        return LOWERINGS[node.op]
    if OPERATORS[node.op].elementwise:
        return elementwise.elementwise
    decline_unless(OPERATORS[node.op].moves, "it has no kernel")
    return movement.move


def lower(plan: KernelPlan, node: Node) -> None:
    decline_unless(node.proven, "its shapes depend on data")
    sizes = [tensor.size for tensor in (*node.outputs, *node.operands) if tensor.size or tensor.value is None]
    decline_unless(min(sizes) > 0, "a tensor is empty")
    decline_unless(max(sizes) <= MAX_ELEMENTS, f"a tensor has over {MAX_ELEMENTS:,} elements")
    decline_unless(all(t.dtype.itemsize <= 8 for t in (*node.operands, *node.outputs)), "an element has over 64 bits")
    scalings = [tensor.quantization for tensor in (*node.operands, *node.outputs) if tensor.quantization]
    decline_unless(not any(each.is_blockwise for each in scalings), "a tensor has a scale for each block")
    lowering = _lowering_for(node)
    plan.node = node
    with blaming(node):
        lowering(plan, node)
