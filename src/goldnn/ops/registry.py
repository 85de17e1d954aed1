"""How operators are declared and called.

A definition takes its operands by position, as `Tensor`s that hold their values, and its attributes by keyword.
It may also name these keywords, which the engine fills in:

    out      the declared result, for its type and quantization (`outs` if there are several)
    rule     the `Rule` that the profile gives the operator's family
    context  the `Context`, to run subgraphs

It returns an array, or a list of them, and never writes to an operand. A shape function takes the same operands and
any of the same keywords. It checks them and returns the result's shape, or a list of shapes. Where it touches a shape
or value that arrives only at run time, `Unknown` is raised for it, and it is asked again then.

Whatever a model can get wrong is refused by an explicit check (`require`, and those of `ops.checks`). An exception that
comes from NumPy or Python is a bug in the definition.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from typing import Any, Protocol, TypeVar

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import Error, ModelError, RunError
from goldnn.graph import Graph, Node, Shape, Tensor, Unknown
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims

Definition = TypeVar("Definition", bound=Callable[..., Array | Sequence[Array]])
ShapeFunction = Callable[..., Shape | list[Shape]]

# The types that an operator is defined on, as NumPy's letters for their kinds.
ANY_TYPE, NUMBERS, INTEGERS, BITS = "biufc", "iufc", "iu", "biu"

_SUPPLIED = ("out", "outs", "rule", "context")


class Context(Protocol):
    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        """Run a subgraph on the current engine."""

    def check_deadline(self) -> None:
        """Raise a RunError if this run's loops have had their time."""


@dataclass(frozen=True)
class Trial:
    """In place of a shape function: try the definition itself, on zeros for the named operands.

    It suits cheap operators. The other operands decide the shape, so their values must be known.
    """

    operands: tuple[str, ...]


def trial(*operands: str) -> Trial:
    return Trial(operands)


def from_data(*_: Tensor | None) -> Shape:
    """The shape function of an operator whose result's size depends on its operands' values."""
    raise Unknown


def like_first(x: Tensor, *_: Tensor | None) -> Shape:
    return x.shape


def common_shape(*shapes: Shape) -> Shape:
    """What all these shapes broadcast to."""
    by_axis = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in by_axis):
        raise ModelError(f"the shapes {' and '.join(map(format_dims, shapes))} do not broadcast")
    return tuple(max(sizes, default=1) for sizes in reversed(by_axis))


def broadcast(*operands: Tensor | None) -> Shape:
    return common_shape(*(tensor.shape for tensor in operands if tensor is not None))


def require(condition: object, problem: str, fix: str = "") -> None:
    if not condition:
        raise ModelError(problem, fix)


@dataclass(frozen=True)
class Operator:
    definition: Callable[..., Array | Sequence[Array]]
    shape: ShapeFunction | Trial
    family: str | Callable[[Node], str] | None = None
    """The profile's family that gives it a rule."""
    elementwise: bool = False
    """Each result element depends only on the operands' elements at its (broadcast) position.

    The native engine tabulates such a definition, or runs it on LLVM vectors in place of arrays.
    """
    moves: bool = False
    """Where quantizations agree, each result element is a copy of an element of a `trial` operand, or the zero point.

    The native engine runs such a definition on element numbers to learn the copy.
    """
    reads_values: bool = True
    """False if the operands' shapes alone decide the result."""
    takes: str = ANY_TYPE
    """The kinds of type that its operands may have."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)

    @cached_property
    def operand_parameters(self) -> list[inspect.Parameter]:
        return [p for p in self.signature.parameters.values() if p.kind < p.KEYWORD_ONLY]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        keywords = (p for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY)
        return {p.name: p.default for p in keywords if p.default is not p.empty and p.name not in _SUPPLIED}

    def operand(self, position: int) -> inspect.Parameter:
        return self.operand_parameters[min(position, len(self.operand_parameters) - 1)]

    def is_payload(self, position: int) -> bool:
        """Whether the values of this operand have no bearing on the shapes of a trial."""
        return isinstance(self.shape, Trial) and self.operand(position).name in self.shape.operands


OPERATORS: dict[str, Operator] = {}


def operator(
    shape: ShapeFunction | Trial,
    *,
    name: str | None = None,
    family: str | Callable[[Node], str] | None = None,
    elementwise: bool = False,
    moves: bool = False,
    reads_values: bool = True,
    takes: str = ANY_TYPE,
) -> Callable[[Definition], Definition]:
    """Declare an operator. It is named after its definition, less a trailing underscore."""

    def declare(definition: Definition) -> Definition:
        key = name or definition.__name__.rstrip("_")
        assert key not in OPERATORS, f"{key} is defined twice"
        OPERATORS[key] = Operator(definition, shape, family, elementwise, moves, reads_values, takes)
        return definition

    return declare


def attributes_of(node: Node) -> dict[str, Any]:
    """The node's attributes, with its operator's defaults filled in."""
    return {**OPERATORS[node.op].defaults, **node.attributes}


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
    return function(*operands, **(offered if wanted is None else {k: offered[k] for k in wanted if k in offered}))


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Name the node in errors. Any other exception is a bug of ours, and keeps its type and traceback."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Error as error:
        error.at(node)
        raise
    except MemoryError as error:
        raise RunError("there is not enough memory for it").at(node) from error
    except Exception as error:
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


def _compute(node: Node, operands: Sequence[Tensor | None], context: Context | None) -> list[Array]:
    results = call(OPERATORS[node.op].definition, node, operands, context)
    arrays = [np.asarray(result) for result in (results if isinstance(results, list | tuple) else [results])]
    _checked(node, [array.shape for array in arrays])
    for tensor, array in zip(node.outputs, arrays, strict=True):
        if array.dtype != tensor.dtype:
            raise ModelError(f"it gives {array.dtype}, but {tensor.label} is {tensor.type_name}")
    return arrays


def _shapes(node: Node, operands: Sequence[Tensor | None]) -> list[Shape]:
    op = OPERATORS[node.op]
    if isinstance(op.shape, Trial):
        blanks = [
            t.holding(np.broadcast_to(np.zeros((), t.dtype), t.shape)) if t and op.is_payload(position) else t
            for position, t in enumerate(operands)
        ]
        return [array.shape for array in _compute(node, blanks, None)]
    shapes = call(op.shape, node, operands)
    return _checked(node, [tuple(map(int, shape)) for shape in (shapes if isinstance(shapes, list) else [shapes])])


def infer(node: Node) -> list[Shape] | None:
    """Check the node and give its results' shapes, or None if they must wait for a run."""
    with blaming(node):
        try:
            return _shapes(node, node.inputs)
        except Unknown:
            return None


def evaluate(node: Node, values: Sequence[Array | None], context: Context | None = None) -> list[Array]:
    """Run a bound node's definition on its inputs' values."""
    operands = [t if t is None or v is None else t.holding(v) for t, v in zip(node.inputs, values, strict=True)]
    shape = OPERATORS[node.op].shape
    with blaming(node):
        if not node.proven and shape is not from_data and not isinstance(shape, Trial):
            with suppress(Unknown):
                _shapes(node, operands)
        return _compute(node, operands, context)
