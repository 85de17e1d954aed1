"""A model's own functions. Each call becomes the function's nodes, which are then operators like any other."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, ModelProto, NodeProto, checker, inliner

from goldnn.errors import ModelError, UnsupportedError
from goldnn.graph.limits import MAX_NESTING, MAX_NODES

MAX_INLINED_BYTES = 2**30


def _calls(nodes: Sequence[NodeProto]) -> Iterator[tuple[str, str, str]]:
    """What each node names, also within subgraphs."""
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _calls(graph.node)


def _check_growth(model: ModelProto) -> None:
    """Functions that call each other can make a small file stand for any number of nodes."""
    functions: dict[object, FunctionProto] = {(f.domain, f.name, f.overload): f for f in model.functions}
    calls: dict[object, list[object]] = {key: [*_calls(function.node)] for key, function in functions.items()}
    calls["main"] = [*_calls(model.graph.node)]
    try:
        order = [key for key in TopologicalSorter(calls).static_order() if key in calls]
    except CycleError:
        raise ModelError("its functions call themselves") from None
    nodes: dict[object, int] = {}
    sizes: dict[object, int] = {}
    depths: dict[object, int] = {}
    for key in order:
        nodes[key] = 1 + sum(nodes.get(called, 1) for called in calls[key])
        sizes[key] = sum(sizes.get(called, 0) for called in calls[key])
        sizes[key] += functions[key].ByteSize() if key in functions else 0
        depths[key] = 1 + max((depths.get(called, 0) for called in calls[key]), default=0)
        if depths[key] > MAX_NESTING:
            raise UnsupportedError(f"its functions nest deeper than the limit of {MAX_NESTING}")
    if nodes["main"] > MAX_NODES or sizes["main"] > MAX_INLINED_BYTES:
        limits = f"{MAX_NODES:,} operators or {MAX_INLINED_BYTES:,} bytes"
        raise UnsupportedError(f"the calls of its functions pass the limit of {limits}")


def without_functions(model: ModelProto) -> ModelProto:
    if not model.functions:
        return model
    _check_growth(model)
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, checker.ValidationError) as error:
        raise ModelError("a call does not fit its function") from error
