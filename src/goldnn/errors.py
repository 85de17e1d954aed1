"""Everything that a user can cause is one of these errors."""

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
