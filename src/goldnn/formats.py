"""The file formats, and a model's file in any of them. What lies above this module knows no format's details."""

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TypeAlias

from goldnn import files
from goldnn.errors import located
from goldnn.graph import Graph, HasGraph, graph_of
from goldnn.graph.file_format import Format, RoundingWarning, read_model, unrecognized

Model: TypeAlias = files.PathLike | bytes | HasGraph

DEFAULT_FORMAT = "tflite"


@cache
def all_formats() -> dict[str, Format]:
    """By name. They are imported on first use, since a graph that is built in memory needs none."""
    from goldnn.onnx_format import ONNX
    from goldnn.tflite import TFLITE

    return {known.name: known for known in (TFLITE, ONNX)}


def format_among(names: Collection[str], preferred: str = DEFAULT_FORMAT) -> Format:
    """The preferred one if it is named, or else the default one, or else any that is. Naming none means all."""
    formats = all_formats()
    allowed = [name for name in formats if name in names] or formats
    return formats[next(name for name in (preferred, DEFAULT_FORMAT, *allowed) if name in allowed)]


def format_for(graph: Graph, among: Collection[str] = ()) -> Format:
    """The format in which a graph is written: if possible, its own."""
    return format_among(among, graph.format)


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model's bytes. It is read once, however many sessions and back ends it is given to."""

    content: bytes
    name: str = ""

    @staticmethod
    def of(model: Model, among: Collection[str] = ()) -> "ModelFile":
        """A file as it is, or a graph as it would be saved: in one of these formats, if any are named."""
        if isinstance(model, ModelFile):
            return model
        if isinstance(model, HasGraph):
            graph = model.to_graph()
            return ModelFile(format_for(graph, among).write(graph).content, graph.name)
        return ModelFile.read(model)

    @staticmethod
    def read(source: files.PathLike | bytes) -> "ModelFile":
        """A model that is given by its path may keep constants beside it. They become part of its bytes."""
        file = ModelFile(*read_model(source))
        return file.gathered(Path(source)) if isinstance(source, str | os.PathLike) else file

    def gathered(self, model_path: Path) -> "ModelFile":
        """With the constants that it keeps in other files, beside this path."""
        content = self.content
        for known in all_formats().values():
            if known.recognizes(content):
                with located(self.name):
                    content = known.gather(content, model_path)
        return ModelFile(content, self.name)

    def is_among(self, formats: Collection[str]) -> bool:
        """Whether no format but those named claims it."""
        return not any(other.recognizes(self.content) for name, other in all_formats().items() if name not in formats)

    @cached_property
    def format(self) -> Format:
        for known in all_formats().values():
            if known.recognizes(self.content):
                return known
        raise unrecognized(self.content, [known.suffix for known in all_formats().values()]).at(self.name)

    @cached_property
    def graph(self) -> Graph:
        return self.format.read(self.content, self.name)

    def to_graph(self) -> Graph:
        return self.graph

    def exposing(self, indexes: Sequence[int]) -> "ModelFile":
        """A copy whose outputs are the tensors with these indexes. Nothing else in the file changes."""
        return ModelFile(self.format.expose(self.content, indexes), self.name)


def opened(model: Model) -> HasGraph:
    """A `ModelFile` for a path or bytes, and any other model as it is."""
    return model if isinstance(model, HasGraph) else ModelFile.of(model)


def as_graph(model: Model) -> Graph:
    return opened(model).to_graph()


def load(source: files.PathLike | bytes) -> Graph:
    """Read a model's file, given by its path or its bytes.

    Operators that goldnn lacks stay in the graph, so that a session can name them all at once.
    """
    return ModelFile.read(source).graph


def save(model: HasGraph, path: files.PathLike) -> None:
    """Write a graph in the format that the path's suffix names, or else in its own.

    There is a warning for each rounding or signature that the file cannot carry.
    """
    graph = graph_of(model)
    named = [known.name for known in all_formats().values() if known.suffix == Path(path).suffix.lower()]
    written = format_for(graph, named).write(graph)
    for difference in written.rounding_differences:
        warnings.warn(f"{path}: {difference}", RoundingWarning, stacklevel=2)
    for omission in written.omissions:
        warnings.warn(f"{path}: {omission}", stacklevel=2)
    files.write(path, written.content)
