"""Building a graph node by node."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from goldnn.graph.graph import Graph, Node, Origin
from goldnn.graph.tensor import Tensor, int32

if TYPE_CHECKING:
    from goldnn.arithmetic import Rule


class Builder:
    """Collects nodes. A front end sets `origin` before it translates each of the user's operators.

    Everything that makes nodes is a Builder, and differs only in `add`: a composition computes each node as it comes,
    a file's writer writes it, and so on.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin: Origin | None = None

    def add(self, node: Node) -> None:
        node.origin = node.origin or Origin(len(self.nodes), node.op)
        self.nodes.append(node)

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        rule: "Rule | None" = None,
        **attributes: Any,
    ) -> None:
        """Add a node that writes these tensors. A `rule` pins it, whatever the profile."""
        self.add(Node(op, tuple(inputs), tuple(outputs), attributes, self.origin, rule))

    def apply(
        self, op: str, *inputs: Tensor | None, out: Tensor | None = None, like: Tensor | None = None, **attributes: Any
    ) -> Tensor:
        """Add a node with one result: `out`, or else a new tensor of the type of `like` or of the first operand."""
        out = out or (like or next(filter(None, inputs))).blank()
        self.node(op, inputs, [out], **attributes)
        return out

    def apply_many(self, op: str, *inputs: Tensor | None, like: Sequence[Tensor], **attributes: Any) -> list[Tensor]:
        """Add a node with one new result for each type in `like`."""
        results = [tensor.blank() for tensor in like]
        self.node(op, inputs, results, **attributes)
        return results

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **fields: Any) -> Graph:
        return Graph(list(inputs), list(outputs), self.nodes, **fields)

    # Moves, which add no node where they would change nothing. The operand must have its shape.

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.apply("reshape", x, int32(shape))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if [*order] == [*range(x.rank)] else self.apply("transpose", x, int32(order))

    def slice(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        if size == x.shape[axis]:
            return x
        begin = [0] * x.rank
        sizes = [*x.shape]
        begin[axis] = start
        sizes[axis] = size
        return self.apply("slice", x, int32(begin), int32(sizes))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.apply("concat", *parts, axis=axis)
