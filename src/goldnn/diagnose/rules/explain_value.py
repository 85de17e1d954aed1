"""`explain`: how one value of one tensor comes about."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from goldnn.arithmetic import PROFILES, Profile, Rule
from goldnn.arithmetic.roundings import Term
from goldnn.diagnose.arguments import Inputs, input_runs, open_session
from goldnn.diagnose.integer_layer import run_in_float64
from goldnn.diagnose.replay import Values, replays_of, rounding_key, run_nodes
from goldnn.diagnose.rules.derivation import derivation
from goldnn.diagnose.user_operators import tensor_named
from goldnn.errors import InputError
from goldnn.formats import Model
from goldnn.graph import Node, Origin, Shape, Tensor
from goldnn.ops import OPERATORS
from goldnn.ops.values import dequantize
from goldnn.passes import rule_for
from goldnn.session import Engine


@dataclass(frozen=True)
class Explanation:
    operator: Origin
    tensor: Tensor
    at: Shape
    value: int | float
    rule: str | None
    lines: Sequence[Term]
    profiles: dict[str, tuple[int | float, str | None]]
    """The value from the same operands under each profile, with its rule."""
    run: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "operator": asdict(self.operator),
            "tensor": self.tensor.index,
            "at": list(self.at),
            "run": self.run,
            "value": self.value,
            "rule": self.rule,
            "steps": [line._asdict() for line in self.lines],
            "profiles": {name: {"value": value, "rule": rule} for name, (value, rule) in self.profiles.items()},
        }


def explain(
    model: Model,
    inputs: Inputs,
    tensor: int | str,
    at: Sequence[int],
    *,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    run: int = 0,
    signature: str | None = None,
) -> Explanation:
    """The steps that give the value at this position of the tensor with this index or name, in this run."""
    session = open_session(model, arithmetic, engine, threads, signature)
    replay = replays_of(session, input_runs(session, inputs).up_to(run))[-1]
    out = tensor_named(session.graph, tensor)
    at = tuple(at)
    replay.require_computed(out)
    _require_inside(at, out, replay.golden[out].shape)

    known = replay.golden | replay.given
    nodes = replay.dataflow.leading_to([out], lambda operand: operand in known)
    values = run_nodes(nodes, known, session.profile)
    node, position_in_node = _computing_node(nodes, values, out, at)

    profiles = {}
    others = [profile for name, profile in PROFILES.items() if name != session.profile.name]
    for profile in (session.profile, *others):
        rule = _rule_of(node, profile)
        value = run_nodes(nodes, known, profile)[out][at].item()
        profiles[profile.name] = (value, str(rule) if rule else None)
    value, rule_name = profiles[session.profile.name]

    result = out.holding(values[out])
    lines = derivation(node, values, position_in_node, _rule_of(node, session.profile), session.profile)
    lines.append(Term("result", value))
    if out.is_quantized:
        lines.append(Term("real value", float(dequantize(result)[at]), str(out.quantization)))
    return Explanation(replay.writers[out].origin, result, at, value, rule_name, lines, profiles, run)


def _require_inside(at: Shape, tensor: Tensor, shape: Shape) -> None:
    if len(at) != len(shape) or not all(0 <= index < size for index, size in zip(at, shape, strict=True)):
        raise InputError(f"the position {list(at)} is not inside {tensor.label}, whose shape is {list(shape)}")


def _rule_of(node: Node, profile: Profile) -> Rule | None:
    return rule_for(node, profile) if rounding_key(node) else node.rule


def _computing_node(nodes: Sequence[Node], values: Values, out: Tensor, at: Shape) -> tuple[Node, Shape]:
    """The node that computes the value, and its position there, before any closing change of layout."""
    writers = {tensor: node for node in nodes for tensor in node.outputs}
    node = writers[out]
    while (node.op == "transpose" or OPERATORS[node.op].keeps_order) and node.operands[0] in writers:
        at = _position_in_operand(node, values, at)
        node = writers[node.operands[0]]
    return node, at


def _position_in_operand(node: Node, values: Values, at: Shape) -> Shape:
    """A node that only moves values, when it is run on their positions, tells where each came from."""
    shape = values[node.operands[0]].shape
    positions = np.arange(math.prod(shape)).reshape(shape)
    moved = run_in_float64(node, {0: positions}, values)
    return tuple(map(int, np.unravel_index(int(moved[at]), shape)))
