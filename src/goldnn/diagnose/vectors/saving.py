"""The layers of a cut, and their files in each format."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from goldnn import c_text
from goldnn.arithmetic import Profile
from goldnn.data import write_outputs
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.vectors.layer import Layer, Vector
from goldnn.diagnose.vectors.manifest import NOTATION, Locator, manifest
from goldnn.errors import require_among
from goldnn.files import PathLike
from goldnn.graph import Origin
from goldnn.sizes import ceil_div

FormatName: TypeAlias = Literal["hex", "c", "npz"]
_Files: TypeAlias = Iterator[tuple[str, Callable[[], bytes]]]
"""Names, each with what makes its content, so that only one file is in memory at a time."""


@dataclass(frozen=True, eq=False)
class Vectors:
    layers: Sequence[Layer]
    arithmetic: Profile
    report: Report | None = None
    """What the back end makes of these operators, if there was one."""
    runs: range = range(1)
    """The one run of a sequence that the numbers are from."""

    @property
    def operators(self) -> list[Origin]:
        return list(dict.fromkeys(layer.operator for layer in self.layers))

    def paths(self, folder: PathLike, format: FormatName = "hex") -> list[Path]:
        """The manifest is the last."""
        return [Path(folder, name) for name, _ in self._files(format)]

    def save(self, folder: PathLike, format: FormatName = "hex") -> None:
        write_outputs("cut", ((Path(folder, name), content()) for name, content in self._files(format)))

    def _files(self, format: FormatName) -> _Files:
        require_among(format, _FORMATS, "format")
        encoding, locate, files = _FORMATS[format]
        yield from files(self.layers)
        yield "manifest.json", partial(manifest, self.layers, self.arithmetic.name, format, encoding, locate)


def _hex_place(layer: Layer, name: str) -> dict[str, str]:
    return {"file": f"{layer.name}/{name}.hex"}


def _hex_files(layers: Sequence[Layer]) -> _Files:
    for layer in layers:
        for name, vector in layer.arrays.items():
            yield _hex_place(layer, name)["file"], partial(_hex_text, vector)


def _hex_text(vector: Vector) -> bytes:
    size = vector.values.itemsize
    digits = ceil_div(vector.bits, 4)
    words = vector.as_integers.view(f"u{size}") & (2**vector.bits - 1)
    text = words.astype(f">u{size}").tobytes().hex("\n", size).encode()
    if not text:
        return b""
    lines = np.frombuffer(text + b"\n", np.uint8).reshape(-1, 2 * size + 1)
    return lines[:, -1 - digits :].tobytes()


def _c_place(layer: Layer, name: str) -> dict[str, str]:
    return {"file": f"{layer.name}.h", "key": f"{layer.name}_{name}"}


def _c_files(layers: Sequence[Layer]) -> _Files:
    def render(template: str, **facts: object) -> bytes:
        return c_text.template("goldnn.diagnose.vectors", template).render(facts).encode()

    for layer in layers:
        yield f"{layer.name}.h", partial(render, "layer.h.jinja", layer=layer, notation=NOTATION)
    yield "vectors.h", partial(render, "vectors.h.jinja", layers=layers)


def _npz_place(layer: Layer, name: str) -> dict[str, str]:
    return {"file": f"{layer.name}.npz", "key": name}


def _npz_files(layers: Sequence[Layer]) -> _Files:
    def archive(layer: Layer) -> bytes:
        content = io.BytesIO()
        np.savez(content, **{name: vector.values for name, vector in layer.arrays.items()})  # type: ignore[arg-type]
        return content.getvalue()

    for layer in layers:
        yield f"{layer.name}.npz", partial(archive, layer)


class _Format(NamedTuple):
    encoding: str
    locate: Locator
    files: Callable[[Sequence[Layer]], _Files]


_FLOATS = "A float is its IEEE 754 bits."
_FORMATS = {
    "hex": _Format(f"For $readmemh: one value a line, in two's complement. {_FLOATS}", _hex_place, _hex_files),
    "c": _Format(f"Flat arrays, each named by its key. {_FLOATS}", _c_place, _c_files),
    "npz": _Format("np.load(file)[key]", _npz_place, _npz_files),
}
