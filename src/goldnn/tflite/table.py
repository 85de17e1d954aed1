"""How a TFLite operator is tied to the graph's: by a row that serves both ways, or by a function for each way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Node, Tensor
from goldnn.ops import OPERATORS, attributes_of

if TYPE_CHECKING:
    from goldnn.tflite.read.subgraph import Reader
    from goldnn.tflite.write.subgraph import Writer

Options: TypeAlias = dict[str, Any]
"""The fields of an options table, by their names in the schema. Enumerations are numbers."""

OMITTED = -1
"""The index that stands for an omitted input."""

VECTOR_OPTIONS = {"new_shape": "<i4", "squeeze_dims": "<i4", "boundaries": "<f4"}
"""The element type of each option that is a vector, and not a string."""


class OperatorCode(NamedTuple):
    """What a runtime finds an operator's kernel by."""

    kind: str
    is_custom: bool
    version: int


@dataclass(slots=True)
class Operation:
    """An operator as the file has it."""

    kind: str
    """A built-in's name, or a custom operator's."""
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Options = field(default_factory=dict)
    intermediates: Sequence[Tensor] = ()
    custom_options: bytes | None = None
    """None for a built-in."""
    version: int | None = None
    """None for a new operation, which is written with the version that its features need."""

    def input(self, position: int) -> Tensor:
        tensor = self.optional(position)
        require(tensor, f"its input {position} is missing")
        assert tensor is not None
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def output(self) -> Tensor:
        require(len(self.outputs) == 1, f"it has {len(self.outputs)} outputs, not one")
        return self.outputs[0]


Read: TypeAlias = Callable[["Reader", Operation], None]
Write: TypeAlias = Callable[["Writer", Node], None]

READERS: dict[str, Read] = {}
"""By kind."""
OPTIONS_TABLES: dict[str, str] = {}
"""The name of each kind's options table."""
WRITERS: dict[str, Write] = {}
"""By operator, for those that need more than their rows."""
ROWS: dict[str, list["Row"]] = {}
"""By operator, in order of preference."""


def reads(kind: str, options: str | None = None) -> Callable[[Read], Read]:
    """Declare the function that translates a kind. It raises UnsupportedError for a form that goldnn lacks."""

    def declare(read: Read) -> Read:
        READERS[kind] = read
        if options:
            OPTIONS_TABLES[kind] = options
        return read

    return declare


def writes(*ops: str) -> Callable[[Write], Write]:
    """Declare the function that writes these operators. It raises UnsupportedError for a form that TFLite lacks."""

    def declare(write: Write) -> Write:
        WRITERS.update(dict.fromkeys(ops, write))
        return write

    return declare


@dataclass(frozen=True)
class Codec:
    """Between an attribute and the options that hold it. `write` gives None for a value that they cannot hold."""

    read: Callable[[Options], Any]
    write: Callable[[Any], Options | None]


def option(name: str) -> Codec:
    return Codec(lambda options: options[name], lambda value: {name: value})


def per_axis(*names: str) -> Codec:
    def write(value: int | Sequence[int]) -> Options | None:
        each = [value] * len(names) if isinstance(value, int) else value
        return dict(zip(names, each, strict=True)) if len(each) == len(names) else None

    return Codec(lambda options: tuple(options[name] for name in names), write)


def choice(name: str, *values: Any) -> Codec:
    """An enumeration whose members stand for these values."""

    def read(options: Options) -> Any:
        if not 0 <= options[name] < len(values):
            raise UnsupportedError(f"{name} {options[name]}")
        return values[options[name]]

    return Codec(read, lambda value: {name: values.index(value)} if value in values else None)


@dataclass(frozen=True)
class Row:
    """A built-in that is one node."""

    kind: str
    op: str
    options: str | None = None
    attributes: Mapping[str, Codec] = field(default_factory=dict)
    _: KW_ONLY
    implied: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that the kind itself sets."""
    order: Sequence[int] | None = None
    """For each of the node's operands, its position among the built-in's inputs."""
    least_inputs: int = 0
    """Up to this count, omitted inputs are written as such, and not left off the end."""
    suits: Callable[[Node], object] = lambda _: True
    """Whether to write a node this way, where its attributes leave a choice."""
    derived: Callable[[Node], Options] = lambda _: {}
    """Options that repeat what the tensors say, and so are only written."""

    def attributes_from(self, options: Options) -> dict[str, Any]:
        return {**self.implied, **{name: codec.read(options) for name, codec in self.attributes.items()}}

    def read(self, reader: "Reader", operation: Operation) -> None:
        if operation.options.get("fused_activation_function") and "clamp" not in self.attributes:
            raise UnsupportedError("a fused activation")
        require(operation.inputs, "it has no inputs")
        inputs = operation.inputs if self.order is None else [*map(operation.optional, self.order)]
        reader.node(self.op, inputs, operation.outputs, **self.attributes_from(operation.options))

    def write(self, node: Node) -> Operation | None:
        """The node as this built-in, or None if it is not one."""
        options = {}
        expected = {**OPERATORS[self.op].defaults, **self.implied}
        for name, value in attributes_of(node).items():
            if name in self.attributes:
                if (fields := self.attributes[name].write(value)) is None:
                    return None
                options.update(fields)
            elif value != expected.get(name):
                return None
        if not self.suits(node):
            return None
        inputs = list(node.inputs)
        if self.order is not None:
            placed = dict(zip(self.order, inputs, strict=False))
            inputs = [placed.get(position) for position in range(len(self.order))]
        while len(inputs) > self.least_inputs and inputs[-1] is None:
            inputs.pop()
        return Operation(self.kind, inputs, node.outputs, options | self.derived(node))


def add_rows(*rows: Row) -> None:
    for row in rows:
        reads(row.kind, row.options)(row.read)
        ROWS.setdefault(row.op, []).append(row)
