"""Sizes that a model leaves open, as a user gives them where no file tells them."""

import re
from collections.abc import Iterable, Sequence

from goldnn.errors import InputError, located
from goldnn.graph import Shape
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims
from goldnn.session import Port, Session

_SIZES = re.compile(r"0*[1-9]\d{0,11}([\s,x\u00d7]+0*[1-9]\d{0,11})*", re.IGNORECASE)


def with_shapes(session: Session, texts: Iterable[str] | None) -> Session:
    """A session whose inputs have the `chosen_shapes`, if any are given."""
    return session.resized(*chosen_shapes(session.inputs, texts)) if texts else session


def chosen_shapes(ports: Sequence[Port], texts: Iterable[str]) -> list[Shape]:
    """Each text is NAME=1,128, or just 1,128 for every input that it fits. Other inputs get their usual shapes."""
    shapes: dict[Port, Shape] = {}
    for text in sorted(texts, key=lambda text: "=" in text):  # a named one wins
        name, _, sizes = text.rpartition("=")
        with located(f"the shape {text!r}"):
            shape = _parsed(sizes)
            shapes |= dict.fromkeys(_ports_for(ports, name.strip(), shape), shape)
    return [shapes[port] if port in shapes else usual_shape(port) for port in ports]


def usual_shape(port: Port) -> Shape:
    if port.shape is None:
        raise InputError(f"the input {port.name!r} has no shape of its own", fix="give it as a .npy file")
    return checked_shape(tuple(1 if size is None else size for size in port.shape))


def _parsed(text: str) -> Shape:
    sizes = text.strip("[](), ")
    if not _SIZES.fullmatch(sizes):
        raise InputError("it is not a list of sizes above 0", fix="write it as 1,128 or NAME=1,128")
    return checked_shape(tuple(map(int, re.findall(r"\d+", sizes))))


def _ports_for(ports: Sequence[Port], name: str, shape: Shape) -> list[Port]:
    named = [port for port in ports if name in (port.name, "")]
    if not named:
        raise InputError(f"there is no input {name!r}", fix=f"use one of {', '.join(port.name for port in ports)}")
    if fitting := [port for port in named if port.tensor.admits(shape)]:
        return fitting
    declared = ", ".join(f"{port.name!r} {format_dims(port.tensor.dims)}" for port in named)
    raise InputError(f"it does not fit {declared}", fix="only a size that is shown as ? can be chosen")
