"""What makes two nodes alike. A node's *essence* is all of it but its tensors' identities and shapes."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType

import numpy as np

from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.limits import MAX_RANK
from goldnn.native.rewrites.groups import originals

_REPEATED_BY_EXPANSIONS = ("reduce", "formula", "reshape")


def _of_value(value: object) -> object:
    """Of an attribute, or what a function holds. Whatever may hold weights gives a list, which no cache keeps."""
    match value:
        case float() | int() | np.generic():
            return repr(value)  # which tells 0.0 from -0.0, and 1 from 1.0
        case tuple() | list():
            return (*map(_of_value, value),)
        case Tensor(value=None):
            return value.element, value.quantization, value.dims
        case MethodType():
            return value.__func__, _of_value(value.__self__)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, _of_value([cells, value.__defaults__, [*(value.__kwdefaults__ or {}).values()]])
        case partial():
            return _of_value([value.func, value.args, [*value.keywords.items()]])
    is_compared_by_value = type(value).__eq__ is not object.__eq__ and not isinstance(value, np.ndarray)
    return value if is_compared_by_value or value is None or isinstance(value, type | np.ufunc) else [id(value)]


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
        settings = _of_value([*node.attributes.items()])
        positions = node.outputs[0].shape if node.rule and node.rule.simd else None
        return node.op, node.rule, positions, settings, *map(of_tensor, (*node.inputs, *node.outputs))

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
