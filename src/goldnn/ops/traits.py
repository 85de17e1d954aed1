"""What is declared about an operator. Passes, engines and tools ask these traits, and keep no lists of names."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import cached_property
from types import NoneType
from typing import Any, get_args

from goldnn.arithmetic import Array
from goldnn.arithmetic.limits import Extent
from goldnn.arithmetic.roundings import Term
from goldnn.graph import Node
from goldnn.ops.shapes import ShapeFunction, Trial
from goldnn.ops.window import Window

# The types that an operator is defined on, as NumPy's letters for their kinds.
ANY_TYPE = "biufc"
NUMBERS = "iufc"
INTEGERS = "iu"
BITS = "biu"

_SUPPLIED = ("out", "outs", "rule", "context")


class Complex(Enum):
    """Where an operator's tensors may be complex. NumPy would otherwise drop an imaginary part in silence."""

    NEVER = auto()
    THROUGHOUT = auto()
    """All of them, or none."""
    ANYWHERE = auto()


@dataclass(frozen=True)
class Contraction:
    """An operator that sums products of its first two operands, adds an optional bias, and has its channels last."""

    channel_axis: int | Callable[[Node], int]
    """The axis of the weights that runs over the result's channels."""
    is_spatial: bool = False
    """It works on images, not on rows."""
    window: Callable[..., Window] | None = None
    """If it slides a window over its input: that, from the first two operands and the attributes."""


@dataclass(frozen=True)
class Operator:
    definition: Callable[..., Array | Sequence[Array]]
    shape: ShapeFunction | Trial
    _: KW_ONLY
    family: str | Callable[[Node], str] | None = None
    """The profile's family that gives it a rule."""
    elementwise: bool = False
    """Each result element depends only on the operands' elements at its (broadcast) position.

    The native engine tabulates such a definition, or runs it on LLVM vectors in place of arrays. A rule with `simd`
    forbids that, so passes ask `ignores_position`.
    """
    moves: bool = False
    """Where quantizations agree, each result element is a copy of an element of a `trial` operand, or the zero point.

    The native engine runs such a definition on a `strided.View` to learn the copy, so it may use only what that has.
    """
    keeps_order: bool = False
    """It moves elements, and leaves them in the same C order."""
    contraction: Contraction | None = None
    reads_values: bool = True
    """False if the operands' shapes alone decide the result."""
    is_noise: bool = False
    """Every runtime draws other results, so they are no constants, even if the operands are."""
    takes: str = ANY_TYPE
    """The kinds of type that its operands may have."""
    complex_numbers: Complex = Complex.NEVER
    """An operator that `moves` takes them anywhere, unless it says THROUGHOUT."""
    explain: Callable[..., list[Term]] | None = None
    """Written like the definition. For single stored values, the terms that lead to the result, less its zero point.

    If its rule has a `simd`, the result lies in a whole vector.
    """
    extent: Callable[..., Extent] | None = None
    """Written like the shape function. What a rule's `only` is held against, in the families that have that option."""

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

    @property
    def calls_subgraphs(self) -> bool:
        return "context" in self.signature.parameters

    @property
    def is_foldable(self) -> bool:
        """Whether its results may be computed beforehand, where its operands are constants."""
        return not self.calls_subgraphs and not self.is_noise

    def operand(self, position: int) -> inspect.Parameter:
        return self.operand_parameters[min(position, len(self.operand_parameters) - 1)]

    def is_optional(self, position: int) -> bool:
        """Whether a node may omit this operand: its annotation admits None."""
        return NoneType in get_args(self.operand(position).annotation)

    def family_of(self, node: Node) -> str | None:
        return self.family(node) if callable(self.family) else self.family

    def is_payload(self, position: int) -> bool:
        """Whether the values of this operand have no bearing on the shapes of a trial."""
        return isinstance(self.shape, Trial) and self.operand(position).name in self.shape.operands
