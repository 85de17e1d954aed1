"""How an output is wrong, and what it takes to be a judge of that."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from goldnn.arithmetic import Array

_SHOWN_ELEMENTS = 5


class Element(NamedTuple):
    at: tuple[int, ...]
    expected: float
    actual: float


@dataclass(frozen=True)
class Mismatch:
    problem: str
    elements: tuple[Element, ...] = ()
    """The first few wrong elements, unless the type or shape is wrong already."""

    def __str__(self) -> str:
        lines = (f"  index {list(at)}: expected {expected}, actual {actual}" for at, expected, actual in self.elements)
        return "\n".join([self.problem, *lines])


class Criterion(Protocol):
    def mismatch(self, actual: Array, expected: Array) -> Mismatch | None:
        """How `actual` falls short, given that it has the type and shape of `expected`."""


def first_elements(wrong: Array, actual: Array, expected: Array) -> tuple[Element, ...]:
    """The first few at which `wrong` is true."""
    elements = []
    for position in np.flatnonzero(wrong)[:_SHOWN_ELEMENTS]:
        at = tuple(map(int, np.unravel_index(position, wrong.shape)))
        elements.append(Element(at, _plain(expected[at]), _plain(actual[at])))
    return tuple(elements)


def _plain(value: np.generic | Array) -> float:
    """A Python number with the fewest digits that identify the stored value."""
    return float(str(value)) if value.dtype.kind == "f" else int(value.item())
