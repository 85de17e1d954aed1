"""What a file format does for goldnn, and reading a model's file in any format."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TypeAlias

from goldnn import files
from goldnn.errors import InputError, ModelError, UnsupportedError, require
from goldnn.graph.graph import Graph
from goldnn.graph.limits import MAX_FILE_BYTES
from goldnn.graph.tensor import Tensor


class Written(NamedTuple):
    """A graph as a file, and what the file cannot carry."""

    content: bytes
    rounding_differences: Sequence[str]
    """A sentence for each kind of operator that the format's own runtime rounds by another rule than the graph."""
    omissions: Sequence[str]
    """A sentence for each part of the graph that is left out."""


class Extract(NamedTuple):
    """Some of a file's nodes as a file of their own."""

    content: bytes
    inputs: Sequence[Tensor]


Extractor: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]], Extract | None]
"""Takes an operator's operands, its results, and all tensors that may be inputs. None if those are not enough."""


class RoundingWarning(UserWarning):
    """The runtime of a saved model rounds an operator differently than the model's own arithmetic does."""


class Format(ABC):
    name: str
    """What `Graph.format` and a back end's `formats` call it."""
    suffix: str
    profile: str
    """The arithmetic of its own runtime, which a graph that is read from it follows."""

    @abstractmethod
    def recognizes(self, content: bytes) -> bool:
        """Whether a file says that it is of this format. It may still be damaged."""

    def gather(self, content: bytes, model_path: Path) -> bytes:
        """A file's bytes, with the constants that it keeps in other files of its folder, so that it needs none."""
        return content

    @abstractmethod
    def read(self, content: bytes, name: str) -> Graph:
        """The file's graph. Operators that goldnn lacks stay in it, so that a session can name them all at once."""

    @abstractmethod
    def write(self, graph: Graph) -> Written: ...

    @abstractmethod
    def expose(self, content: bytes, indexes: Sequence[int]) -> bytes:
        """A copy of the file whose outputs are the tensors with these indexes, and in which nothing else changes.

        This is how back ends show inner tensors, since a delegate or a device has to write out only the outputs.
        """

    def extractor(self, content: bytes) -> Extractor | None:
        """Cuts nodes out of a file as they are written. None if `write` keeps each operator's form anyway."""
        return None

    def fused_tensors(self, graph: Graph) -> Collection[Tensor]:
        """Those of a graph of this format that cannot be exposed without undoing a fusion of its usual runtime."""
        return ()


def read_model(source: files.PathLike | bytes) -> tuple[bytes, str]:
    """The content of a model that is given by its path or its bytes, and the name that errors call it by."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), ""
    return _read_file(source), str(source)


def unrecognized(content: bytes, suffixes: Sequence[str]) -> ModelError:
    """The error for a file that is of none of these formats."""
    if content.startswith(b"version https://git-lfs"):
        return ModelError("it is a Git LFS pointer, not the model", "fetch the model with git lfs pull")
    return ModelError(f"it is not a {' or '.join(suffixes)} model" if content else "it is empty")


def path_beside(model_path: Path, name: str) -> Path:
    """A model may come from anyone, and its constants can be read back through its results.

    If the model is a link, the folder in which it really lies is its own too. Hugging Face's cache is laid out so.
    """
    fix = "keep the file itself in the model's folder, and name it relative to that"
    require("\0" not in name, "that is no name of a file")
    require(not PureWindowsPath(name).anchor, "its path is absolute", fix)  # such a path knows both kinds of root
    path = Path(os.path.realpath(model_path.parent / name))
    folders = (Path(os.path.realpath(model_path.parent)), Path(os.path.realpath(model_path)).parent)
    require(any(map(path.is_relative_to, folders)), "it lies outside the model's folder", fix)
    return path


def check_extent(path: Path, stop: int) -> int:
    """The size of a file in which a model's constant ends at this byte."""
    with files.naming(path):
        size = path.stat().st_size
    require(path.is_file(), "it is not a regular file")
    require(stop <= size, f"it is cut short: it has {size:,} bytes, and a constant ends at byte {stop:,}")
    return size


def _read_file(path: object) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"a model cannot be read from an object of type {type(path).__name__}", "give a path, bytes or a Graph"
        )
    location = Path(path)
    with files.naming(location):
        size = location.stat().st_size
    if size > MAX_FILE_BYTES:
        raise UnsupportedError(f"its {size:,} bytes pass the limit of {MAX_FILE_BYTES:,}").at(location)
    return files.read_bytes(location)
