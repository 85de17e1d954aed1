"""The graph builder through which a TIM-VX operation lowers itself to nodes.

Every tensor here has its shape, in NumPy's order, which is the reverse of TIM-VX's.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Profile
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FloatingPoint, Offset
from goldnn.errors import ModelError, require
from goldnn.graph import Builder, Node, Origin, Quantization, Tensor
from goldnn.ops import OPERATORS, infer
from goldnn.ops.values import has_one_scale
from goldnn.passes import rule_for
from goldnn.vx.types import DataLayout

BOOL = Tensor(np.dtype(bool))
FLOAT32 = Tensor(np.dtype(np.float32))
INT32 = Tensor(np.dtype(np.int32))
UINT8 = Tensor(np.dtype(np.uint8))
_TRUNCATING = FloatingPoint(np.float32, Mode.TRUNCATE, Offset.BEFORE)
_KEEP_PLAIN_INTEGERS = ("cast", "convert", "div")
"""A change of type reads stored values as they are, and a quotient of plain integers cannot overflow."""


def ints(values: ArrayLike) -> Tensor:
    """A constant operand of sizes or axes."""
    return Tensor.constant(np.array(values, np.int64))


def flipped(axis: int, rank: int) -> int:
    """NumPy's number for one of TIM-VX's axes."""
    require(-rank <= axis < rank, f"the axis {axis} is outside a tensor of rank {rank}")
    return rank - 1 - axis % rank


def flipped_axes(axes: Sequence[int], rank: int) -> Tensor:
    return ints([flipped(axis, rank) for axis in axes])


def is_movable(x: Tensor) -> bool:
    """Whether the type stays true when elements move, as a scale for each channel does not."""
    return _channel_axis(x) is None


def is_asymmetric_bytes(x: Tensor) -> bool:
    """Whether it is uint8 or int8 with a zero point. The driver holds such an int8 tensor as uint8."""
    return has_one_scale(x) and x.element.bits == 8 and not x.is_symmetric


def scaled_type(x: Tensor) -> Tensor:
    """The type of `x`, where a narrow integer with no quantization has a scale of 1, so that results saturate."""
    is_plain = x.dtype.kind in "iu" and x.dtype.itemsize <= 2 and not x.is_quantized
    return replace(x, quantization=Quantization(1.0)) if is_plain else x


def _may_overflow(op: str) -> bool:
    """Whether it works out new numbers, which must saturate where they do not fit."""
    declared = OPERATORS[op]
    return declared.family is not None and not declared.moves and op not in _KEEP_PLAIN_INTEGERS


def require_count(name: str, count: int, tensors: Sequence[Tensor]) -> None:
    require(count == len(tensors), f"its {name} is {count}, but {len(tensors)} tensors are bound")


def _axes(layout: str) -> list[str]:
    """The names of a layout's axes, slowest first."""
    return re.findall("[A-Z]c?", layout)[::-1]


def _with_channel_axis(x: Tensor, axis: int) -> Tensor:
    assert x.quantization is not None
    return replace(x, quantization=x.quantization.along(axis))


def _channel_axis(x: Tensor) -> int | None:
    return x.quantization.axis if x.quantization and x.has_several_scales else None


class Lowering(Builder):
    """Builds the nodes of one operation, working out each result's shape at once."""

    def __init__(
        self,
        origin: Origin,
        profile: Profile,
        outs: Sequence[Tensor],
        *,
        truncates: bool,
        wraps: bool,
        honours_layouts: bool,
    ) -> None:
        super().__init__()
        self.origin = origin
        self.outs = outs
        """The outputs as the user declared them. A TRANSIENT one has no dims."""
        self.out = outs[0]
        self._profile = profile
        self._truncates = truncates
        self._wraps = wraps
        self._honours_layouts = honours_layouts

    def add(self, node: Node) -> None:
        if _may_overflow(node.op):
            node.inputs = tuple(x and self.in_steps(x) for x in node.inputs)
            for result in node.outputs:
                result.quantization = scaled_type(result).quantization
        self._pin_policies(node)
        self._infer_shapes(node)
        super().add(node)

    def _pin_policies(self, node: Node) -> None:
        """Where the operation's rounding or overflow policy alters the profile's rule, the node keeps the result.

        A sum then starts from the shader's rule, whose product is the true one.
        """
        if not (self._truncates or self._wraps):
            return
        if rule := rule_for(replace(node, operands_apart=True), self._profile):
            method = _TRUNCATING if self._truncates else rule.method
            node.rule = replace(rule, method=method, wraps=rule.wraps or self._wraps)

    def _infer_shapes(self, node: Node) -> None:
        bound = replace(node, rule=node.rule or rule_for(node, self._profile))
        try:
            shapes = infer(bound)
        except ModelError as error:
            if "[" in error.problem:
                error.problem += " (shapes and axes here are in NumPy's order, slowest first)"
            raise
        assert shapes is not None, "no shape in TIM-VX depends on data"
        for result, shape in zip(node.outputs, shapes, strict=True):
            result.dims = shape

    def apply(
        self, op: str, *inputs: Tensor | None, out: Tensor | None = None, like: Tensor | None = None, **attributes: Any
    ) -> Tensor:
        """A result that takes its type from the first operand needs that operand to be `movable`."""
        if out is None and like is None:
            first, *others = inputs
            assert first is not None
            inputs = (self.movable(first), *others)
        return super().apply(op, *inputs, out=out, like=like, **attributes)

    # Types

    def convert(self, x: Tensor, like: Tensor = FLOAT32) -> Tensor:
        """The same real values in the type of `like`."""
        if x.has_type_of(like):
            return x
        are_plain_integers = all(each.dtype.kind in "iu" and not each.is_quantized for each in (x, like))
        return self.apply("cast" if are_plain_integers else "convert", x, like=like)

    def in_steps(self, x: Tensor) -> Tensor:
        """The same stored values in their `scaled_type`."""
        return x if scaled_type(x) is x else self.apply("identity", x, like=scaled_type(x))

    def movable(self, x: Tensor) -> Tensor:
        return x if is_movable(x) else self.convert(x)

    def summable(self, x: Tensor) -> Tensor:
        """The same real values in a type whose stored values can be added up."""
        return self.convert(x) if x.is_quantized or x.is_float else x

    def positions(self, indices: Tensor, out: Tensor, size: int) -> Tensor:
        """Indices into an axis of this size, stored as they are in the type of `out`."""
        if out.dtype.kind in "iu":
            require(size - 1 <= out.limits[1], f"{out.label} is {out.type_name}, which cannot count to {size - 1}")
        if out.dtype == indices.dtype and out.quantization is None:
            return indices
        return self.apply("cast", indices, like=out)

    # Moves, in which a scale for each channel follows its axis

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        axis = _channel_axis(x)
        if axis is None or [*order] == [*range(x.rank)]:
            return super().transpose(x, order)
        return self.apply("transpose", x, ints(order), like=_with_channel_axis(x, order.index(axis)))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        axis = _channel_axis(x)
        if axis is None or x.shape == tuple(shape):
            return super().reshape(x, shape)
        before = math.prod(x.shape[:axis])
        places = [at for at, size in enumerate(shape) if size == x.shape[axis] and math.prod(shape[:at]) == before]
        require(places, f"the channels of {x.label}, which each have a scale, do not stay on one axis")
        return self.apply("reshape", x, ints(shape), like=_with_channel_axis(x, places[0]))

    # Layouts

    def layout(self, given: DataLayout, usual: str) -> str:
        """How a tensor is read. A layout argument counts only once `LayoutInference` has seen it."""
        if not self._honours_layouts or given is DataLayout.ANY:
            return usual
        require(sorted(_axes(usual)) == sorted(_axes(given.name)), f"the layout {given.name} is no order of {usual}")
        return given.name

    def arrange(self, x: Tensor, layout: str, wanted: str) -> Tensor:
        """Go from one layout to another. As in TIM-VX, the slowest axes may be left out where they have size 1."""
        have = _axes(layout)
        want = _axes(wanted)
        require(x.rank <= len(have), f"{x.label} has rank {x.rank}, which is too many axes for {layout}")
        return self.transpose(self.with_rank(x, len(have)), [have.index(axis) for axis in want])

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """Add or drop slowest axes of size 1, to come as near to this rank as that allows."""
        shape = (1,) * (rank - x.rank) + x.shape
        while len(shape) > rank and shape[0] == 1:
            shape = shape[1:]
        return self.reshape(x, shape)

    def channels_last(self, x: Tensor, layout: DataLayout, usual: str = "WHCN") -> Tensor:
        """An image as the graph's operators take it: [batch, *spatial, channels]."""
        return self.arrange(x, self.layout(layout, usual), "C" + usual.replace("C", ""))

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to broadcast along one of NumPy's axes. A tensor of higher rank has its place already."""
        if vector.rank != 1:
            return vector
        return self.reshape(vector, (vector.size,) + (1,) * (rank - 1 - axis))

    def restored(self, y: Tensor, like: Tensor, layout: DataLayout, usual: str = "WHCN") -> Tensor:
        """A channels-last result in the layout and rank of the input `like`."""
        return self.with_rank(self.arrange(y, "C" + usual.replace("C", ""), self.layout(layout, usual)), like.rank)
