"""What makes two nodes alike. A node's *essence* is all of it but its tensors' identities and shapes."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from types import FunctionType, MethodType

from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.limits import MAX_RANK
from goldnn.native.rewrites.groups import originals

_REPEATED_BY_EXPANSIONS = ("reduce", "formula", "reshape")


def _attribute_essence(value: object) -> object:
    """A closure may hold a model's weights, so it gives a list, which no cache can keep."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    return [id(value)] if isinstance(value, FunctionType) and value.__closure__ else value


def _is_setting(tensor: Tensor) -> bool:
    """Whether it is a single number, or may be a list of axes."""
    return tensor.value is not None and tensor.size <= (1 if tensor.is_float else MAX_RANK)


def essence(group: Node) -> Hashable:
    numbers: dict[Tensor, int] = {}

    def of_tensor(tensor: Tensor | None) -> Hashable:
        if tensor is None:
            return None
        values = tensor.data.tobytes() if _is_setting(tensor) else None
        return numbers.setdefault(tensor, len(numbers)), tensor.element, tensor.quantization, values

    def of_node(node: Node) -> Hashable:
        # The text tells 0.0 from -0.0, and 1 from 1.0.
        attributes = ((name, _attribute_essence(value)) for name, value in node.attributes.items())
        settings = [(name, value, "" if callable(node.attributes[name]) else repr(value)) for name, value in attributes]
        positions = node.outputs[0].shape if node.rule and node.rule.simd else None
        return node.op, node.rule, positions, *settings, *map(of_tensor, (*node.inputs, *node.outputs))

    return *map(of_node, originals(group)), *(numbers[out] for out in group.outputs)


def share_results(graph: Graph) -> Graph:
    """Common subexpression elimination. Layers that read one tensor, as in attention, then quantize it once."""
    results = {*graph.results}
    same: dict[Tensor, Tensor] = {}
    earlier: dict[Hashable, list[Node]] = defaultdict(list)
    nodes = []
    for given in graph.nodes:
        node = given if same.keys().isdisjoint(given.operands) else given.rewired(same)
        if node.op in _REPEATED_BY_EXPANSIONS and node.proven and (out := node.outputs[0]) not in results:
            alike = earlier[out.shape, *(x.shape if _is_setting(x) else x for x in node.operands)]
            if twin := next((each for each in alike if essence(each) == essence(node)), None):
                same[out] = twin.outputs[0]
                continue
            alike.append(node)
        nodes.append(node)
    return replace(graph, nodes=nodes)
