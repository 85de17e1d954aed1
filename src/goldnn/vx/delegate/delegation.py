"""Walking a graph's nodes through the table."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from goldnn import graph as core
from goldnn.arithmetic import Profile
from goldnn.errors import Error, UnsupportedError, located
from goldnn.ops import OPERATORS, attributes_of, contraction_of
from goldnn.ops.values import NO_CLAMP, RELU6
from goldnn.passes import bind, specialize, validate
from goldnn.vx.delegate.mirror import Mirror
from goldnn.vx.delegate.table import ROWS, rectify, scaled_bias
from goldnn.vx.graph import Context, Graph
from goldnn.vx.ops import LeakyRelu
from goldnn.vx.tensor import Tensor
from goldnn.vx.transform import LayoutInference
from goldnn.vx.types import TensorAttribute

_ROUNDING_ONLY = ("by_shifts", "asymmetric_inputs", "stands_apart")
"""Attributes that choose among another runtime's roundings. The driver has its own."""


@dataclass(frozen=True)
class Delegated:
    graph: Graph
    """Its inputs and outputs are the model's, in order."""
    names: Mapping[Tensor, str]
    """What the model calls them, and its other tensors."""
    output_shapes: Sequence[core.Shape]
    """As the model has them, where a scalar has rank 0."""


def delegate(graph: core.Graph, shapes: Sequence[core.Shape]) -> Delegated:
    """The graph for inputs of these shapes, or an `UnsupportedError` that names an operator which is not taken."""
    if graph.state:
        raise UnsupportedError("a TIM-VX program does not take a model that keeps state")
    validate(graph)
    graph = specialize(bind(graph, Profile.of("vx")), shapes).pruned()
    if not graph.nodes:
        raise UnsupportedError("its outputs are known without a run, so nothing is left for TIM-VX")
    for node in graph.nodes:
        _require_taken(node)
    graph = _with_scaled_bias_inputs(graph)
    mirror = Mirror()
    for tensor in graph.inputs:
        mirror.declare(tensor, TensorAttribute.INPUT)
    screened = _screened_outputs(graph)
    copies = _declare_outputs(mirror, graph, screened)
    for node in graph.nodes:
        with located(node):
            _add(mirror, node)
    for source, copy in copies:
        if source in screened:
            mirror.add(LeakyRelu(1.0), [source], copy)
        else:
            mirror.copy(source, copy)
    inferred, twins = LayoutInference(mirror.graph, Context())
    try:
        inferred.to_graph()
    except Error as error:
        raise UnsupportedError(f"TIM-VX has no equal for it ({error})") from error
    names = {twins[twin]: tensor.name for tensor, twin in mirror.twins.items()}
    return Delegated(inferred, names, [tensor.shape for tensor in graph.outputs])


def _require_taken(node: core.Node) -> None:
    if node.op not in ROWS:
        raise UnsupportedError("a TIM-VX program does not take this operator").at(node)
    if not node.proven:
        raise UnsupportedError("a TIM-VX program does not take shapes that depend on data").at(node)


def _with_scaled_bias_inputs(graph: core.Graph) -> core.Graph:
    """NNAPI gives no scale to the bias of weights that have one for each channel."""
    scaled = {}
    for node in graph.nodes:
        if contraction_of(node) and len(node.inputs) > 2:
            x, weights, bias = node.inputs[:3]
            if x and weights and bias and weights.is_quantized and not bias.is_quantized and bias in graph.inputs:
                scaled[bias] = scaled_bias(x, weights, bias)
    return graph.rewired(scaled)


def _screened_outputs(graph: core.Graph) -> set[core.Tensor]:
    """The 8-bit outputs that must stay inner tensors, so that showing one changes no result.

    The driver rounds some operators otherwise if they read an output, and keeps a ReLU6 that writes one. It drops a
    reshape, so such a tensor is copied out by a leaky ReLU whose slope is 1.
    """
    read = graph.consumers()
    return {
        result
        for node in graph.nodes
        for result in node.outputs
        if result.is_quantized and result.dtype.itemsize == 1
        if result in read or (node.op != "clamp" and node.attributes.get("clamp") == RELU6)
    }.intersection(graph.outputs)


def _declare_outputs(
    mirror: Mirror, graph: core.Graph, screened: Collection[core.Tensor]
) -> list[tuple[core.Tensor, core.Tensor]]:
    """Gives the copies still to be made: of each output that is screened, an input, a constant or listed again."""
    copies = []
    for tensor in graph.outputs:
        own = tensor
        if tensor in screened or tensor in mirror.twins or tensor.value is not None:
            own = tensor.shaped(tensor.shape)
            copies.append((tensor, own))
        mirror.declare(own, TensorAttribute.OUTPUT)
    return copies


def _add(mirror: Mirror, node: core.Node) -> None:
    add = ROWS[node.op]
    named = inspect.signature(add).parameters
    attributes = dict(attributes_of(node))
    fused = NO_CLAMP if "clamp" in named else attributes.pop("clamp", NO_CLAMP)
    _require_defaults(node, {name: value for name, value in attributes.items() if name not in named})
    given = {name: value for name, value in attributes.items() if name in named}
    out = node.outputs[0]
    if "outs" in named:
        add(mirror, *node.inputs, outs=node.outputs, **given)
    elif fused == NO_CLAMP:
        add(mirror, *node.inputs, out=out, **given)
    else:
        unclamped = out.blank().shaped(out.shape)
        add(mirror, *node.inputs, out=unclamped, **given)
        rectify(mirror, unclamped, out=out, clamp=fused)


def _require_defaults(node: core.Node, attributes: Mapping[str, Any]) -> None:
    parameters = OPERATORS[node.op].signature.parameters
    for name, value in attributes.items():
        if name not in _ROUNDING_ONLY and value != parameters[name].default:
            raise UnsupportedError(f"a TIM-VX program does not take its {name} of {value}")
