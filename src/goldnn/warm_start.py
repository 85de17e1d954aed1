"""Starting a model that has run here before, without parsing its file or importing the operators and the compiler.

Those imports alone take longer than LiteRT's whole start. So what a session needs for `run` is cached under a hash of
the file, and all else is made when it is first asked for.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from goldnn.files import PathLike
from goldnn.formats import Model, ModelFile
from goldnn.graph import Graph, HasGraph, Shape, State, Tensor
from goldnn.graph.file_format import read_model
from goldnn.graph.tensor import Dims
from goldnn.native import cache
from goldnn.native.stored_values import key_of, recall, store

if TYPE_CHECKING:
    from goldnn.native.runtime.executable import Entry
    from goldnn.reference.runner import Program

MIN_FILE_BYTES = 2**14
"""Smaller files are mostly test cases, which come by the thousand and run once."""

Value = TypeVar("Value")


@dataclass(frozen=True)
class KeyedModel:
    """A model whose graph is made only when it is needed."""

    name: str
    key: str | None
    """It stands for the graph in the cache. With None, nothing is cached."""
    make_graph: Callable[[], Graph]

    def to_graph(self) -> Graph:
        return self.make_graph()


def read_keyed(source: PathLike | bytes) -> tuple[ModelFile, str | None]:
    """As `ModelFile.read`, with a key for the content. Only the first reading of a whole file has to parse it."""
    file = ModelFile(*read_model(source))
    key = _key(file)
    if not isinstance(source, str | os.PathLike) or (key and recall(key_of(key, "is whole"))):
        return file, key
    gathered = file.gathered(Path(source))
    if gathered.content is not file.content:
        return gathered, _key(gathered)
    if key:
        store(key_of(key, "is whole"), True)
    return file, key


def _key(file: ModelFile) -> str | None:
    is_cached = len(file.content) >= MIN_FILE_BYTES and cache.is_on()
    return hashlib.sha256(file.content).hexdigest() if is_cached else None


def keyed_model(model: Model) -> KeyedModel | None:
    """None for a model that has been opened, whose graph its owner may have changed."""
    if isinstance(model, HasGraph):
        return model if isinstance(model, KeyedModel) else None
    file, key = read_keyed(model)
    return KeyedModel(file.name, key, file.to_graph)


def remembered(file_key: str | None, what: str, make: Callable[[], Value]) -> Value:
    """Something that follows from a file alone."""
    if file_key is None:
        return make()
    key = key_of(file_key, what)
    value: Value | None = recall(key)
    if value is None:
        value = make()
        store(key, value)
    return value


class StoredPort(NamedTuple):
    name: str
    shape: Dims
    tensor: Tensor


class Interface(NamedTuple):
    inputs: Sequence[StoredPort]
    outputs: Sequence[StoredPort]
    state: Sequence[State]


class StoredSession(NamedTuple):
    """A session's entries in the cache: its interface, and an executable for each set of shapes that it began with."""

    key: str
    name: str

    @staticmethod
    def of(model: KeyedModel, threads: int | None, arithmetic: object, signature: str | None) -> "StoredSession | None":
        """A profile counts only by a built-in name: a file, or a function that it names, may change."""
        from goldnn.native.host import host_facts  # LLVM is slow to import

        is_built_in = arithmetic is None or (isinstance(arithmetic, str) and not arithmetic.lower().endswith(".toml"))
        if not (model.key and is_built_in):
            return None
        return StoredSession(key_of(model.key, host_facts(threads), arithmetic, signature), model.name)

    @staticmethod
    def suits(graph: Graph) -> bool:
        """A user's operator may change too, and have had a part in the constants."""
        from goldnn.ops.custom import custom_name

        return not any(custom_name(node.op) for part in graph.walk() for node in part.nodes)

    def recall_interface(self) -> Interface | None:
        interface: Interface | None = recall(self.key)
        return interface

    def store_interface(self, interface: Interface) -> None:
        store(self.key, interface)

    def recall_shortcut(self, shapes: Sequence[Shape]) -> "Entry | None":
        from goldnn.native.runtime.executable import link

        executable = recall(key_of(self.key, *shapes))
        linked = executable and link(executable, self.name)
        return linked.run if linked else None

    def store_program(self, shapes: Sequence[Shape], program: "Program") -> None:
        """Only if its runs need nothing but machine code and its own constants."""
        from goldnn.native.runtime.program import NativeProgram

        assert isinstance(program, NativeProgram)
        if program.whole and not program.has_loops and not program.whole.image.lenders:
            store(key_of(self.key, *shapes), program.whole.executable)
