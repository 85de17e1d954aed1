"""Operators that are written as a composition of other operators.

Each is written once, as calls to a `Composer`. On operands that hold values, every step is computed at once: that is
the definition. On operands that only have shapes, the steps are recorded: that is the expansion, which the native
engine compiles. Either way the user's graph keeps a single node.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.errors import ModelError, UnsupportedError
from goldnn.graph import Node, Shape, Tensor, int32
from goldnn.ops.chunks import Recurrence
from goldnn.ops.registry import OPERATORS, ShapeFunction, attributes_of, blaming, call, evaluate, infer, operator

MAX_UNROLLED_NODES = 20_000

FLOAT32 = Tensor(np.dtype(np.float32))

Composition: TypeAlias = Callable[..., Sequence[Tensor]]
_C = TypeVar("_C", bound=Composition)

_COMPOSITIONS: dict[str, tuple[Composition, Recurrence | None]] = {}


class Composer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def apply(
        self, op: str, *inputs: Tensor | None, like: Tensor | None = None, rule: Rule | None = None, **attributes: Any
    ) -> Tensor:
        """One step. Its result has the type of `like` or of the first operand, and it follows `rule` or LiteRT's."""
        like = like or inputs[0]
        assert like is not None
        out = like.blank()
        node = Node(op, inputs, (out,), attributes, rule=rule, proven=True)
        node.attributes = attributes_of(node)
        if rule is None and (family := OPERATORS[op].family):
            node.rule = Profile.of("litert").rule(family if isinstance(family, str) else family(node))
        if all(tensor.value is not None for tensor in node.operands):
            return out.holding(*evaluate(node, [None] * len(inputs)))
        if len(self.nodes) == MAX_UNROLLED_NODES:
            raise UnsupportedError(f"step by step, it passes the limit of {MAX_UNROLLED_NODES:,} operators")
        shapes = infer(node)
        assert shapes is not None
        out.dims = shapes[0]
        self.nodes.append(node)
        return out

    def convert(self, x: Tensor, like: Tensor = FLOAT32) -> Tensor:
        return x if x.has_type_of(like) or x.dtype == like.dtype == np.float32 else self.apply("convert", x, like=like)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return x if x.shape == shape else self.apply("reshape", x, int32(shape))

    def swap_leading_axes(self, x: Tensor) -> Tensor:
        first, second, *rest = x.shape
        if 1 in (first, second):
            return self.reshape(x, second, first, *rest)
        return self.apply("transpose", x, int32([1, 0, *range(2, x.rank)]))

    def slice(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        if size == x.shape[axis]:
            return x
        begin, sizes = [0] * x.rank, [*x.shape]
        begin[axis], sizes[axis] = start, size
        return self.apply("slice", x, int32(begin), int32(sizes))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.apply("concat", *parts, axis=axis)


def _check_row_scales(operands: Sequence[Tensor | None]) -> None:
    """A composition's steps are taken as proven, and its dense layers need each output's scale."""
    for tensor in filter(None, operands):
        if tensor.quantization and tensor.quantization.per_channel and tensor.quantization.axis != 0:
            raise ModelError(f"{tensor.label} has {tensor.quantization}, where they must run along axis 0")


def composite(
    shape: ShapeFunction, *, family: str | None = None, recurrence: Recurrence | None = None
) -> Callable[[_C], _C]:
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
        operator(checked_shapes, family=family)(definition)
        _COMPOSITIONS[composition.__name__] = composition, recurrence
        return composition

    return declare


def unroll(node: Node) -> list[Node]:
    """Every step of a composite node whose operands have shapes, bound and proven."""
    composer = Composer()
    with blaming(node):
        results = call(_COMPOSITIONS[node.op][0], node, [cast(Any, composer), *node.inputs])
    unclaimed = {step.outputs[0] for step in composer.nodes}
    renamed = {}
    for result, out in zip(results, node.outputs, strict=True):
        if result in unclaimed and result.has_type_of(out):
            unclaimed.remove(result)
            renamed[result] = out
        else:
            composer.nodes.append(Node("identity", (result,), (out,), proven=True))
    for step in composer.nodes:
        step.origin = node.origin
    return [step.rewired(renamed) for step in composer.nodes]


def expand(node: Node) -> list[Node] | None:
    """What the native engine runs in place of a proven composite node. For any other node, None."""
    if node.op not in _COMPOSITIONS or not node.proven:
        return None
    _, recurrence = _COMPOSITIONS[node.op]
    chunked = recurrence and recurrence.chunked(node)
    return [chunked] if chunked else unroll(node)
