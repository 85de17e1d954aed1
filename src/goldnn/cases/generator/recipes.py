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
_ONLY_TFLITE = """
    ATAN2 AudioSpectrogram BITCAST BROADCAST_ARGS BUCKETIZE COMPLEX_ABS DILATE DYNAMIC_UPDATE_SLICE HASHTABLE_LOOKUP IF
    IMAG LSH_PROJECTION LSTM MATRIX_DIAG MATRIX_SET_DIAG Mfcc MULTINOMIAL NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5
    READ_VARIABLE REAL REVERSE_SEQUENCE RFFT2D RIGHT_SHIFT RNN SEGMENT_SUM SPARSE_TO_DENSE SVDF
    TFLite_Detection_PostProcess UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN UNIQUE UNSORTED_SEGMENT_MAX
    UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHILE
"""
"""The operators that goldnn cannot write as ONNX."""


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
    in_onnx = [] if name in _ONLY_TFLITE.split() else [*dict.fromkeys([*types.split(), *onnx.split(), *own])]
    by_format = {"tflite": types.split(), "onnx": in_onnx}

    def declare(body: Body) -> Body:
        assert name not in RECIPES, f"{name} has two recipes"
        RECIPES[name] = Recipe(body, by_format, ranks and range(ranks[0], ranks[1] + 1), span, chainable)
        return body

    return declare
