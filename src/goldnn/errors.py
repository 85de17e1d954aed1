"""Everything that a user can cause is one of these errors."""

from collections.abc import Collection
from typing import Self


class Error(Exception):
    """Says what is wrong, where in the user's files, and the way out."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem, fix)
        self.problem = problem
        self.fix = fix
        self.places: list[str] = []

    def at(self, place: object) -> Self:
        """Add an enclosing place, such as an operator or a file."""
        if (text := str(place)) and text not in self.places:
            self.places.insert(0, text)
        return self

    def __str__(self) -> str:
        where = f"{', '.join(self.places)}: " if self.places else ""
        return where + self.problem + (f"; {self.fix}" if self.fix else "")


class ModelError(Error, ValueError):
    """The model is damaged or contradicts itself."""


class InputError(Error, ValueError):
    """An input, file or argument does not fit."""


class UnsupportedError(Error, RuntimeError):
    """The model may be valid, but it needs something that goldnn lacks or passes a stated limit."""


class RunError(Error, RuntimeError):
    """A run could not finish, as when an index is out of range or a loop misses its deadline."""


class Untraceable(Exception):
    """A formula did something to a kernel's value that only arrays can do. The NumPy engine then runs it."""


class located:
    """A block whose errors all get an enclosing place, such as an operator or a file."""

    # A class, since a generator would take several times as long, and every operator passes through one.
    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            error.at(self._place)


def require(condition: object, problem: str, fix: str = "") -> None:
    """For what must hold of a model."""
    if not condition:
        raise ModelError(problem, fix)


def require_among(word: object, known: Collection[str], what: str) -> None:
    """For a name that the user has chosen."""
    if not isinstance(word, str) or word not in known:
        raise InputError(f"there is no {what} {word!r}", fix=f"use one of {', '.join(known)}")


def require_within(number: object, allowed: range, what: str) -> None:
    """For a number that the user has chosen."""
    if number not in allowed:
        raise InputError(f"{what} cannot be {number!r}", fix=f"use {allowed[0]} to {allowed[-1]}")
