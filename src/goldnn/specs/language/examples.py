"""The examples that a spec declares: feeds for a model, and groups of alternatives to expand them over."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from goldnn.errors import ModelError
from goldnn.specs.language.lifetimes import ParameterAsInputConverter
from goldnn.specs.language.models import Model
from goldnn.specs.language.operands import Operand, Parameter
from goldnn.specs.language.scope import SCOPE
from goldnn.specs.language.types import known
from goldnn.specs.language.variations import (
    ActivationConverter,
    AxisConverter,
    DataLayoutConverter,
    DataTypeConverter,
    RelaxedModeConverter,
    Variation,
)
from goldnn.specs.record import VERSIONS

_BY_WORD: dict[str, Callable[[], Variation]] = {
    "relaxed": RelaxedModeConverter,
    "as_input": ParameterAsInputConverter,
    **{word: partial(DataTypeConverter, word) for word in ("float16", "int32")},
    **{word: partial(DataLayoutConverter, word) for word in DataLayoutConverter.ORDERS},
    **{word: partial(ActivationConverter, word) for word in ActivationConverter.BOUNDS},
}


class Example:
    def __init__(self, *feeds: Any, model: Model | None = None, name: str | None = None) -> None:
        scope = SCOPE.get()
        if not isinstance(model := model or scope.last_model, Model):
            raise ModelError("the example has no model", fix="declare a Model before it")
        self.model = model
        self.name = name
        self.place = scope.here()
        self.feeds = [*map(_feed_parts, feeds)]
        self.groups: list[list[Variation]] = []
        self.must_fail = False
        self.varies_lifetimes = True
        self.multinomial_tolerance = 0.0
        scope.examples.append(self)

    @staticmethod
    def SetVersion(ver: str, *names: str) -> None:
        scope = SCOPE.get()
        scope.versions |= dict.fromkeys(names, (known(ver, VERSIONS, "version"), scope.here()))

    def ExpectFailure(self) -> Self:
        self.must_fail = True
        return self

    def DisableLifeTimeVariation(self) -> Self:
        self.varies_lifetimes = False
        return self

    def WithMultinomialDistributionTolerance(self, expectedTolerance: float) -> Self:
        self.multinomial_tolerance = float(expectedTolerance)
        return self

    def AddVariations(self, *alternatives: Any, includeDefault: bool = True, defaultName: str | None = None) -> Self:
        unchanged = [Variation(defaultName)] if includeDefault else []
        self.groups.append([*unchanged, *map(_variation, alternatives)])
        return self

    def AddRelaxed(self, isRelaxed: bool = True, includeDefault: bool = True, defaultName: str | None = None) -> Self:
        return self.AddVariations(
            RelaxedModeConverter(isRelaxed), includeDefault=includeDefault, defaultName=defaultName
        )

    def AddNchw(self, *operands: Operand, defaultName: str | None = "nhwc", **default: Any) -> Self:
        return self.AddVariations(("nchw", operands), defaultName=defaultName, **default)

    def AddInput(self, *parameters: Parameter, **default: Any) -> Self:
        return self.AddVariations(("as_input", parameters), **default)

    def AddRelu(self, *operands: Operand, **default: Any) -> Self:
        return self.AddVariations(("relu", operands), **default)

    def AddAllActivations(self, *operands: Operand) -> Self:
        return self.AddVariations(*((word, operands) for word in ActivationConverter.BOUNDS), includeDefault=False)

    def AddAxis(self, axis: int | Iterable[int], *operands: Operand, **default: Any) -> Self:
        return self._add_axes(operands, [(target, ()) for target in _several(axis)], **default)

    def AddAllPositiveAxis(self, *operands: Operand) -> Self:
        return self.AddAxis(range(_rank(operands)), *operands, includeDefault=False)

    def AddAllAxis(self, *operands: Operand) -> Self:
        rank = _rank(operands)
        return self.AddAxis(range(-rank, rank), *operands, includeDefault=False)

    def AddDims(self, dims: int | Iterable[int], *operands: Operand, **default: Any) -> Self:
        rank = _rank(operands)
        axis = _working_axis(operands)
        ranks = _several(dims)
        if not all(1 <= kept <= rank for kept in ranks):
            raise ModelError(f"the ranks {ranks} are not all between 1 and {rank}")
        others = [other for other in range(rank) if other != axis]
        return self._add_axes(operands, [(axis, others[: rank - kept]) for kept in ranks], **default)

    def AddAllDims(self, *operands: Operand) -> Self:
        return self.AddDims(range(_rank(operands), 0, -1), *operands, includeDefault=False)

    def AddAllDimsAndPositiveAxis(self, *operands: Operand) -> Self:
        return self._add_all_dims_and_axes(operands, (0,))

    def AddAllDimsAndAxis(self, *operands: Operand) -> Self:
        return self._add_all_dims_and_axes(operands, (0, -_rank(operands)))

    def _add_all_dims_and_axes(self, operands: Sequence[Operand], offsets: Sequence[int]) -> Self:
        rank = _rank(operands)
        moves = [(axis + offset, range(cut)) for cut in range(rank) for axis in range(cut, rank) for offset in offsets]
        return self._add_axes(operands, moves, includeDefault=False)

    def _add_axes(
        self, operands: Sequence[Operand], moves: Iterable[tuple[int, Iterable[int]]], **default: Any
    ) -> Self:
        """One alternative for each move: where the working axis goes, and the axes that are then dropped."""
        rank = _rank(operands)
        origin = _working_axis(operands)
        converters = (AxisConverter(origin, target, rank, dropped).Identify(operands) for target, dropped in moves)
        return self.AddVariations(*converters, **default)


def _feed_parts(feed: Any) -> Sequence[Mapping[Operand, Any]]:
    """Kept as they are, since a spec may go on filling its dictionaries."""
    parts = feed if isinstance(feed, list | tuple) else [feed]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ModelError("a feed is a dictionary from operands to values, or a pair of them: inputs and outputs")
    return parts


def _variation(alternative: Any) -> Variation:
    match alternative:
        case Variation():
            return alternative
        case str(word):
            return _BY_WORD[known(word.lower(), _BY_WORD, "variation")]()
        case [str(word), operands]:
            return _variation(word).Identify(operands)
    raise ModelError(f"{alternative!r:.60} is not a variation", fix='give a converter, or a word such as "relaxed"')


def _several(given: int | Iterable[int]) -> list[int]:
    return list(given) if isinstance(given, Iterable) else [given]


def _rank(operands: Sequence[Operand]) -> int:
    ranks = {len(operand.dims) for operand in operands if operand.encoding.type != "INT32"}
    if len(ranks) != 1:
        raise ModelError(f"the tensors among {list(operands)} must have one rank, not {sorted(ranks)}")
    return ranks.pop()


def _working_axis(operands: Sequence[Operand]) -> int:
    named = (
        operand.value for operand in operands if isinstance(operand, Parameter) and operand.encoding.type == "INT32"
    )
    return int(np.ravel(next(named, -1))[0]) % _rank(operands)
