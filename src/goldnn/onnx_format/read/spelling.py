"""An operator as its file spells it, kept so that it can be written again as the same node."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from goldnn.graph import Node, Tensor
from goldnn.onnx_format.read.call import Call, LateCall
from goldnn.ops import OPERATORS, contraction_of
from goldnn.ops.deferred import constants


class Spelling(NamedTuple):
    call: Call
    operands: Sequence[Tensor | None]
    outs: Sequence[Tensor]
    nodes: Sequence[Node]
    """What it was translated into."""

    def as_one_node(self, nodes: Sequence[Node]) -> Node | None:
        if not (now := self._counterparts(nodes)):
            return None
        attributes = {"translation": LateCall(constants(self.operands), self.call)}
        return Node("deferred", (*self.operands,), (*self.outs,), attributes, nodes[0].origin).rewired(now)

    def _counterparts(self, nodes: Sequence[Node]) -> Mapping[Tensor, Tensor] | None:
        """The tensors that these nodes have in place of its own, if they still compute what it does."""
        if [*map(_signature, nodes)] != [*map(_signature, self.nodes)]:
            return None
        found: dict[Tensor, Tensor] = {}
        for then, now in zip(self.nodes, nodes, strict=True):
            for old, new in zip((*then.operands, *then.outputs), (*now.operands, *now.outputs), strict=True):
                # A translation may depend on any size that was known to it.
                fits = old.dims == new.dims or (new.has_shape and old.admits(new.shape))
                is_same = old.value is new.value and old.has_type_of(new) and (fits or old in then.outputs)
                if not is_same or found.setdefault(old, new) is not new:
                    return None
        variables = (tensor for tensor in (*self.operands, *self.outs) if tensor and tensor.value is None)
        return found if all(tensor in found for tensor in variables) else None


def _signature(node: Node) -> tuple[object, ...]:
    return node.op, node.attributes, node.rule, [tensor is None for tensor in node.inputs], len(node.outputs)


def is_worth_keeping(nodes: Sequence[Node]) -> bool:
    """A layer can be written from its nodes, and its spelling would keep a second copy of its weights alive."""
    computing = [node for node in nodes if not (node.op in OPERATORS and OPERATORS[node.op].moves)]
    return bool(nodes) and not (len(computing) == 1 and contraction_of(computing[0]))
