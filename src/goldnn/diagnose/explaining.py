"""How one value of one tensor comes about."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Profile, Rule
from goldnn.arithmetic.roundings import Term
from goldnn.diagnose.comparing import listed, open_session
from goldnn.diagnose.derivation import derivation
from goldnn.diagnose.layers import in_doubles
from goldnn.diagnose.replay import Replay, Values, rounding_key, run_nodes
from goldnn.diagnose.steps import tensor_named
from goldnn.errors import InputError
from goldnn.formats import Model
from goldnn.graph import Node, Origin, Shape, Tensor
from goldnn.ops import OPERATORS
from goldnn.ops.values import dequantize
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

    def to_json(self) -> dict[str, Any]:
        return {
            "operator": asdict(self.operator),
            "tensor": self.tensor.index,
            "at": list(self.at),
            "value": self.value,
            "rule": self.rule,
            "steps": [line._asdict() for line in self.lines],
            "profiles": {name: {"value": value, "rule": rule} for name, (value, rule) in self.profiles.items()},
        }


def explain(
    model: Model,
    inputs: Sequence[Array] | Array | None,
    tensor: int | str,
    at: Sequence[int],
    *,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
) -> Explanation:
    """The steps that give the value at this position of the tensor with this index or name."""
    session = open_session(model, arithmetic, engine, threads)
    replay, out, at = Replay(session, listed(session, inputs)), tensor_named(session.graph, tensor), tuple(at)
    if out not in replay.writers:
        raise InputError(f"no operator computes {out.label} from the inputs").at(session.graph.name)
    shape = replay.golden[out].shape
    if len(at) != len(shape) or not all(0 <= index < size for index, size in zip(at, shape, strict=True)):
        raise InputError(f"the position {list(at)} is not inside {out.label}, whose shape is {list(shape)}")

    known = replay.golden | replay.given
    nodes = replay.wiring.leading_to([out], known.__contains__)
    values = run_nodes(nodes, known, session.profile)
    node, inner_at = _source(nodes, values, out, at)
    key = rounding_key(node)

    def rule_under(profile: Profile) -> Rule | None:
        return node.rule or (profile.rule(key) if key else None)

    profiles = {}
    for profile in {session.profile.name: session.profile, **PROFILES}.values():
        rule = rule_under(profile)
        profiles[profile.name] = run_nodes(nodes, known, profile)[out][at].item(), str(rule) if rule else None
    value, rule_name = profiles[session.profile.name]
    lines = [*derivation(node, values, inner_at, rule_under(session.profile)), Term("result", value)]
    if out.is_quantized:
        lines.append(Term("real value", float(dequantize(out.holding(values[out]))[at]), f"{out.quantization}"))
    return Explanation(replay.writers[out].origin, out.holding(values[out]), at, value, rule_name, lines, profiles)


def _source(nodes: Sequence[Node], values: Values, out: Tensor, at: Shape) -> tuple[Node, Shape]:
    """The node that computes the value, and its position there, before any closing change of layout."""
    writers = {tensor: node for node in nodes for tensor in node.outputs}
    node = writers[out]
    while (node.op == "transpose" or OPERATORS[node.op].keeps_order) and node.operands[0] in writers:
        shape = values[node.operands[0]].shape
        places = in_doubles(node, {0: np.arange(math.prod(shape)).reshape(shape)}, values)
        node, at = writers[node.operands[0]], tuple(map(int, np.unravel_index(int(places[at]), shape)))
    return node, at
