"""A model as an object file and a C header, for a board that has no Python."""

import re
from dataclasses import dataclass
from pathlib import Path

from goldnn import __version__
from goldnn.arithmetic import Array, Profile
from goldnn.c_text import identifier, template
from goldnn.data import random_inputs, write_outputs
from goldnn.errors import UnsupportedError, located
from goldnn.export.linking import error_codes, link, single_image
from goldnn.export.slack import slacks
from goldnn.files import PathLike
from goldnn.formats import Model
from goldnn.graph import Tensor
from goldnn.native.targets import host_target, named_target
from goldnn.session import Session

_C_TYPES = {"bool": "uint8_t", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Export:
    name: str
    """The prefix of the C names."""
    target: str
    profile: str
    arena_bytes: int
    files: dict[str, bytes]

    def write(self, folder: PathLike) -> None:
        write_outputs("export", ((Path(folder, name), content) for name, content in self.files.items()))


def c_name(text: str) -> str:
    """A C identifier that is not reserved, and not the name of the self-test's file."""
    name = identifier(text)
    return name if re.match("[A-Za-z]", name) and name.lower() != "main" else f"model_{name}"


def _c_type(tensor: Tensor) -> str:
    if tensor.dtype.name not in _C_TYPES:
        raise UnsupportedError(f"{tensor.label} is {tensor.dtype}, which C has no type for")
    return _C_TYPES[tensor.dtype.name]


def export_model(
    model: Model,
    target: str | None = None,
    *,
    name: str | None = None,
    inputs: list[Array] | None = None,
    seed: int = 0,
    arithmetic: Profile | str | None = None,
    signature: str | None = None,
) -> Export:
    """Compile a model for a target, by default this CPU. The self-test runs on `inputs`, or on seeded random ones."""
    cpu = named_target(target) if target else host_target()
    session = Session(model, engine="reference", arithmetic=arithmetic, signature=signature)
    prefix = c_name(name or Path(session.graph.name).stem or "model")
    if inputs is None:
        inputs = random_inputs(session.inputs, seed)
    arguments = [*inputs, *session.state.values()]
    expected = [*session.run(*inputs), *session.state.values()]
    graph = session.resized(*(array.shape for array in inputs)).program().graph
    with located(graph.name):
        image = single_image(graph, cpu)
        facts = {
            "name": prefix,
            "macro": prefix.upper(),
            "banner": f"Written by goldnn {__version__}",
            "target": cpu.name,
            "profile": session.profile.name,
            "graph": graph,
            "arena_bytes": image.arena_bytes,
            "errors": error_codes(image),
            "c_type": _c_type,
            "samples": arguments,
            "goldens": [*zip(expected, slacks(graph, expected), strict=True)],
        }
        header, test = (
            template(__package__, page).render(facts).encode() for page in ("model.h.jinja", "main.c.jinja")
        )
    content = {f"{prefix}.o": link(f"{prefix}_run", image, cpu), f"{prefix}.h": header, "main.c": test}
    return Export(prefix, cpu.name, session.profile.name, image.arena_bytes, content)
