"""A model as a list of the user's operators, and any of its nodes as a compiled subnetwork.

A tensor is known by its key, which is the same in its stored and its real form, and for inputs of any shape.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from goldnn.analysis.dynamic_layers import gathered
from goldnn.analysis.embeddings import with_quantized_tables
from goldnn.analysis.ranges import is_lossy
from goldnn.arithmetic import Array, Formula, Profile
from goldnn.diagnose.user_operators import user_operators
from goldnn.errors import located
from goldnn.graph import Graph, Node, Origin, Shape, Tensor
from goldnn.ops import OPERATORS
from goldnn.ops.composition import is_composite
from goldnn.passes import bind, specialize
from goldnn.session import Engine, Session

Values: TypeAlias = dict[int, Array]
"""By the tensors' keys."""

_CHOOSES_BOXES = ("detect", "non_max_suppression", "limit_boxes", "propose_boxes")


def key_of(tensor: Tensor) -> int:
    assert tensor.index is not None
    return tensor.index


def with_keys(graph: Graph) -> Graph:
    """A copy in which every variable has an index of its own. Those that the user's model lacks are negative."""
    taken: set[int] = set()
    renumbered: dict[Tensor, Tensor] = {}
    for tensor in graph.tensors:
        if tensor.value is None and (tensor.index is None or tensor.index in taken):
            renumbered[tensor] = replace(tensor, index=-1 - len(renumbered))
        elif tensor.value is None:
            taken.add(key_of(tensor))
    return graph.rewired(renumbered)


def is_real(tensor: Tensor) -> bool:
    """Whether it stands for real numbers, unlike an index, a count or a truth value."""
    return tensor.is_float or tensor.is_quantized


def read_by(nodes: Sequence[Node]) -> list[Tensor]:
    """The variables that these nodes read, and do not write."""
    written = {tensor for node in nodes for tensor in node.outputs}
    operands = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
    return [tensor for tensor in operands if tensor.value is None and tensor not in written]


@dataclass(frozen=True, eq=False)
class Operator:
    """One of the user's, with the nodes that it became."""

    origin: Origin
    nodes: Sequence[Node]
    inputs: Sequence[Tensor]
    results: Sequence[Tensor]
    """Those that another operator reads, or that the model gives."""
    executed: Sequence[Node] = ()
    """What the quantized model runs for it. That is its `nodes`, but for the `dynamic_layers`."""

    @property
    def constants(self) -> list[Tensor]:
        """The real ones."""
        operands = dict.fromkeys(tensor for node in self.nodes for tensor in node.operands)
        return [tensor for tensor in operands if tensor.value is not None and is_real(tensor)]

    @property
    def computing_nodes(self) -> list[Node]:
        """Those that do more than move or convert values."""
        return [node for node in self.nodes if node.op != "convert" and not OPERATORS[node.op].moves]


def is_quantized(operator: Operator) -> bool:
    """Whether any of its tensors, or of its subgraphs', is less fine than float32."""
    tensors = (tensor for node in _all_nodes(operator) for tensor in (*node.operands, *node.outputs))
    return any(map(is_lossy, tensors)) or rounds_values(operator)


def rounds_values(operator: Operator) -> bool:
    """Whether it rounds more than its weights."""
    return any(map(_rounds_values, _all_nodes(operator)))


def _rounds_values(node: Node) -> bool:
    lossy = [tensor for tensor in (*node.operands, *node.outputs) if is_lossy(tensor)]
    if node.op == "dynamic_quantize" or any(tensor.value is None for tensor in lossy):
        return True
    family = OPERATORS[node.op].family_of(node)
    if family == "dynamic_range":
        return node.rule is None or node.rule.method is Formula.QUANTIZE_INPUTS
    return is_composite(node) and any(tensor.is_quantized and tensor.rank > 1 for tensor in lossy)


def _all_nodes(operator: Operator) -> list[Node]:
    subgraphs = [part for node in operator.nodes for subgraph in node.subgraphs for part in subgraph.walk()]
    return [*operator.nodes, *operator.executed, *(node for subgraph in subgraphs for node in subgraph.nodes)]


def stored_values(constant: Tensor) -> Array:
    return constant.data


class Subnetwork:
    """Nodes that are compiled once, as a function from values to the values of their outputs."""

    def __init__(self, session: Session) -> None:
        self._run = session.run
        self.inputs = [*map(key_of, session.graph.inputs)]
        self._outputs = session.graph.outputs

    def __call__(self, values: Mapping[int, Array]) -> Values:
        return {key_of(tensor): array for tensor, array in self.by_tensor(values).items()}

    def by_tensor(self, values: Mapping[int, Array]) -> dict[Tensor, Array]:
        """For outputs that may have no key, since a pass made them up."""
        return dict(zip(self._outputs, self._run(*[values[key] for key in self.inputs]), strict=True))


class Network:
    """A graph `with_keys`, under a profile and for inputs of these shapes."""

    def __init__(self, source: Graph, profile: Profile, shapes: Sequence[Shape], engine: Engine) -> None:
        self.source = source
        self.profile = profile
        self.engine = engine
        with located(source.name):
            graph = specialize(bind(source, profile), [*shapes, *(state.initial.shape for state in source.state)])
        graph = with_quantized_tables(graph)
        self.scored = _scored(graph)
        """The tensors at which the outputs' error is taken."""
        self.graph, as_layers = gathered(replace(graph, outputs=self.scored))
        executed = {each.origin: each.nodes for each in user_operators(self.graph)}
        self.operators = [replace(each, executed=executed[each.origin]) for each in _operators(as_layers)]
        self.results = [tensor for operator in self.operators for tensor in operator.results]
        self.writers = {key_of(tensor): operator for operator in self.operators for tensor in operator.results}
        self.readers: dict[int, list[Operator]] = {}
        for operator in self.operators:
            for tensor in operator.inputs:
                self.readers.setdefault(key_of(tensor), []).append(operator)

    def subnetwork(self, nodes: Sequence[Node], outputs: Iterable[Tensor], engine: Engine | None = None) -> Subnetwork:
        """It has one thread, so that its floats are the same on any number of cores."""
        written = {tensor for node in nodes for tensor in node.outputs}
        computed = [tensor for tensor in dict.fromkeys(outputs) if tensor in written]
        graph = Graph(read_by(nodes), computed, nodes, name=self.source.name, format=self.source.format)
        return Subnetwork(Session(graph, engine=engine or self.engine, threads=1, arithmetic=self.profile))

    def initial_state(self, form: Callable[[Tensor], Array]) -> Values:
        """`form` gives a constant's stored or real values."""
        return {key_of(state.read): form(state.read.holding(state.initial)) for state in self.graph.state}

    def next_state(self, values: Values, form: Callable[[Tensor], Array]) -> Values:
        return {
            key_of(state.read): values[key_of(state.write)] if state.write.value is None else form(state.write)
            for state in self.graph.state
        }


def _operators(graph: Graph) -> list[Operator]:
    grouped = user_operators(graph)
    needed = {*graph.results, *(tensor for each in grouped for tensor in read_by(each.nodes))}
    operators = []
    for each in grouped:
        results = [tensor for node in each.nodes for tensor in node.outputs if tensor in needed]
        operators.append(Operator(each.origin, each.nodes, read_by(each.nodes), results))
    return operators


def _scored(graph: Graph) -> list[Tensor]:
    """The outputs, or for one that holds choices, such as classes or boxes, the real tensors that they are made from.

    The distance between two class numbers says nothing of how far the scores were off.
    """
    writers = {tensor: operator for operator in _operators(graph) for tensor in operator.results}
    scored = []
    seen = set()
    pending = [*reversed(graph.outputs)]
    while pending:
        tensor = pending.pop()
        if tensor in seen or tensor not in writers:
            continue
        seen.add(tensor)
        operator = writers[tensor]
        if is_real(tensor) and not any(node.op in _CHOOSES_BOXES for node in operator.nodes):
            scored.append(tensor)
        else:
            pending.extend(reversed(operator.inputs))
    return scored
