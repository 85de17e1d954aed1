"""Building a graph node by node."""

from collections.abc import Sequence
from typing import Any

from goldnn.arithmetic import Rule
from goldnn.graph.graph import Graph, Node, Origin
from goldnn.graph.tensor import Tensor


class Builder:
    """Collects nodes. A front end sets `origin` before it translates each of the user's operators."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin: Origin | None = None

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        rule: Rule | None = None,
        **attributes: Any,
    ) -> None:
        origin = self.origin or Origin(len(self.nodes), op)
        self.nodes.append(Node(op, tuple(inputs), tuple(outputs), attributes, origin, rule))

    def apply(self, op: str, *inputs: Tensor | None, out: Tensor | None = None, **attributes: Any) -> Tensor:
        """Add a node with one result: `out`, or else a new tensor of the first operand's type."""
        out = out or next(filter(None, inputs)).blank()
        self.node(op, inputs, [out], **attributes)
        return out

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **fields: Any) -> Graph:
        return Graph(list(inputs), list(outputs), self.nodes, **fields)
