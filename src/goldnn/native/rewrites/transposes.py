"""Front ends wrap channels-last operators in transposes. Between two such operators they cancel."""

from dataclasses import replace

import numpy as np

from goldnn.graph import Graph, Node, Shape, Tensor
from goldnn.ops import OPERATORS


def _permutation(node: Node) -> Shape:
    x, *given = node.operands
    return tuple(int(axis) % x.rank for axis in given[0].data.reshape(-1)) if given else tuple(range(x.rank))[::-1]


def _is_per_tensor(tensor: Tensor) -> bool:
    return not (tensor.quantization and tensor.quantization.per_channel)


class _Sinker:
    """Moves each transpose down the graph for as long as the nodes below can work on the untransposed tensor."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._sources: dict[Tensor, tuple[Tensor, Shape]] = {}
        """A tensor is its source, transposed by the permutation."""

    def visit(self, node: Node) -> None:
        if not (node.proven and all(map(_is_per_tensor, (*node.operands, *node.outputs)))):
            self.nodes.append(node)
        elif node.op == "transpose":
            x, order = node.operands[0], _permutation(node)
            source, earlier = self._sources.get(x, (x, tuple(range(x.rank))))
            self._transpose(node, source, tuple(earlier[axis] for axis in order))
        elif not self._sink_through(node):
            self.nodes.append(node)

    def _transpose(self, node: Node, source: Tensor, order: Shape) -> None:
        if order == tuple(range(source.rank)):
            self.nodes.append(Node("identity", (source,), node.outputs, {}, node.origin, proven=True))
        else:
            operands = (source, Tensor.constant(np.array(order, np.int32)))
            self.nodes.append(Node("transpose", operands, node.outputs, {}, node.origin, proven=True))
            self._sources[node.outputs[0]] = source, order

    def _sink_through(self, node: Node) -> bool:
        variables = [tensor for tensor in node.operands if tensor.value is None]
        orders = {self._sources[tensor][1] if tensor in self._sources else None for tensor in variables}
        if len(orders) != 1 or (order := orders.pop()) is None or len(order) != node.outputs[0].rank:
            return False
        if not (OPERATORS[node.op].elementwise or node.op in ("concat", "identity")):
            return False
        out, inverse = node.outputs[0], np.argsort(order)

        def untransposed(tensor: Tensor) -> Tensor:
            if tensor.value is not None:
                return tensor.holding(tensor.value[(None,) * (out.rank - tensor.rank)].transpose(inverse).copy())
            source = self._sources[tensor][0]
            if source.quantization != tensor.quantization:  # a transpose copies stored values, whatever the scales
                self.nodes.append(Node("identity", (source,), (tensor.shaped(source.shape),), proven=True))
                return self.nodes[-1].outputs[0]
            return source

        inner = out.shaped(tuple(out.shape[axis] for axis in inverse))
        moved = node.rewired({tensor: untransposed(tensor) for tensor in node.operands} | {out: inner})
        if node.op == "concat":
            moved.attributes = {**node.attributes, "axis": order[node.attributes["axis"]]}
        self.nodes.append(moved)
        self._transpose(node, inner, order)
        return True


def cancel_transposes(graph: Graph) -> Graph:
    if not any(node.op == "transpose" for node in graph.nodes):
        return graph
    sinker = _Sinker()
    for node in graph.nodes:
        sinker.visit(node)
    return replace(graph, nodes=sinker.nodes).pruned()
