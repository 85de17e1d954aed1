"""All that one spec file has declared. Each file has a scope of its own, so nothing leaks into the next."""

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from goldnn.errors import Error

if TYPE_CHECKING:
    from goldnn.specs.language.examples import Example
    from goldnn.specs.language.models import Model


class Names:
    """Hands out each name once. Repeats are numbered from `first`."""

    def __init__(self, separator: str = "", first: int = 1) -> None:
        self._separator = separator
        self._first = first
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}{self._separator}{self._first + self._repeats[wanted]}"
            self._repeats[wanted] += 1
        self._taken.add(name)
        return name


@dataclass(slots=True)
class Configuration:
    use_shm_for_weights: bool = False


@dataclass
class Scope:
    filename: str
    configuration: Configuration = field(default_factory=Configuration)
    operand_names: Names = field(default_factory=Names)
    last_model: "Model | None" = None
    examples: list["Example"] = field(default_factory=list)
    versions: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By an example's name, the version that was set for it, and where."""
    parameters: set[str] = field(default_factory=set)
    """The constants that were declared with `Parameter` itself."""
    never_internal: set[str] = field(default_factory=set)

    @property
    def constant_lifetime(self) -> str:
        return "CONSTANT_REFERENCE" if self.configuration.use_shm_for_weights else "CONSTANT_COPY"

    def place(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        """The spec's own lines among these frames, which start with the innermost."""
        lines = dict.fromkeys(line for frame, line in frames if frame.f_code.co_filename == self.filename)
        return ", called from ".join(f"line {line}" for line in lines)

    def here(self) -> str:
        """Where the spec now is, for a mistake that will show only when it is expanded."""
        return self.place(self._frames())

    def _frames(self) -> Iterator[tuple[FrameType, int]]:
        frame = inspect.currentframe()
        while frame:
            if frame.f_code.co_filename == self.filename:
                yield frame, frame.f_lineno
            frame = frame.f_back


SCOPE: ContextVar[Scope] = ContextVar("scope")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put an error down to a place in the spec, unless it already has a nearer one."""
    try:
        yield
    except Error as error:
        if not error.places:
            error.at(place)
        raise
