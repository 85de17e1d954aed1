"""Nodes and graphs. Passes never change them: they make new ones."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from goldnn.arithmetic import Array
from goldnn.errors import Error, InputError
from goldnn.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from goldnn.arithmetic import Rule


@dataclass(frozen=True)
class Origin:
    """An operator of the user's model. All the nodes that it became share it."""

    index: int
    kind: str
    name: str = ""
    version: int | None = None
    """The version of its kind that the model's file asks for."""

    def __str__(self) -> str:
        return (
            f'operator {self.index} ({self.kind} "{self.name}")'
            if self.name
            else f"operator {self.index} ({self.kind})"
        )


@dataclass(frozen=True, eq=False)
class Group:
    """Says that the model writes an integer node as a float operator between dequantizing and quantizing ones.

    The node's rule decides whether that *folds* into the integer node, or runs in floats as it is written.
    """

    is_plain: bool = True
    """It folds as it stands. Any other has an activation of its own, a bias at another scale, or types that differ."""
    written: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """For each operand that had to be rounded to fold, such as a float bias, what the model has in its place."""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: tuple[Tensor | None, ...]
    """None stands for an omitted operand."""
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    rule: "Rule | None" = None
    """Set by `bind`, unless the model itself has pinned one."""
    proven: bool = False
    """Set by `specialize` once the operands have passed the operator's checks and the results' shapes follow."""
    absorbed: tuple[Origin, ...] = ()
    """The other operators whose work a rewrite has merged into this node."""
    regions: Mapping[str, "Graph"] = field(default_factory=dict)
    """Its subgraphs as the passes have made them, by their attributes' names. They are specialized if it is proven."""
    group: Group | None = None
    operands_apart: bool = False
    """Set by `with_sums_marked`: an NPU's driver cannot lay this sum's operands side by side."""

    @property
    def origins(self) -> tuple[Origin, ...]:
        """All the operators that it stands for. Errors name the last."""
        return (*self.absorbed, self.origin) if self.origin else self.absorbed

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def subgraphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def rewired(self, tensors: Mapping[Tensor, Tensor]) -> "Node":
        """A copy in which each tensor of the mapping is replaced."""
        inputs = tuple(tensor and tensors.get(tensor, tensor) for tensor in self.inputs)
        outputs = tuple(tensors.get(tensor, tensor) for tensor in self.outputs)
        unchanged = (self.attributes, self.origin, self.rule, self.proven, self.absorbed, self.regions)
        return Node(self.op, inputs, outputs, *unchanged, self.group, self.operands_apart)

    def __str__(self) -> str:
        return str(self.origin or self.op)


class Spelling(Protocol):
    """An operator as its file has it, in the format's own terms."""

    def as_one_node(self, nodes: Sequence[Node]) -> Node | None:
        """A `deferred` node in place of the operator's nodes, unless those have been changed since they were read."""


@dataclass(frozen=True)
class State:
    """A value that outlives a run: what one run leaves in `write`, the next finds in `read`."""

    name: str
    read: Tensor
    write: Tensor
    initial: Array


@dataclass(frozen=True)
class Signature:
    """A named entry point, with its own names for some of the graph's inputs, and for the tensors that it gives."""

    graph: "Graph"
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]

    def to_graph(self) -> "Graph":
        """The graph with these inputs and outputs. Any other input that they depend on comes last."""
        named = [*self.inputs.values()]
        graph = replace(self.graph, inputs=named, outputs=[*self.outputs.values()])
        if unnamed := [tensor for tensor in self.graph.inputs if tensor not in named]:
            graph = graph.pruned()
            needed = set(graph.tensors)
            graph.inputs = [*named, *(tensor for tensor in unnamed if tensor in needed)]
        return graph


@dataclass(frozen=True)
class Alias:
    """What a name of the model's file stands for, if that is a float around or inside a QDQ group."""

    index: int | None = None
    """Of the tensor that stores it. None if none does."""
    is_unrounded: bool = False
    """It is quantized to that tensor, and not dequantized from it."""


@dataclass(eq=False, repr=False)
class Graph:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    nodes: Sequence[Node]
    """In an order that can be run."""
    profile: str = "litert"
    name: str = ""
    state: Sequence[State] = ()
    signatures: Mapping[str, Signature | Error] = field(default_factory=dict)
    """One that cannot be used is the error to raise at whoever asks for it."""
    observed: Sequence[Tensor] = ()
    """What a trace gives back besides the outputs. They have no bearing on how those are computed."""
    format: str = "tflite"
    """The file format or the API that it came from, whose operators and types it keeps to."""
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    format_version: int | None = None
    """The version of those operators, where a file has one for them all."""
    spellings: Mapping[Origin, Spelling] = field(default_factory=dict)
    """Those of some of its operators, so that they can be written as they were."""

    def to_graph(self) -> "Graph":
        return self

    def signature(self, key: str) -> Signature:
        if key not in self.signatures:
            known = f"use one of {', '.join(self.signatures)}" if self.signatures else "it has none"
            raise InputError(f"it has no signature {key!r}", fix=known).at(self.name)
        found = self.signatures[key]
        if isinstance(found, Error):
            raise deepcopy(found).at(f"signature {key!r}").at(self.name)
        return found

    @property
    def arguments(self) -> list[Tensor]:
        """What a run is given: the inputs, then the state."""
        return [*self.inputs, *(state.read for state in self.state)]

    @property
    def results(self) -> list[Tensor]:
        """What a run gives back: the outputs, the observed tensors, then the new state."""
        return [*self.outputs, *self.observed, *(state.write for state in self.state)]

    @property
    def tensors(self) -> list[Tensor]:
        """Every tensor, once, in order of appearance."""
        inner = (tensor for node in self.nodes for tensor in (*node.operands, *node.outputs))
        return list(dict.fromkeys([*self.arguments, *inner, *self.results]))

    def consumers(self) -> dict[Tensor, list[Node]]:
        """The nodes that read each tensor, for the tensors that any reads."""
        consumers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.operands):
                consumers.setdefault(tensor, []).append(node)
        return consumers

    def walk(self) -> Iterator["Graph"]:
        """This graph and all that it calls, each once."""
        pending = [self]
        seen = {self}
        while pending:
            graph = pending.pop()
            yield graph
            called = dict.fromkeys(sub for node in graph.nodes for sub in node.subgraphs if sub not in seen)
            seen.update(called)
            pending.extend(called)

    def with_regions(self) -> Iterator["Graph"]:
        """This specialized graph, and the regions of its loops and branches at any depth."""
        yield self
        for node in self.nodes:
            for region in node.regions.values():
                yield from region.with_regions()

    def rewired(self, tensors: Mapping[Tensor, Tensor], nodes: Sequence[Node] | None = None) -> "Graph":
        """A copy, without signatures, in which each tensor of the mapping is replaced."""

        def new(tensor: Tensor) -> Tensor:
            return tensors.get(tensor, tensor)

        return replace(
            self,
            inputs=[*map(new, self.inputs)],
            outputs=[*map(new, self.outputs)],
            observed=[*map(new, self.observed)],
            nodes=[node.rewired(tensors) for node in self.nodes] if nodes is None else nodes,
            state=[replace(state, read=new(state.read), write=new(state.write)) for state in self.state],
            signatures={},
        )

    def as_spelled(self) -> "Graph":
        """A copy in which each operator that has kept to its spelling is one node."""
        nodes: list[Node] = []
        for origin, steps in groupby(self.nodes, lambda node: node.origin):
            own = [*steps]
            spelled = self.spellings[origin].as_one_node(own) if origin in self.spellings else None
            nodes += [spelled] if spelled else own
        return replace(self, nodes=nodes, spellings={})

    def resized(self, *shapes: Shape) -> "Graph":
        """A copy whose inputs have these shapes, whatever the model declares."""
        pairs = zip(self.inputs, shapes, strict=False)
        return self.rewired({tensor: tensor.shaped(tuple(map(int, shape))) for tensor, shape in pairs})

    def pruned(self) -> "Graph":
        """A copy without the nodes that no result depends on."""
        needed = set(self.results)
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.operands)
                kept.append(node)
        return replace(self, nodes=kept[::-1])

    def __str__(self) -> str:
        names = {tensor: f"%{position}" for position, tensor in enumerate(self.tensors)}

        def listed(tensors: Sequence[Tensor | None], typed: bool = False) -> str:
            return ", ".join("_" if t is None else f"{names[t]}: {t}" if typed else names[t] for t in tensors)

        lines = [f"graph {self.name}({listed(self.arguments, typed=True)})"]
        for node in self.nodes:
            attributes = "".join(f", {key}={value!r}" for key, value in node.attributes.items())
            lines.append(f"  {listed(node.outputs, typed=True)} = {node.op}({listed(node.inputs)}{attributes})")
        return "\n".join([*lines, f"  return {listed(self.results)}"])

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} of {len(self.nodes)} nodes>"


@runtime_checkable
class HasGraph(Protocol):
    """A model of any front end."""

    def to_graph(self) -> Graph: ...


def graph_of(model: object) -> Graph:
    if not isinstance(model, HasGraph):
        raise InputError(
            f"an object of type {type(model).__name__} is no graph", "give what goldnn.load returns, or session.graph"
        )
    return model.to_graph()
