"""A graph as its user sees it: operators, and the numbered tensors between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from goldnn.diagnose.channels import channel_axes
from goldnn.errors import InputError
from goldnn.graph import Graph, Node, Origin, Tensor


@dataclass(frozen=True, eq=False)
class UserOperator:
    """One operator of the user's model, with the nodes that it became. The user's tensors are those with an index."""

    origin: Origin
    nodes: Sequence[Node]
    channel_axes: Mapping[Tensor, int] = field(default_factory=dict)
    """Of the whole graph's tensors, where channels do not come last."""

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for node in self.nodes for tensor in node.outputs if tensor.index is not None]

    @property
    def inputs(self) -> list[Tensor]:
        outputs = self.outputs
        operands = dict.fromkeys(tensor for node in self.nodes for tensor in node.operands)
        return [tensor for tensor in operands if tensor.index is not None and tensor not in outputs]

    def channel_axis(self, tensor: Tensor) -> int:
        return self.channel_axes.get(tensor, -1)


def user_operators(graph: Graph) -> list[UserOperator]:
    """The user's operators, in the order in which they finish."""
    nodes_by_origin: dict[Origin, list[Node]] = {}
    for position, node in enumerate(graph.nodes):
        origin = node.origin or Origin(position, node.op)
        # Taking an entry out and putting it back moves it to the end.
        nodes = nodes_by_origin.pop(origin, [])
        nodes.append(node)
        nodes_by_origin[origin] = nodes
    axes = channel_axes([*nodes_by_origin.values()])
    return [UserOperator(origin, nodes, axes) for origin, nodes in nodes_by_origin.items()]


def numbered(graph: Graph) -> Graph:
    """The graph itself, or if it was built by hand with no indexes, a copy whose tensors have them."""
    if any(tensor.index is not None for tensor in graph.results):
        return graph
    return graph.rewired({tensor: replace(tensor, index=index) for index, tensor in enumerate(graph.tensors)})


def tensor_named(graph: Graph, key: int | str) -> Tensor:
    """By its index, its name or an alias. A name wins over an index that is spelled the same."""
    by_index = {tensor.index: tensor for tensor in graph.tensors if tensor.index is not None}
    matches = [tensor for tensor in by_index.values() if tensor.name == key]
    if not matches and isinstance(key, str) and key in graph.aliases:
        inner = graph.aliases[key].index
        if inner is None or inner not in by_index:
            raise InputError(f"{key!r} lies inside an operator", fix="name that operator's result").at(graph.name)
        matches = [by_index[inner]]
    if not matches:
        matches = [tensor for index, tensor in by_index.items() if str(index) == str(key)]
    if not matches:
        raise InputError(f"it has no tensor {key!r}", fix="give the index or the name of one").at(graph.name)
    if len(matches) > 1:
        indexes = [tensor.index for tensor in matches]
        raise InputError(f"the tensors {indexes} are all named {key!r}", fix="use an index")
    return matches[0]
