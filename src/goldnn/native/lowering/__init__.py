"""Lowering: from a node of the graph to steps, which are kernel calls (see `plan.py`).

A lowering is a function of the plan and a node. It gets the operands in the layouts that it wants (`in_layout`), picks
or builds a kernel, allocates the result (`plan.allocate`) and adds steps (`plan.add`). Or it raises `Declined` with a
reason, and the node runs by its definition. `softmax.py` is a short one to read first.

    Operators                           Lowered in     With the help of
    conv, transpose_conv                convolution    gemm, gemm_tiling, packing; winograd and winograd_tiling for 3x3
    dense, matmul                       matmul         gemm, gemm_tiling, packing
    block_sums                          blockwise      gemm, gemm_tiling, packing
    depthwise_conv                      convolution    depthwise, depthwise_tiling
      all of the above                                 layer (bounds on sums), operands (layouts, padding), tiles;
                                                       epilogue, accumulation, requantize (from sums to results),
                                                       requantize uses bounds, equivalents, single_fma and taping;
                                                       tails (the elementwise nodes after the layer)
    any elementwise operator            elementwise    tracing (the definition as IR), shortcuts, affine, multiply_adds,
                                                       quantizing, whole_steps
    any operator that moves elements    movement       transposing
    gathers, update_slice               indexing
    look-ups of a table's rows          tables         indexing
    top_k                               top_k          indexing
    pools, reduce, arg_max, arg_min     pooling        rows
    softmax                             softmax        rows
      with the formulas around them     row_groups     rows, tracing
    resize                              resize

`copies` converts between layouts for all of them, and `runs` and `nests` turn boxes into copies and elementwise steps.
"""

from collections.abc import Callable

from goldnn.errors import Untraceable
from goldnn.graph import Node
from goldnn.native.lowering import (
    blockwise,
    convolution,
    elementwise,
    indexing,
    matmul,
    movement,
    pooling,
    resize,
    row_groups,
    softmax,
    tables,
    top_k,
)
from goldnn.native.lowering.tails import parts_of
from goldnn.native.plan import KernelPlan
from goldnn.native.rewrites import ELEMENTWISE, RESIZED_ARG_MAX, ROWS
from goldnn.native.rewrites.tails import has_tail
from goldnn.ops import OPERATORS, blaming, ignores_position
from goldnn.passes.matching import Declined, decline_unless

MAX_ELEMENTS = 2**27
MAX_BYTE_CONSTANT_ELEMENTS = 2**29
"""Enough for a language model's vocabulary. Offsets into them have 31 bits, even when they are widened to words."""
_TAKE_BLOCKS = ("block_sums", "embedding_lookup")

Lowering = Callable[[KernelPlan, Node], None]

LOWERINGS: dict[str, Lowering] = {
    "conv": convolution.conv,
    "dense": matmul.dense,
    "block_sums": blockwise.block_sums,
    "transpose_conv": convolution.transpose_conv,
    "depthwise_conv": convolution.depthwise_conv,
    "matmul": matmul.matmul,
    "gather": tables.gather,
    "gather_nd": indexing.gather_nd,
    "gather_elements": indexing.gather_elements,
    "embedding_lookup": tables.embedding_lookup,
    "reverse_sequence": indexing.reverse_sequence,
    "update_slice": indexing.update_slice,
    "top_k": top_k.top_k,
    "max_pool": pooling.pool,
    "average_pool": pooling.pool,
    "reduce": pooling.reduce,
    "arg_max": pooling.arg_extreme,
    "arg_min": pooling.arg_extreme,
    "softmax": softmax.softmax,
    "resize": resize.resize,
    RESIZED_ARG_MAX: resize.resized_arg_max,
    ROWS: row_groups.row_group,
    ELEMENTWISE: elementwise.elementwise,
}


def _lowering_for(node: Node) -> Lowering:
    if node.op in LOWERINGS:
        return LOWERINGS[node.op]
    if OPERATORS[node.op].elementwise:
        decline_unless(ignores_position(node), "its rounding depends on an element's position")
        return elementwise.elementwise
    decline_unless(OPERATORS[node.op].moves, "it has no kernel")
    return movement.move


def _with_tail(plan: KernelPlan, node: Node) -> None:
    layer, tail = parts_of(node)
    plan.node = layer
    try:
        LOWERINGS[node.op](plan, node)
    except (Declined, Untraceable):
        LOWERINGS[node.op](plan, layer)
        plan.node = node
        elementwise.elementwise(plan, tail)


def check_limits(node: Node) -> None:
    """Decline what no kernel handles."""
    decline_unless(node.proven, "its shapes depend on data")
    tensors = (*node.operands, *node.outputs)
    for tensor in tensors:
        size = tensor.size
        itemsize = tensor.dtype.itemsize
        is_constant = tensor.value is not None
        decline_unless(size or is_constant, "a tensor is empty")  # a list of no axes never reaches a kernel
        if size > (most := MAX_BYTE_CONSTANT_ELEMENTS if is_constant and itemsize == 1 else MAX_ELEMENTS):
            raise Declined(f"a tensor has over {most:,} elements")
        decline_unless(itemsize <= 8, "an element has over 64 bits")
        decline_unless(node.op in _TAKE_BLOCKS or not tensor.has_blocks, "a tensor has a scale for each block")


def lower(plan: KernelPlan, node: Node) -> None:
    check_limits(node)
    lowering = _with_tail if has_tail(node) else _lowering_for(node)
    plan.node = node
    with blaming(node):
        lowering(plan, node)
