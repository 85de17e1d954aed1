"""The registry of recipes. A recipe adds one valid operator, with random options and operands, to a case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from goldnn.cases.generator.case_builder import CaseBuilder, Span
from goldnn.graph import Tensor

Result: TypeAlias = Tensor | Sequence[Tensor]
Body = TypeVar("Body", bound=Callable[..., Result])

EIGHT_BIT = "uint8 int8"
QUANTIZED = "uint8 int8 int16"
REAL = f"{QUANTIZED} float32"
NUMERIC = f"{REAL} int32 int64"
ANY = f"{NUMERIC} bool"
_ONNX_TYPES = {"u8s8": "uint8", "uint16": "int16"}


@dataclass(frozen=True)
class Recipe:
    body: Callable[..., Result]
    types: Mapping[str, Sequence[str]]
    """By file format."""
    ranks: range | None
    """The ranks of the tensor that the body takes after the builder. With None, it makes all its operands itself."""
    span: Span | None
    """The real values that that tensor may have, if not all."""
    chainable: bool
    """Whether a graph can be made of it: it takes any values, and its result is continuous and of the same type."""

    def start(self, builder: CaseBuilder) -> Result:
        """Add the operator on new inputs."""
        if self.ranks is None:
            return self.body(builder)
        rank = 4 if 4 in self.ranks and builder.chance() else builder.pick(*self.ranks)
        shape = builder.shape(rank, large=self.chainable and builder.chance(0.05))
        return self.body(builder, builder.input(shape, self.span))


RECIPES: dict[str, Recipe] = {}


def recipe(
    name: str,
    types: str,
    ranks: tuple[int, int] | None = (1, 4),
    *,
    span: Span | None = None,
    chainable: bool = False,
    onnx: str = "",
) -> Callable[[Body], Body]:
    """Declare the recipe for an operator, with the types for which LiteRT's reference has a kernel.

    ONNX has those too, and the ones in `onnx`. A graph of its own types can have any operator that takes their like.
    """
    own = [type_ for type_, like in _ONNX_TYPES.items() if chainable and like in types.split()]
    by_format = {"tflite": types.split(), "onnx": [*dict.fromkeys([*types.split(), *onnx.split(), *own])]}

    def declare(body: Body) -> Body:
        assert name not in RECIPES, f"{name} has two recipes"
        RECIPES[name] = Recipe(body, by_format, ranks and range(ranks[0], ranks[1] + 1), span, chainable)
        return body

    return declare
