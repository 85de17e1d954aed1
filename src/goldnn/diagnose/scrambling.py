"""Replacing a model's weights and inputs by random ones that exercise it as the real ones did."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.diagnose.layers import holding, in_doubles
from goldnn.diagnose.replay import Values, run_nodes
from goldnn.diagnose.steps import Wiring
from goldnn.errors import UnsupportedError
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import channel_axis, contraction_of
from goldnn.ops.values import NO_CLAMP, clamp_bounds, dequantize, quantize

_LARGEST_STRUCTURAL_CONSTANT = 32
"""Plain integer constants up to this size are shapes, axes and pads. Larger ones may be secret tables."""


def scrambled(
    graph: Graph, inputs: Sequence[Array], profile: Profile, generator: np.random.Generator
) -> tuple[Graph, list[Array]]:
    """A copy with no name, weight or bias of the original. Only shapes, options and quantization remain."""
    if any(node.subgraphs for node in graph.nodes):
        raise UnsupportedError("operators with subgraphs cannot be scrambled", fix="cut out other operators")
    graph = _anonymous(_folded(graph, profile))
    arrays = [_noise(tensor.holding(array), generator) for tensor, array in zip(graph.inputs, inputs, strict=True)]
    state = [replace(entry, initial=_noise(entry.read.holding(entry.initial), generator)) for entry in graph.state]
    values = dict(zip(graph.arguments, [*arrays, *(entry.initial for entry in state)], strict=True))
    nodes = []
    for node in graph.nodes:
        operands = _layer_operands if contraction_of(node) and _has_own_weights(node) else _other_operands
        nodes.append(node.rewired(operands(node, values, generator)))
        values |= run_nodes(nodes[-1:], values, profile)
    return replace(graph, nodes=nodes, state=state), arrays


def _folded(graph: Graph, profile: Profile) -> Graph:
    """A copy in which weights that are widened or unpacked on the way are plain constants."""
    folded = Wiring(graph).folded
    values = run_nodes(folded, {}, profile)
    constants = {tensor: tensor.holding(values[tensor]) for node in folded for tensor in node.outputs}
    return replace(graph, nodes=[node for node in graph.nodes if node not in folded]).rewired(constants)


def _anonymous(graph: Graph) -> Graph:
    copy = graph.rewired({tensor: replace(tensor, name=f"t{n}") for n, tensor in enumerate(graph.tensors)})
    nodes = [replace(node, origin=node.origin and replace(node.origin, name="")) for node in copy.nodes]
    state = [replace(entry, name=f"state{n}") for n, entry in enumerate(copy.state)]
    return replace(copy, name="", nodes=nodes, state=state)


def _noise(like: Tensor, generator: np.random.Generator) -> Array:
    """Values with about the mean and spread of all the tensor's. Indexes stay as they are."""
    if not (like.size and (like.is_float or like.is_quantized)):
        return like.data
    values = np.nan_to_num(like.data.astype(np.float64), posinf=0, neginf=0)
    spread = float(values.std()) or abs(float(values.mean()) - like.zero_point if like.size == 1 else 0) / 4
    drawn = generator.normal(values.mean(), spread, values.shape)
    drawn = np.abs(drawn) if like.is_float and values.min() >= 0 else drawn
    return _stored(drawn, like)


def _stored(values: Array, like: Tensor) -> Array:
    if like.is_float:
        return np.asarray(values, like.dtype)
    low, high = like.limits
    return np.asarray(np.clip(np.rint(values), low + (low < 0), min(high, 2**62)), like.dtype)


def _other_operands(node: Node, values: Values, generator: np.random.Generator) -> dict[Tensor, Tensor]:
    constants = [tensor for tensor in node.operands[: 1 if node.op == "resize" else None] if tensor.value is not None]
    new = {}
    for tensor in constants:
        is_number = tensor.is_float or tensor.is_quantized
        if is_number:
            new[tensor] = tensor.holding(_noise(tensor, generator))
        elif tensor.size > _LARGEST_STRUCTURAL_CONSTANT:
            drawn = generator.integers(int(tensor.data.min()), int(tensor.data.max()), tensor.shape, endpoint=True)
            new[tensor] = tensor.holding(drawn.astype(tensor.dtype))
    return new


def _has_own_weights(node: Node) -> bool:
    return node.operands[0].value is None and all(tensor.value is not None for tensor in node.operands[1:])


def _layer_operands(node: Node, values: Values, generator: np.random.Generator) -> dict[Tensor, Tensor]:
    """Random weights, and a bias that centres each channel, sized so that few results saturate."""
    x, weights, out = holding(node.operands[0], values), node.operands[1], node.outputs[0]
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    low, high = _real_range(node, out)

    def sums(with_weights: Array) -> Array:
        operands = {0: dequantize(x), 1: dequantize(weights.holding(with_weights)), **({2: None} if bias else {})}
        result = in_doubles(node, operands, values)
        return result.reshape(-1, result.shape[-1])

    zero = weights.quantization.spread(weights.shape)[1] if weights.quantization else 0
    spread = (weights.limits[1] - weights.limits[0]) / 6 if weights.is_quantized else float(weights.data.std()) or 1.0
    steps = generator.normal(0, spread, weights.shape)
    trial = sums(_stored(steps + zero, weights))
    reach = np.sqrt(np.mean(np.square(trial - trial.mean(axis=0) if bias else trial), axis=0))
    # The scales stay, since a fault may depend on them, so only smaller weights can narrow a channel's results.
    gains = np.clip((high - low) / 6 / np.maximum(reach, 1e-30), 0.02, 1)
    axis = channel_axis(node)
    drawn = _stored(
        steps * np.expand_dims(gains, [a for a in range(weights.rank) if a != axis % weights.rank]) + zero, weights
    )
    new = {weights: weights.holding(drawn)}
    if bias:
        wanted = generator.uniform(low + (high - low) * 0.35, high - (high - low) * 0.35, bias.size) - sums(drawn).mean(
            axis=0
        )
        if bias.is_float or not (x.is_quantized and weights.quantization):
            new[bias] = bias.holding(quantize(wanted.reshape(bias.shape), bias))
        else:
            unit = np.maximum(x.scale * weights.channel_scales.astype(float), 1e-30)
            new[bias] = bias.holding(_stored(np.clip(wanted / unit, -(2**30), 2**30), bias).reshape(bias.shape))
    return new


def _real_range(node: Node, out: Tensor) -> tuple[float, float]:
    clamp = node.attributes.get("clamp", NO_CLAMP)
    if not out.is_quantized:
        return max(clamp[0], -6.0), min(clamp[1], 6.0)
    low, high = clamp_bounds(out, clamp)
    return (low - out.zero_point) * out.scale, (high - out.zero_point) * out.scale
