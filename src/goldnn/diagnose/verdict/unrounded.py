"""Running operators with some results left unrounded, as exact arithmetic and fused hardware do.

An unrounded result is held in float64 in its tensor's stored units, so 3.4 lies between the stored values 3 and 4.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Profile, Rule
from goldnn.arithmetic.roundings import FloatingPoint
from goldnn.diagnose.integer_layer import bias_of, layer_is_integer
from goldnn.diagnose.replay import Perturbation, Values, run_nodes, with_value
from goldnn.graph import Node, Tensor
from goldnn.ops import OPERATORS, attributes_of
from goldnn.ops.values import NO_CLAMP, centered, clamp_bounds, quantize

_NO_REAL_FORM = ("lstm", "svdf", "cast")
"""The families whose integer definitions are more than a rounding of their float ones."""
TO_NEAREST = FloatingPoint(np.float64)


@dataclass(frozen=True)
class Arithmetic:
    """One way to compute a segment: by a profile's rules, but for the tensors that are never rounded."""

    profile: Profile
    unrounded: frozenset[Tensor] = frozenset()
    after_unrounded: FloatingPoint = TO_NEAREST
    """How a result is rounded that has an unrounded operand."""
    unclamped: Tensor | None = None
    """An unrounded result that is not held to its bounds either."""

    @staticmethod
    def exact(nodes: Sequence[Node], profile: Profile) -> "Arithmetic":
        """With as few roundings as these nodes allow."""
        return Arithmetic(profile, frozenset(may_stay_unrounded(nodes)))

    def run(self, nodes: Sequence[Node], known: Values, perturb: Perturbation | None = None) -> dict[Tensor, Array]:
        """The operands and results of these nodes. `perturb` may change each result before it is clamped and read."""
        if not self.unrounded:
            return run_nodes(nodes, known, self.profile, perturb)
        values = {tensor: known[tensor] for node in nodes for tensor in node.operands if tensor in known}
        for node in nodes:
            values.update(zip(node.outputs, self.results(node, values, node.outputs, perturb), strict=True))
        return values

    def results(
        self, node: Node, values: Values, names: Sequence[Tensor], perturb: Perturbation | None = None
    ) -> list[Array]:
        """Of one node, whose results stand for the tensors `names`."""
        reads_unrounded = any(is_unrounded(with_value(tensor, values)) for tensor in node.operands)
        if not reads_unrounded and self.unrounded.isdisjoint(names):
            computed = run_nodes([node], values, self.profile, perturb)
            return [computed[tensor] for tensor in node.outputs]
        results = []
        for name, out, real in zip(names, node.outputs, _real_results(node, values), strict=True):
            if name not in self.unrounded:
                results.append(quantize(real, out, clamp_of(node), Rule(self.after_unrounded)))
                continue
            steps = np.asarray(real / out.scale + out.zero_point)
            if perturb:
                steps = perturb(node, out, steps)
            results.append(steps if name is self.unclamped else np.asarray(steps.clip(*bounds_of(node, out))))
        return results


def is_unrounded(tensor: Tensor) -> bool:
    return tensor.is_quantized and tensor.value is not None and tensor.value.dtype.kind == "f"


def clamp_of(node: Node) -> tuple[float, float]:
    low, high = attributes_of(node).get("clamp", NO_CLAMP)
    return low, high


def bounds_of(node: Node, out: Tensor) -> tuple[float, float]:
    """The least and greatest stored value that the node can give."""
    if out.dtype.kind not in "iu":
        return clamp_of(node)
    return out.limits if out.has_several_scales else clamp_bounds(out, clamp_of(node))


def may_stay_unrounded(nodes: Sequence[Node]) -> list[Tensor]:
    """The quantized results of which neither the writer nor a reader needs whole numbers."""
    needed_whole = {tensor for node in nodes if not _has_real_form(node) for tensor in (*node.operands, *node.outputs)}
    return [tensor for node in nodes for tensor in node.outputs if tensor.is_quantized and tensor not in needed_whole]


def fusable(nodes: Sequence[Node]) -> list[Tensor]:
    """The inner results that only elementwise operators read, so that hardware need never store them."""

    def is_passed_on(tensor: Tensor) -> bool:
        readers = [node for node in nodes if tensor in node.operands]
        return bool(readers) and all(map(passes_on, readers))

    def passes_on(node: Node) -> bool:
        if node.op == "transpose":
            return is_passed_on(node.outputs[0])
        return OPERATORS[node.op].elementwise or OPERATORS[node.op].keeps_order

    return [tensor for tensor in may_stay_unrounded(nodes) if is_passed_on(tensor)]


def _has_real_form(node: Node) -> bool:
    operator = OPERATORS[node.op]
    family = operator.family_of(node)
    gives_reals = all(out.is_float or (out.is_quantized and not out.has_several_scales) for out in node.outputs)
    return gives_reals and (operator.moves if family is None else family not in _NO_REAL_FORM)


def _real_results(node: Node, values: Values) -> list[Array]:
    """The real numbers that the node gives before its activation, in float64."""
    inputs = [tensor and _as_real(with_value(tensor, values)) for tensor in node.inputs]
    if layer_is_integer(node) and (bias := bias_of(node)):
        # An integer layer adds its bias to the sums as it is, whatever scale the model gives it.
        x, weights, *_ = node.operands
        unit = x.scale * weights.channel_scales.astype(np.float64)
        inputs[node.inputs.index(bias)] = Tensor.constant(with_value(bias, values).data.reshape(-1) * unit)
    attributes = attributes_of(node)
    if "clamp" in attributes:
        attributes["clamp"] = NO_CLAMP
    outputs = tuple(Tensor(np.dtype(np.float64)) for _ in node.outputs)
    computed = run_nodes([Node(node.op, tuple(inputs), outputs, attributes, node.origin)], {}, PROFILES["litert"])
    return [computed[tensor] for tensor in outputs]


def _as_real(tensor: Tensor) -> Tensor:
    if tensor.is_float:
        return Tensor.constant(tensor.data.astype(np.float64))
    if tensor.quantization is None or not tensor.is_quantized:
        return tensor
    scales, _ = tensor.quantization.spread(tensor.data.shape)
    return Tensor.constant(centered(tensor, np.float64) * scales.astype(np.float64))
