"""Calling a node's definition, or its shape function, with the checks around them."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.errors import Error, ModelError, RunError, located, require
from goldnn.graph import Graph, Node, Packed, Shape, Tensor, Unknown
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims
from goldnn.ops.registry import OPERATORS, attributes_of, contraction_of
from goldnn.ops.shapes import Trial, from_data
from goldnn.ops.window import Window
from goldnn.strided import View


class Context(Protocol):
    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        """Run a subgraph on the current engine."""

    def check_deadline(self) -> None:
        """Raise a RunError if this run's loops have had their time."""


@cache
def _keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return None
    return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)


def call(
    function: Callable[..., Any], node: Node, operands: Sequence[Tensor | None], context: Context | None = None
) -> Any:
    """Call a definition, or a function that is written like one, with the keywords that it names."""
    offered = attributes_of(node)
    offered.update(out=node.outputs[0], outs=node.outputs, rule=node.rule, context=context)
    wanted = _keywords(function)
    if wanted is None:
        return function(*operands, **offered)
    return function(*operands, **{name: offered[name] for name in wanted if name in offered})


def window_of(node: Node) -> Window:
    """That of a contraction which slides one."""
    contraction = contraction_of(node)
    assert contraction and contraction.window
    window: Window = call(contraction.window, node, node.inputs[:2])
    return window


def within_limits(rule: Rule, node: Node, operands: Sequence[Tensor | None]) -> Rule:
    """The first of a rule and its fallbacks whose kernel takes these operands. It may raise `Unknown`."""
    if rule.only is None:
        return rule
    extent = OPERATORS[node.op].extent
    assert extent is not None
    return rule.for_extent(call(extent, node, operands))


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Name the node in errors. Any other exception is a bug of ours, and keeps its type and traceback."""
    with located(node), np.errstate(all="ignore"):
        try:
            yield
        except MemoryError as error:
            raise RunError("there is not enough memory for it") from error
        except Exception as error:
            if not isinstance(error, Error):
                operands = ", ".join("none" if tensor is None else repr(tensor) for tensor in node.inputs)
                error.add_note(f"in {node}, on the operands {operands}")
            raise


def _checked(node: Node, shapes: Sequence[Shape]) -> list[Shape]:
    require(len(shapes) == len(node.outputs), f"it has {len(shapes)} results, not {len(node.outputs)}")
    for tensor, shape in zip(node.outputs, shapes, strict=True):
        if not tensor.admits(checked_shape(shape)):
            raise ModelError(
                f"it gives the shape {format_dims(shape)}, but {tensor.label} is {format_dims(tensor.dims)}"
            )
    return list(shapes)


def _results(node: Node, operands: Sequence[Tensor | None], context: Context | None) -> list[Any]:
    """Arrays, or views if the operands hold those."""
    if node.rule and node.rule.only:  # its shapes were not known before this run
        node = replace(node, rule=within_limits(node.rule, node, operands))
    results = call(OPERATORS[node.op].definition, node, operands, context)
    if not isinstance(results, list | tuple):
        results = [results]
    arrays = [result if isinstance(result, View) else np.asarray(result) for result in results]
    _checked(node, [array.shape for array in arrays])
    for tensor, array in zip(node.outputs, arrays, strict=True):
        if array.dtype != tensor.dtype:
            raise ModelError(f"it gives {array.dtype}, but {tensor.label} is {tensor.type_name}")
    return arrays


def _stand_in(tensor: Tensor, is_only_moved: bool) -> Tensor:
    """It takes no memory, and as a view neither does what is made of it."""
    blank: Any = View(tensor.shape, tensor.dtype)
    return tensor.holding(blank if is_only_moved else np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape))


def _shapes(node: Node, operands: Sequence[Tensor | None]) -> list[Shape]:
    op = OPERATORS[node.op]
    if isinstance(op.shape, Trial):
        blanks = [*operands]
        for position, tensor in enumerate(operands):
            if tensor and op.is_payload(position):
                blanks[position] = _stand_in(tensor, op.moves)
        return [array.shape for array in _results(node, blanks, None)]
    shapes = call(op.shape, node, operands)
    if not isinstance(shapes, list):
        shapes = [shapes]
    return _checked(node, [tuple(map(int, shape)) for shape in shapes])


def infer(node: Node) -> list[Shape] | None:
    """Check the node and give its results' shapes, or None if they must wait for a run."""
    with blaming(node):
        try:
            return _shapes(node, node.inputs)
        except Unknown:
            return None


def evaluate(node: Node, values: Sequence[Array | Packed | None], context: Context | None = None) -> list[Array]:
    """Run a bound node's definition on its inputs' values."""
    operands = [
        tensor.holding(value) if tensor and value is not None else tensor
        for tensor, value in zip(node.inputs, values, strict=True)
    ]
    shape = OPERATORS[node.op].shape
    with blaming(node):
        if not node.proven and shape is not from_data and not isinstance(shape, Trial):
            with suppress(Unknown):
                _shapes(node, operands)
        return _results(node, operands, context)
