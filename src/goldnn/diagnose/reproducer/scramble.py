"""Replacing a model's weights and inputs by random ones that exercise it as the real ones did.

Weights that were simply random would saturate nearly every result, and a clamp hides most faults. So the nodes are
redrawn in order, each on the new values that reach it. A layer is first tried with weights that fill their type. Each
channel's weights are then scaled down until its results fit the output's range, and its bias centres them there.
"""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.data import Runs
from goldnn.diagnose.dataflow import Dataflow
from goldnn.diagnose.integer_layer import bias_of, sums_of_products
from goldnn.diagnose.replay import Values, run_nodes, with_value
from goldnn.errors import UnsupportedError
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import channel_axis, contraction_of
from goldnn.ops.values import NO_CLAMP, clamp_bounds, dequantize, quantize

_LARGEST_STRUCTURAL_CONSTANT = 32
"""Plain integer constants up to this size are shapes, axes and pads. Larger ones may be secret tables."""
_DEVIATIONS_IN_RANGE = 6
"""A range that is this many standard deviations wide holds nearly all normal values."""
_LEAST_GAIN = 0.02
"""Weights that are scaled down further round to zero."""
_CENTRE_MARGIN = 0.35
"""A channel's mean keeps this share of the output's range away from either end."""
_FLOAT_REACH = 6.0
"""Float results have no range of their own, and are aimed within this distance of zero."""
_LARGEST_BIAS = 2**30
"""It leaves room for the sums in a 32-bit accumulator."""
_LARGEST_INTEGER = 2**62
"""The limit of int64 is no double, and would overflow on the way back."""
_TINY = 1e-30
_BYTES = (np.int8, np.uint8)


def scrambled(graph: Graph, runs: Runs, profile: Profile, generator: np.random.Generator) -> tuple[Graph, Runs]:
    """A copy with no name, weight or bias of the original. Only shapes, options and quantization remain."""
    late = [node.attributes["translation"] for node in graph.nodes if node.op == "deferred"]
    if any(node.subgraphs for node in graph.nodes) or any(translation.holds_subgraphs for translation in late):
        raise UnsupportedError("operators with subgraphs cannot be scrambled", fix="cut out other operators")
    graph = _anonymous(_with_constants_folded(graph.as_spelled(), profile))
    inputs = []
    for arrays in runs:
        inputs.append([_noise(x.holding(array), generator) for x, array in zip(graph.inputs, arrays, strict=True)])
    state = [replace(entry, initial=_noise(entry.read.holding(entry.initial), generator)) for entry in graph.state]
    initial_state = [entry.initial for entry in state]
    values = dict(zip(graph.arguments, [*inputs[0], *initial_state], strict=True))
    nodes = []
    for node in graph.nodes:
        if contraction_of(node) and _has_own_weights(node):
            redrawn = node.rewired(_layer_constants(node, values, generator))
        else:
            redrawn = node.rewired(_other_constants(node, generator))
        nodes.append(redrawn)
        values |= run_nodes([redrawn], values, profile)
    return replace(graph, nodes=nodes, state=state), replace(runs, inputs=inputs)


def _with_constants_folded(graph: Graph, profile: Profile) -> Graph:
    """A copy in which weights that are widened or unpacked on the way are plain constants."""
    folded = Dataflow(graph).constant_nodes
    values = run_nodes(folded, {}, profile)
    constants = {tensor: tensor.holding(values[tensor]) for node in folded for tensor in node.outputs}
    remaining = [node for node in graph.nodes if node not in folded]
    return replace(graph, nodes=remaining).rewired(constants)


def _anonymous(graph: Graph) -> Graph:
    numbered = enumerate(graph.tensors)
    copy = graph.rewired({tensor: replace(tensor, name=f"t{at}", normalization=None) for at, tensor in numbered})
    nodes = [replace(node, origin=node.origin and replace(node.origin, name="")) for node in copy.nodes]
    state = [replace(entry, name=f"state{number}") for number, entry in enumerate(copy.state)]
    return replace(copy, name="", nodes=nodes, state=state)


def _noise(like: Tensor, generator: np.random.Generator) -> Array:
    """Values with about the mean and spread of all the tensor's. Indexes stay as they are."""
    if not (like.size and (like.is_float or like.is_quantized)):
        return like.data
    values = np.nan_to_num(like.data.astype(np.float64), posinf=0, neginf=0)
    spread = float(values.std())
    if like.size == 1:  # a lone value has no spread, so it is moved by a share of itself
        spread = abs(float(values.mean()) - like.zero_point) / 4
    drawn = generator.normal(values.mean(), spread, values.shape)
    if like.is_float and values.min() >= 0:  # it may be a variance, or the operand of a logarithm
        drawn = np.abs(drawn)
    return _in_type_of(like, drawn)


def _in_type_of(like: Tensor, values: Array) -> Array:
    if like.is_float:
        largest = np.finfo(like.dtype).max
        return np.asarray(np.clip(values, -largest, largest), like.dtype)
    low, high = like.limits
    if low < 0:
        low += 1  # symmetric weights never take the least value
    return np.asarray(np.clip(np.rint(values), low, min(high, _LARGEST_INTEGER)), like.dtype)


def _other_constants(node: Node, generator: np.random.Generator) -> dict[Tensor, Tensor]:
    """New constants for a node that is no layer with weights."""
    redrawn = {}
    for position, tensor in enumerate(node.inputs):
        if tensor is None or tensor.value is None or _is_parameter(node, position, tensor):
            continue
        if tensor.is_float or tensor.is_quantized:
            redrawn[tensor] = tensor.holding(_noise(tensor, generator))
        elif not _is_structural(node, tensor):
            table = generator.integers(int(tensor.data.min()), int(tensor.data.max()), tensor.shape, endpoint=True)
            redrawn[tensor] = tensor.holding(table.astype(tensor.dtype))
    return redrawn


def _is_structural(node: Node, integers: Tensor) -> bool:
    """Bytes are weights however few they are, and so is the int32 of an ONNX node, where sizes have 64 bits."""
    is_bias = node.op == "deferred" and integers.dtype == np.int32
    return integers.size <= (1 if is_bias or integers.dtype in _BYTES else _LARGEST_STRUCTURAL_CONSTANT)


def _is_parameter(node: Node, position: int, constant: Tensor) -> bool:
    """Whether the operand gives a size, an exponent or another option, whatever its type."""
    if node.op == "deferred":
        are_packed_weights = constant.dtype in _BYTES and constant.rank > 1
        is_exponent = node.origin is not None and node.origin.kind == "Pow" and position > 0
        return is_exponent or (node.attributes["translation"].is_parameter(position) and not are_packed_weights)
    return node.op in ("resize", "pow") and position > 0


def _has_own_weights(node: Node) -> bool:
    x, *parameters = node.operands
    return x.value is None and all(tensor.value is not None for tensor in parameters)


def _layer_constants(node: Node, values: Values, generator: np.random.Generator) -> dict[Tensor, Tensor]:
    weights = _random_weights(node, values, generator)
    redrawn = {node.operands[1]: weights}
    if bias := bias_of(node):
        redrawn[bias] = bias.holding(_centring_bias(node, weights, bias, values, generator))
    return redrawn


def _random_weights(node: Node, values: Values, generator: np.random.Generator) -> Tensor:
    """Sized so that few results saturate."""
    weights = node.operands[1]
    zero_points = weights.quantization.spread(weights.shape)[1] if weights.quantization else 0
    full_size = generator.normal(0, _full_deviation(weights), weights.shape)

    trial = _real_sums(node, weights.holding(_in_type_of(weights, full_size + zero_points)), values)
    if bias_of(node):
        trial = trial - trial.mean(axis=0)  # the bias will take the mean away
    deviations = np.sqrt(np.mean(np.square(trial), axis=0))

    # The scales stay, since a fault may depend on them, so only smaller weights can narrow a channel's results.
    low, high = _real_range(node)
    wanted_deviation = (high - low) / _DEVIATIONS_IN_RANGE
    gains = np.clip(wanted_deviation / np.maximum(deviations, _TINY), _LEAST_GAIN, 1)
    other_axes = [axis for axis in range(weights.rank) if axis != channel_axis(node) % weights.rank]
    return weights.holding(_in_type_of(weights, full_size * np.expand_dims(gains, other_axes) + zero_points))


def _full_deviation(weights: Tensor) -> float:
    if not weights.is_quantized:
        return float(weights.data.std()) or 1.0
    low, high = weights.limits
    return (high - low) / _DEVIATIONS_IN_RANGE


def _centring_bias(node: Node, weights: Tensor, bias: Tensor, values: Values, generator: np.random.Generator) -> Array:
    """It moves each channel's mean to a random place near the middle of the output's range."""
    low, high = _real_range(node)
    margin = (high - low) * _CENTRE_MARGIN
    centres = generator.uniform(low + margin, high - margin, bias.size)
    real_bias = centres - _real_sums(node, weights, values).mean(axis=0)
    x = node.operands[0]
    if bias.is_float or not (x.is_quantized and weights.quantization):
        return quantize(real_bias.reshape(bias.shape), bias)
    accumulator_scales = np.maximum(x.scale * weights.channel_scales.astype(float), _TINY)
    steps = np.clip(real_bias / accumulator_scales, -_LARGEST_BIAS, _LARGEST_BIAS)
    return _in_type_of(bias, steps).reshape(bias.shape)


def _real_sums(node: Node, weights: Tensor, values: Values) -> Array:
    """The layer's results with these weights and no bias, with a column for each channel."""
    x = with_value(node.operands[0], values)
    sums = sums_of_products(node, dequantize(x), dequantize(weights), values)
    return sums.reshape(-1, sums.shape[-1])


def _real_range(node: Node) -> tuple[float, float]:
    """The real results that the layer does not clamp."""
    out = node.outputs[0]
    clamp = node.attributes.get("clamp", NO_CLAMP)
    if not out.is_quantized:
        return max(clamp[0], -_FLOAT_REACH), min(clamp[1], _FLOAT_REACH)
    low, high = clamp_bounds(out, clamp)
    return (low - out.zero_point) * out.scale, (high - out.zero_point) * out.scale
