"""Operators that are written as a composition of other operators.

Each is written once, as calls to a `Composer`. On operands that hold values, every step is computed at once: that is
the definition. On operands that only have shapes, the steps are recorded: that is the expansion, which the native
engine compiles. Either way the user's graph keeps a single node.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.errors import ModelError, UnsupportedError
from goldnn.graph import Builder, Node, Origin, Shape, Tensor, int32
from goldnn.ops.calling import blaming, call, evaluate, infer
from goldnn.ops.registry import OPERATORS, attributes_of, operator
from goldnn.ops.shapes import ShapeFunction

MAX_UNROLLED_NODES = 20_000

FLOAT32 = Tensor(np.dtype(np.float32))
FLOAT64 = Tensor(np.dtype(np.float64))
INT64 = Tensor(np.dtype(np.int64))

Composition: TypeAlias = Callable[..., Sequence[Tensor]]
_C = TypeVar("_C", bound=Composition)

_COMPOSITIONS: dict[str, Composition] = {}


class Composer(Builder):
    """Computes a step at once where its operands hold values, and otherwise records it, bound and proven.

    A step that is given no rule follows LiteRT's.
    """

    def __init__(self, makes_loops: bool = False) -> None:
        super().__init__()
        self.makes_loops = makes_loops
        """Whether a walk along a sequence is recorded once, as a loop's body (`scanning.py`)."""

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """Record steps in a list of their own, for a subgraph."""
        outer = self.nodes
        self.nodes = []
        yield self.nodes
        self.nodes = outer

    def add(self, node: Node) -> None:
        (out,) = node.outputs
        node.attributes = attributes_of(node)
        node.proven = True
        if node.rule is None and (family := OPERATORS[node.op].family_of(node)):
            node.rule = Profile.of("litert").rule(family)
        if all(tensor.value is not None for tensor in node.operands):
            (out.value,) = evaluate(node, [None] * len(node.inputs))
            out.dims = out.value.shape
            return
        if len(self.nodes) == MAX_UNROLLED_NODES:
            raise UnsupportedError(f"step by step, it passes the limit of {MAX_UNROLLED_NODES:,} operators")
        shapes = infer(node)
        assert shapes is not None
        out.dims = shapes[0]
        self.nodes.append(node)

    def convert(self, x: Tensor, like: Tensor = FLOAT32) -> Tensor:
        if x.has_type_of(like) or x.dtype == like.dtype == np.float32:
            return x
        return self.apply("convert", x, like=like)

    def formula(self, function: Callable[..., Array], *operands: Tensor, like: Tensor | None = None) -> Tensor:
        """An elementwise step. Like a definition, `function` takes tensors that hold their values."""
        types = [operand.blank() for operand in operands]

        def of_stored_values(*values: Array) -> Array:
            return function(*(each.holding(stored) for each, stored in zip(types, values, strict=True)))

        return self.apply("formula", *operands, like=like, function=of_stored_values)

    def reduce(self, x: Tensor, axes: Shape, kind: str, like: Tensor | None = None) -> Tensor:
        """With the rank kept."""
        return self.apply("reduce", x, int32(axes), like=like, kind=kind, keep_dims=True)

    def swap_leading_axes(self, x: Tensor) -> Tensor:
        first, second, *rest = x.shape
        if 1 in (first, second):
            return self.reshape(x, (second, first, *rest))
        return self.transpose(x, (1, 0, *range(2, x.rank)))


def _check_row_scales(operands: Sequence[Tensor | None]) -> None:
    """A composition's steps are taken as proven, and its dense layers need each output's scale."""
    for tensor in filter(None, operands):
        if tensor.quantization and tensor.quantization.per_channel and tensor.quantization.axis != 0:
            raise ModelError(f"{tensor.label} has {tensor.quantization}, where they must run along axis 0")


def composite(shape: ShapeFunction, *, family: str | None = None, has_weights: bool = True) -> Callable[[_C], _C]:
    """Declare an operator by its composition: like a definition, but it takes a `Composer` first and gives Tensors."""

    def declare(composition: _C) -> _C:
        @wraps(composition)
        def definition(*operands: Tensor | None, **keywords: Any) -> list[Array]:
            return [result.data for result in composition(Composer(), *operands, **keywords)]

        @wraps(shape)
        def checked_shapes(*operands: Tensor | None, **keywords: Any) -> Shape | list[Shape]:
            _check_row_scales(operands)
            return shape(*operands, **keywords)

        vars(definition)["__signature__"] = inspect.signature(partial(composition, None))
        operator(checked_shapes if has_weights else shape, family=family)(definition)
        _COMPOSITIONS[composition.__name__] = composition
        return composition

    return declare


def expand(node: Node, makes_loops: bool = True) -> list[Node]:
    """The steps of a composite node whose operands have shapes, bound and proven."""
    composer = Composer(makes_loops)
    composer.origin = node.origin
    with blaming(node):
        results = call(_COMPOSITIONS[node.op], node, [cast(Any, composer), *node.inputs])
    steps = writing(composer.nodes, zip(results, node.outputs, strict=True), node.origin)
    return [replace(step, proven=True) for step in steps]


def writing(nodes: Sequence[Node], targets: Iterable[tuple[Tensor, Tensor]], origin: Origin | None) -> list[Node]:
    """The nodes, with each pair's first tensor written to its second. One that is not theirs to rename is copied."""
    unclaimed = {tensor for node in nodes for tensor in node.outputs}
    renamed = {}
    copies = []
    for result, out in targets:
        if result in unclaimed and result.has_type_of(out):
            unclaimed.remove(result)
            renamed[result] = out
        else:
            copies.append(Node("identity", (result,), (out,), origin=origin))
    return [node.rewired(renamed) for node in (*nodes, *copies)]


def is_composite(node: Node) -> bool:
    return node.op in _COMPOSITIONS
