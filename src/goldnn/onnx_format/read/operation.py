"""What the translation of one ONNX operator builds with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto

from goldnn.arithmetic import Array, Profile
from goldnn.errors import require
from goldnn.graph import Builder, Graph, Group, Node, Origin, Quantization, Tensor, int32
from goldnn.ops import OPERATORS, evaluate, infer
from goldnn.ops.composition import FLOAT32
from goldnn.ops.values import NO_CLAMP, Clamp
from goldnn.passes import rule_for
from goldnn.passes.matching import decline_unless
from goldnn.passes.specialize import is_constant
from goldnn.passes.validate import check_node

PROFILE = "onnxruntime"

SubgraphReader: TypeAlias = Callable[[GraphProto, Sequence[Tensor], Mapping[str, Tensor]], Graph]
"""Takes a subgraph, tensors like its inputs, and those around it by name."""


class Operation(Builder):
    """A node on constants is computed at once. Any other is recorded, with its results' shapes if those follow."""

    read_subgraph: SubgraphReader

    def __init__(
        self, origin: Origin, opset: int = 0, outs: Sequence[Tensor | None] = (), computes_constants: bool = True
    ) -> None:
        super().__init__()
        self.origin = origin
        self.kind = origin.kind
        self.opset = opset
        """The version of its operator's domain."""
        self.outs = outs
        """The type of each result, or None for one that the node omits. In a QDQ group they are quantized."""
        self.is_group = False
        """Whether it has the quantized operands of a QDQ group, where the file has floats."""
        self.clamp: Clamp = NO_CLAMP
        """The group's activation, until a node has taken it."""
        self.scope: Mapping[str, Tensor] = {}
        """What its subgraphs read from around it."""
        self._computes_constants = computes_constants

    @property
    def out(self) -> Tensor:
        require(self.outs and self.outs[0], "it has no output")
        assert self.outs[0] is not None
        return self.outs[0]

    def add(self, node: Node) -> None:
        check_node(node)
        bound = replace(node, rule=rule_for(node, Profile.of(PROFILE)))
        needs_no_profile = OPERATORS[node.op].family is None
        if (self._computes_constants or needs_no_profile) and not node.group and is_constant(bound):
            for out, value in zip(node.outputs, evaluate(bound, [None] * len(node.inputs)), strict=True):
                out.dims, out.value = value.shape, value
            return
        if all(tensor.has_shape for tensor in node.operands):
            for out, shape in zip(node.outputs, infer(bound) or (), strict=False):
                out.dims = shape
        self.nodes.append(node)

    def compute(
        self,
        op: str,
        *operands: Tensor | None,
        out: Tensor | None = None,
        is_plain: bool = True,
        written: Mapping[Tensor, Tensor] | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Add the one node that does the operator's arithmetic. In a QDQ group, that is the integer operator."""
        out = out or self.out.blank()
        group = None
        if self.is_group:
            activations = (*(operands[:1] if OPERATORS[op].contraction else operands), out)
            has_one_type = len({tensor.element for tensor in activations if tensor and tensor.is_quantized}) == 1
            group = Group(is_plain and has_one_type and self.clamp == NO_CLAMP, written or {})
        if self.clamp != NO_CLAMP:
            decline_unless("clamp" in OPERATORS[op].defaults and "clamp" not in attributes, "it takes no activation")
            attributes["clamp"], self.clamp = self.clamp, NO_CLAMP
        self.add(Node(op, operands, (out,), attributes, self.origin, group=group))
        return out

    def inline(self, subgraph: GraphProto, around: Mapping[str, Tensor]) -> list[Tensor]:
        """Take over the nodes of a subgraph that has no inputs, and give its results."""
        graph = self.read_subgraph(subgraph, [], around)
        self.nodes += [replace(node, origin=self.origin) for node in graph.nodes]
        return [*graph.outputs]

    def relabeled(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """The same stored values, standing for other numbers."""
        if x.quantization == quantization:
            return x
        if x.value is not None:
            return Tensor(x.element, x.dims, quantization, value=x.value, name=x.name)
        return self.apply("identity", x, out=Tensor(x.element, x.dims, quantization))

    def real(self, x: Tensor, like: Tensor = FLOAT32) -> Tensor:
        """The floats that a quantized tensor stands for. Any other stays as it is."""
        if not x.is_quantized:
            return x
        return self.apply("convert", x, out=Tensor(like.element, x.dims, name="" if x.value is None else x.name))

    def permuted(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """A transpose that needs only the operand's rank. A constant keeps its name, and its scales follow."""
        require(sorted(order) == [*range(x.rank)], f"the order {list(order)} does not fit a tensor of rank {x.rank}")
        if [*order] == sorted(order):
            return x
        assert x.dims is not None
        dims = tuple(x.dims[axis] for axis in order)
        if x.value is None:
            decline_unless(not x.has_several_scales, "its scales would have to move at run time")
            return self.apply("transpose", x, int32(order), out=x.blank().shaped(dims))
        quantization = x.quantization and x.quantization.transposed(order, x.shape)
        return Tensor(x.element, dims, quantization, value=np.ascontiguousarray(x.data.transpose(order)), name=x.name)

    def counted_from_start(self, indices: Tensor, size: int | Sequence[int]) -> Tensor:
        """ONNX counts a negative index from the end of its axis. Coordinates have a size for each axis."""
        require(indices.dtype.kind == "i", f"the indices are {indices.type_name}, where they must be signed integers")
        zero, whole = (Tensor.constant(np.array(number).astype(indices.dtype)) for number in (0, size))
        is_negative = self.apply("less", indices, zero, like=Tensor(bool))
        return self.apply("select", is_negative, self.apply("add", indices, whole), indices, like=indices)

    def channels_last(self, x: Tensor) -> Tensor:
        require(x.rank >= 3, f"the input has rank {x.rank}, where it needs 3 or more")
        return self.permuted(x, (0, *range(2, x.rank), 1))

    def channels_first(self, x: Tensor, rank: int) -> Tensor:
        if x.dims is None:
            x.dims = (None,) * rank
        return self.permuted(x, (0, rank - 1, *range(1, rank - 1)))


def integers(values: Array) -> list[int]:
    """A parameter that lists sizes, axes or positions."""
    require(values.dtype.kind in "iu" and values.ndim <= 1, f"{values.dtype} {list(values.shape)} lists no integers")
    return [*map(int, values.reshape(-1))]
