"""Reductions over any axes, as stages that each take neighbouring axes, which is what the kernels can do.

The stages work on stored values and round no integer. The definition's own last step follows them:

    mean over 1, 2 and 4   ->   sum over 1 and 2, sum over 4, divide and requantize
"""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np

from goldnn.arithmetic import Rule
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.rewrites.reshapes import CHANNEL_SPLIT
from goldnn.ops import call
from goldnn.ops.composition import Composer
from goldnn.ops.layers.pooling import pool_window
from goldnn.ops.layers.reduction import Kind, reduced_axes, result_of, rule_along
from goldnn.ops.values import NO_CLAMP, plain
from goldnn.passes.matching import decline_unless, op, rewrite

_FEW_CHANNELS = 8
"""Fewer would leave most of a vector idle, so the axes before them are merged in."""
_LONG_ROW = 64
_CELLS_PER_POOL = 10
"""To begin a window and store its result takes as long as so many of its cells."""


def uniform_rule(node: Node) -> Rule:
    """The rule by which all results of a reduction are rounded."""
    x = node.operands[0]
    assert node.rule is not None
    decline_unless(not (x.is_quantized and node.attributes["kind"] == "prod"), "each of its factors is rounded")
    looped = rule_along(reduced_axes(*node.operands), node.attributes["keep_dims"], x, node.rule)
    in_vectors = looped.in_vectors(node.outputs[0].shape)
    decline_unless(in_vectors.all() or not in_vectors.any(), "its rounding depends on a result's position")
    return looped.in_loop(bool(in_vectors.any()))


def _neighbour_groups(shape: Shape, axes: Shape) -> list[Shape]:
    """The reduced axes, cut wherever a kept one lies between. Axes of one element do not count."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    return [tuple(group) for is_reduced, group in itertools.groupby(long_axes, axes.__contains__) if is_reduced]


def _has_few_channels(shape: Shape, group: Shape) -> bool:
    return shape[-1] < min(math.prod(shape[group[-1] + 1 :]), _FEW_CHANNELS)


def _stage_type(x: Tensor, kind: Kind, count: int) -> Tensor:
    """One that holds what `count` stored values of `x` come to."""
    if x.is_float or kind not in ("sum", "mean", "prod"):
        return plain(x)
    fits_in_32_bits = kind != "prod" and count << 8 * x.dtype.itemsize < 2**31
    return Tensor(np.int32 if fits_in_32_bits else np.int64)


def _in_stages(net: Composer, x: Tensor, axes: Shape, kind: Kind, like: Tensor) -> Tensor:
    """With its rank kept. The largest group goes first, which leaves the least for the others."""
    stage_kind = "sum" if kind == "mean" else kind
    shape = x.shape
    for group in sorted(_neighbour_groups(shape, axes), key=lambda group: -math.prod(shape[axis] for axis in group)):
        reduced = tuple(1 if axis in group else size for axis, size in enumerate(x.shape))
        if _has_few_channels(x.shape, group):
            inner = group[-1] + 1
            x = net.reshape(x, (*x.shape[:inner], math.prod(x.shape[inner:])))
        x = net.reshape(net.reduce(x, group, stage_kind, like), reduced)
    return x


def _expand(node: Node, source: Tensor, early_axes: Shape) -> list[Node]:
    """`source` has the elements of the node's operand, and its axes up to the last of `early_axes`, which go first."""
    x = node.operands[0]
    out = node.outputs[0]
    kind = node.attributes["kind"]
    rule = uniform_rule(node)
    decline_unless(x.size and not x.has_several_scales and x.dtype != np.float16, "no kernel could take its stages")
    decline_unless(x.dtype == bool or kind not in ("all", "any"), "it asks for the truth of numbers")
    count = x.size // out.size
    like = _stage_type(x, kind, count)

    net = Composer()
    stored = net.apply("identity", source, like=plain(x)) if x.is_quantized else source
    partial_results = _in_stages(net, stored, early_axes, kind, like)
    rest = net.reshape(partial_results, [1 if axis in early_axes else size for axis, size in enumerate(x.shape)])
    combined = net.reshape(_in_stages(net, rest, reduced_axes(*node.operands), kind, like), out.shape)
    last_step = partial(result_of, count=count, x=x.blank(), out=out.blank(), rule=rule, kind=kind)
    result = net.apply("formula", combined, like=out, function=last_step)
    return [step.rewired({result: out}) for step in net.nodes]


@rewrite(op("reduce")(CHANNEL_SPLIT))
def _reduce_pixels_before_split(node: Node, split: Node) -> list[Node]:
    source = split.operands[0]
    pixel_axes = tuple(axis for axis in reduced_axes(*node.operands) if axis < source.rank - 1)
    decline_unless(_neighbour_groups(source.shape, pixel_axes), "it keeps the pixels")
    return _expand(node, source, pixel_axes)


@rewrite(op("reduce"))
def _find_extremes_in_two_steps(node: Node) -> list[Node]:
    """Long rows go first, since that fuses with whatever writes them. Short ones are best taken across the pixels."""
    x = node.operands[0]
    kind = node.attributes["kind"]
    axes = reduced_axes(*node.operands)
    decline_unless(kind in ("max", "min") and x.dtype == np.float32 and x.size, "it finds no extreme of floats")
    decline_unless(x.rank - 1 in axes and x.shape[-1] >= _FEW_CHANNELS, "it keeps the channels, or they are few")
    groups = _neighbour_groups(x.shape, tuple(axis for axis in axes if axis < x.rank - 1))
    decline_unless(len(groups) == 1, "its pixels are one, or are scattered")
    net = Composer()
    partial_results = net.reduce(x, (x.rank - 1,) if x.shape[-1] >= _LONG_ROW else groups[0], kind)
    return [*net.nodes, node.rewired({x: partial_results})]


@rewrite(op("reduce"))
def _reduce_any_axes(node: Node) -> list[Node]:
    x = node.operands[0]
    groups = _neighbour_groups(x.shape, reduced_axes(*node.operands))
    decline_unless(len(groups) != 1 or _has_few_channels(x.shape, groups[0]), "one kernel serves it well")
    return _expand(node, x, ())


@rewrite(op("max_pool"))
def _pool_each_axis(node: Node) -> list[Node]:
    """Down the columns and then along the rows. Windows that overlap share the first step's results."""
    x = node.operands[0]
    decline_unless(x.rank == 4 and x.size, "it is not over two spatial axes")
    window = call(pool_window, node, [x])
    height, width = window.kernel
    cells_in_two_steps = height * window.stride[1] + width + _CELLS_PER_POOL
    decline_unless(cells_in_two_steps < height * width and node.outputs[0].size, "one step is quicker")
    columns = x.blank().shaped((x.shape[0], window.output[0], *x.shape[2:]))

    def along(axis: int) -> dict[str, object]:
        part = window.along(axis, window.size)
        return {**node.attributes, "size": part.kernel, "stride": part.stride, "padding": part.pads}

    return [
        replace(node, outputs=(columns,), attributes={**along(0), "clamp": NO_CLAMP}),
        replace(node, inputs=(columns,), attributes=along(1)),
    ]


reduce_in_stages = (_reduce_pixels_before_split, _find_extremes_in_two_steps, _reduce_any_axes, _pool_each_axis)
