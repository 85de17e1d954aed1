"""One operator of the user's model, which may be a QDQ group, and its translation into nodes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto

from goldnn.errors import UnsupportedError, located, require
from goldnn.graph import Group, Node, Origin, Quantization, Tensor
from goldnn.onnx_format.protos import domain_of, subgraphs, text
from goldnn.onnx_format.read.operation import PROFILE, Operation, SubgraphReader
from goldnn.onnx_format.read.schemas import check_types
from goldnn.onnx_format.read.table import TRANSLATIONS, Translation
from goldnn.ops import OPERATORS
from goldnn.ops.composition import writing
from goldnn.ops.deferred import LateTranslation
from goldnn.ops.values import NO_CLAMP, Clamp, are_narrow, dequantize, plain
from goldnn.passes.matching import Declined, decline_unless


def translation_of(node: NodeProto) -> Translation | None:
    return TRANSLATIONS.get((domain_of(node), text(node.op_type)))


@dataclass(frozen=True, eq=False)
class Call:
    node: NodeProto
    origin: Origin
    opset: int
    attributes: Mapping[str, Any]
    read_subgraph: SubgraphReader
    scope: Sequence[str] = ()
    """The tensors that its subgraphs read from around it. They are its last operands."""
    dequantized: Mapping[int, Quantization] = field(default_factory=dict)
    """By position, the operands that reach the node through a DequantizeLinear. The call gets their stored values."""
    clamp: Clamp = NO_CLAMP
    """A Relu or Clip between the node and its QuantizeLinear."""
    quantized: Sequence[Tensor] = ()
    """If all its results go to a QuantizeLinear and nowhere else: the types which those give."""

    @property
    def translation(self) -> Translation:
        found = translation_of(self.node)
        assert found is not None
        return found

    def result_types(self, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        return [*self.quantized] or self._written_types(operands)

    def _as_in_file(self, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The node's own inputs, with floats for those that are dequantized."""
        own = operands[: len(operands) - len(self.scope)]
        return [Tensor(np.float32) if at in self.dequantized else tensor for at, tensor in enumerate(own)]

    def _written_types(self, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Of the node's own results, before any QuantizeLinear."""
        seen = self._as_in_file(operands)
        if not (self.translation.moves and self._keeps_quantization(seen)):
            seen = [tensor and plain(tensor) for tensor in seen]
        types = self.translation.gives(seen, self.attributes)
        return [types[min(at, len(types) - 1)] if name else None for at, name in enumerate(self.node.output)]

    def _keeps_quantization(self, operands: Sequence[Tensor | None]) -> bool:
        if not self.translation.moves:
            return self.translation.takes_stored
        first, *others = (tensor for at, tensor in enumerate(operands) if tensor and not self.is_parameter(at))
        alike = [tensor for tensor in others if tensor.element == first.element]
        return not first.has_several_scales and all(tensor.has_type_of(first) for tensor in alike)

    def is_parameter(self, position: int) -> bool:
        return position < len(self.node.input) and self.translation.is_parameter(position)

    def translate(self, operands: Sequence[Tensor | None], is_late: bool = False) -> tuple[list[Node], list[Tensor]]:
        """Its nodes, and the results that the file names. It may raise `Unknown`."""
        check_types(self.node, self._as_in_file(operands))
        if self.dequantized:
            with suppress(Declined):
                return self._folded(operands, is_late)
        try:
            return self._as_written(operands, is_late)
        except Declined as reason:
            raise UnsupportedError(f"operands for which {reason}") from None

    def _operation(self, outs: Sequence[Tensor | None], is_late: bool) -> Operation:
        # Later on, constants are left to `specialize`, which knows the profile.
        return Operation(self.origin, self.opset, outs, computes_constants=not is_late)

    def _views(self, op: Operation, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        pairs = enumerate(operands)
        return [op.relabeled(x, self.dequantized[at]) if x and at in self.dequantized else x for at, x in pairs]

    def _results(self, op: Operation, operands: Sequence[Tensor | None]) -> list[Tensor]:
        if not (op.is_group or self._keeps_quantization(operands)):
            operands = [tensor and op.relabeled(tensor, None) for tensor in operands]
        own = operands[: len(operands) - len(self.scope)]
        op.scope = dict(zip(self.scope, filter(None, operands[len(own) :]), strict=True))
        op.read_subgraph = self.read_subgraph
        arguments = [tensor.data if tensor and self.is_parameter(at) else tensor for at, tensor in enumerate(own)]
        with np.errstate(all="ignore"):
            given = self.translation.function(op, *arguments, **self.attributes)
        results = [given] if isinstance(given, Tensor) else [*given]
        require(len(results) >= len(op.outs), f"it has {len(op.outs)} outputs, where it gives {len(results)}")
        named = [result for result, out in zip(results, op.outs, strict=False) if out]
        assert None not in named
        return [*filter(None, named)]

    def _folded(self, operands: Sequence[Tensor | None], is_late: bool) -> tuple[list[Node], list[Tensor]]:
        """The group on its quantized operands."""
        translation = self.translation
        decline_unless(translation.folds or translation.moves, "it has no integer form")
        op = self._operation(self.result_types(operands), is_late)
        op.is_group = True
        op.clamp = self.clamp
        views = self._views(op, operands)
        if not translation.has_weights:
            numbers = [x for at, x in enumerate(views) if x and (at in self.dequantized or x.is_float)]
            parameters = [x for at, x in enumerate(views) if x and self.is_parameter(at)]
            values = [x for x in numbers if x not in parameters]
            decline_unless(self.quantized and are_narrow(*values, *self.quantized), "not all have one scale")
            decline_unless(translation.folds or self._keeps_quantization(views), "their scales differ")
            views = [_real_constant(x) if x in parameters and x else x for x in views]
        results = self._results(op, views)
        decline_unless(op.clamp == NO_CLAMP, "no node takes its activation")
        for position, out in enumerate(self.quantized):
            if not results[position].has_type_of(out):
                converted = out.blank().shaped(results[position].dims)
                op.add(Node("convert", (results[position],), (converted,), {}, self.origin, group=Group(False)))
                results[position] = converted
        for node in op.nodes if self.quantized else ():
            if OPERATORS[node.op].family is None:  # it computes nothing, so the mark only tells a writer its form
                node.group = node.group or Group()
        return op.nodes, results

    def _as_written(self, operands: Sequence[Tensor | None], is_late: bool) -> tuple[list[Node], list[Tensor]]:
        op = self._operation(self._written_types(operands), is_late)
        views = self._views(op, operands)
        results = self._results(op, [op.real(x) if x and at in self.dequantized else x for at, x in enumerate(views)])
        if self.clamp != NO_CLAMP:
            results = [op.apply("clamp", results[0], clamp=self.clamp)]
        for position, out in enumerate(self.quantized):
            results[position] = op.apply("convert", results[position], like=out)
        return op.nodes, results


def _real_constant(parameter: Tensor) -> Tensor:
    return Tensor.constant(dequantize(parameter)) if parameter.is_quantized else parameter


@dataclass(eq=False, repr=False)
class LateCall(LateTranslation):
    """A call whose translation needs shapes or values that the file does not hold."""

    call: Call
    profile = PROFILE

    def is_parameter(self, position: int) -> bool:
        return self.call.is_parameter(position)

    @property
    def holds_subgraphs(self) -> bool:
        return bool(subgraphs(self.call.node))

    def nodes(self, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> list[Node]:
        with located(self.call.origin):
            try:
                nodes, results = self.call.translate(operands, is_late=True)
            except UnsupportedError as error:
                raise UnsupportedError(f"it is not supported with {error.problem}") from None
        return writing(nodes, zip(results, outs, strict=True), self.call.origin)

    def __repr__(self) -> str:
        return self.call.origin.kind
