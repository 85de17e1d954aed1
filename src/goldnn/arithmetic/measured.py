"""Tables of what a device gives for each value of one 8-bit operand."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from goldnn.errors import InputError, require_among

INPUT_TYPES = ("int8", "uint8")
RESULT_TYPES = (*INPUT_TYPES, "int16")
ENTRIES = 256


class Coding(NamedTuple):
    """How a tensor with one scale stores its numbers."""

    type: str
    scale: float
    zero_point: int


class Site(NamedTuple):
    """All that an operator's table depends on."""

    operator: str
    attributes: tuple[tuple[str, Any], ...]
    """Those that differ from their defaults, in order of name."""
    input: Coding
    output: Coding

    @staticmethod
    def of(operator: str, attributes: Mapping[str, Any], input: Coding, output: Coding) -> "Site":
        """With floats as a model's file holds them, so that 0.1 finds the table of float32's 0.1."""
        settings = tuple((name, _as_stored(value)) for name, value in sorted(attributes.items()))
        input, output = (coding._replace(scale=_as_stored(float(coding.scale))) for coding in (input, output))
        return Site(operator, settings, input, output)

    def __str__(self) -> str:
        return f"{self.operator} from {self.input.type} at scale {self.input.scale:.9g}"


def _as_stored(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_as_stored, value))
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True)
class Table:
    site: Site
    values: tuple[int, ...]
    """The stored result for each stored input, from the least up."""

    def __post_init__(self) -> None:
        require_among(self.site.input.type, INPUT_TYPES, "input type of a table")
        require_among(self.site.output.type, RESULT_TYPES, "output type of a table")
        if len(self.values) != ENTRIES:
            raise InputError(f"the table of {self.site} has {len(self.values)} values, not {ENTRIES}")
        limits = np.iinfo(self.site.output.type)
        for value in self.values:
            if type(value) is not int or not limits.min <= value <= limits.max:
                raise InputError(f"the table of {self.site} has {value!r}, which is no {self.site.output.type}")
