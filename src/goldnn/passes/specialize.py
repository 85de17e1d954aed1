"""Shape inference and constant folding, for arguments of given shapes."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from goldnn.errors import Error, located, require
from goldnn.graph import Graph, Node, Shape, Tensor, Unknown
from goldnn.graph.limits import checked_shape
from goldnn.ops import OPERATORS, evaluate, infer, within_limits
from goldnn.ops.control import carried_positions
from goldnn.passes.bind import bind
from goldnn.passes.counting import counters
from goldnn.passes.tensor_lists import as_list_update

MAX_REGION_GROWTH = 16
"""Each call of a subgraph gets its own copy, unless that would make a graph more than so many times as large."""


def is_constant(node: Node) -> bool:
    """Whether its results are known before any run."""
    declared = OPERATORS[node.op]
    if not declared.is_foldable:
        return False
    if declared.reads_values:
        return all(tensor.value is not None for tensor in node.operands)
    return all(tensor.has_shape for tensor in node.operands)


def _folded(node: Node) -> tuple[Tensor, ...]:
    """A constant node's results, as constants."""
    values = evaluate(node, [None if tensor is None else tensor.value for tensor in node.inputs])
    return tuple(tensor.holding(value) for tensor, value in zip(node.outputs, values, strict=True))


def _prove(node: Node) -> None:
    """Check the node and give its results their shapes, unless that needs data."""
    shapes = infer(node) if all(tensor.has_shape for tensor in node.operands) else None
    node.proven = shapes is not None
    if shapes is not None:  # otherwise, what the model declares is checked on every run
        node.outputs = tuple(tensor.shaped(shape) for tensor, shape in zip(node.outputs, shapes, strict=True))
        node.rule = node.rule and within_limits(node.rule, node, node.inputs)


def _region(
    graph: Graph, operands: Sequence[Tensor], varying: Collection[int] = (), counting: Collection[int] = ()
) -> Graph:
    """A subgraph, specialized for its operands. It gets the values of the constants that are not `varying`."""
    require(len(graph.arguments) == len(operands) and not graph.state, "it takes other operands")
    arguments = []
    for position, (tensor, operand) in enumerate(zip(graph.inputs, operands, strict=True)):
        require(tensor.dtype == operand.dtype and tensor.admits(operand.shape), "it takes other operands")
        arguments.append(tensor.shaped(operand.shape, None if position in varying else operand.value))
    return _specialized(graph, arguments, [arguments[position] for position in counting], proves_regions=True).pruned()


def _require_alike(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    kinds = [[(tensor.dtype, tensor.shape) for tensor in side] for side in (tensors, others)]
    require(kinds[0] == kinds[1], "shapes or types change")


def _require_truth(condition: Tensor) -> None:
    require(condition.dtype == bool and condition.size == 1, "the condition is no single truth value")


def _loop(node: Node) -> tuple[dict[str, Graph], Sequence[Tensor]]:
    """By induction: the body gives back the shapes that it takes, so every trip and the loop's results have them."""
    operands = node.operands
    carried = carried_positions(node.regions["body"])
    body = _region(node.regions["body"], operands, carried, counters(node.regions["body"], operands))
    condition = _region(node.regions["condition"], operands, carried)
    _require_alike(body.outputs, operands[: len(body.outputs)])
    require(condition.outputs, "the condition has no result")
    _require_truth(condition.outputs[0])
    return {"body": body, "condition": condition}, operands[: len(node.outputs)]


def _branch(node: Node) -> tuple[dict[str, Graph], Sequence[Tensor]]:
    condition, *operands = node.operands
    _require_truth(condition)
    regions = {name: _region(graph, operands) for name, graph in node.regions.items()}
    _require_alike(regions["then"].outputs, regions["otherwise"].outputs)
    return regions, regions["then"].outputs


_CONSTRUCTS = {"while": _loop, "if": _branch}


def _prove_with_regions(node: Node) -> None:
    """A fault in a subgraph only leaves the node unproven, since no run may ever come to it."""
    with suppress(Error, Unknown):
        regions, results = _CONSTRUCTS[node.op](node)
        require(len(results) == len(node.outputs), "it has other results")
        pairs = [*zip(node.outputs, results, strict=True)]
        require(all(out.dtype == t.dtype and out.admits(t.shape) for out, t in pairs), "it has other results")
        node.outputs = tuple(out.shaped(result.shape) for out, result in pairs)
        node.regions = regions
        node.proven = True


def _in_place_of(
    declared: Node, known: Mapping[Tensor, Tensor], producers: Mapping[Tensor, Node], indexes: Collection[Tensor]
) -> Sequence[Node]:
    """The node itself, or what it stands for now that more is known of its operands."""
    if declared.op == "deferred":
        node = declared.rewired(known)
        with suppress(Unknown), located(node):
            if all(tensor.has_shape for tensor in node.operands):
                nodes = node.attributes["translation"].nodes(node.inputs, node.outputs)
                return bind(Graph([], [], nodes), node.attributes["profile"]).nodes
    return as_list_update(declared.rewired(known), producers, indexes) if indexes else [declared]


def _specialized(graph: Graph, arguments: Sequence[Tensor], indexes: Collection[Tensor], proves_regions: bool) -> Graph:
    """`indexes` are those of the arguments that are never negative."""
    known = dict(zip(graph.arguments, arguments, strict=True))
    producers: dict[Tensor, Node] = {}
    nodes = []
    for declared in graph.nodes:
        for written in _in_place_of(declared, known, producers, indexes):
            node = written.rewired(known)
            if is_constant(node):
                results = _folded(node)
            else:
                _prove(node)
                if node.regions and node.op in _CONSTRUCTS and proves_regions:
                    _prove_with_regions(node)
                if not node.proven:
                    node.regions = {}
                results = node.outputs
                nodes.append(node)
                producers.update(dict.fromkeys(results, node))
            known.update(zip(written.outputs, results, strict=True))
    return graph.rewired(known, nodes)


def _size_with_regions(graph: Graph, sizes: dict[Graph, int]) -> int:
    """Its nodes, with those of a subgraph counted at every call."""
    if graph not in sizes:
        regions = (region for node in graph.nodes for region in node.regions.values())
        sizes[graph] = len(graph.nodes) + sum(_size_with_regions(region, sizes) for region in regions)
    return sizes[graph]


def specialize(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """A copy of a bound graph for arguments of these shapes.

    Nodes are marked proven, except those that depend on data: they are checked when they run.
    """
    arguments = [tensor.shaped(checked_shape(shape)) for tensor, shape in zip(graph.arguments, shapes, strict=True)]
    sizes: dict[Graph, int] = {}
    is_affordable = _size_with_regions(graph, sizes) <= MAX_REGION_GROWTH * sum(len(part.nodes) for part in sizes)
    return _specialized(graph, arguments, (), proves_regions=is_affordable)
