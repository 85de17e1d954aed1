"""Some of a file's nodes as a file of their own, exactly as they are written."""

from collections.abc import Mapping, Sequence

from onnx import ModelProto, ValueInfoProto, helper

from goldnn.graph import Tensor
from goldnn.graph.file_format import Extract
from goldnn.onnx_format.protos import TYPE_CODES, names_within, parse, text

_IR_WITH_PLAIN_INITIALIZERS = 4
"""Before it, each initializer also had to be an input."""


class NodeExtractor:
    def __init__(self, content: bytes) -> None:
        self._model = parse(content)
        graph = self._model.graph
        self._writers = {text(name): position for position, node in enumerate(graph.node) for name in node.output}
        self._initializers = {text(initializer.name): initializer for initializer in graph.initializer}

    def __call__(
        self, operands: Sequence[Tensor], results: Sequence[Tensor], known: Sequence[Tensor]
    ) -> Extract | None:
        """Along come the nodes that reading folds away: those of a QDQ group, constants and shape arithmetic."""
        # A group begins with its own DequantizeLinear, even where another node takes that one's floats.
        starts = {tensor.name: tensor for tensor in known if not self._is_dequantized(tensor.name)}
        starts |= {tensor.name: tensor for tensor in operands}
        for tensor in results:
            starts.pop(tensor.name, None)
        positions, sources = self._leading_to([tensor.name for tensor in results], starts)
        if not all(name in starts or name in self._initializers for name in sources):
            return None
        inputs = [starts[name] for name in sources if name in starts]
        graph = helper.make_graph(
            [self._model.graph.node[position] for position in positions],
            "part",
            [*map(_declaration, inputs)],
            [*map(_declaration, results)],
            [self._initializers[name] for name in sources if name not in starts],
        )
        whole = self._model
        part = ModelProto(
            ir_version=max(whole.ir_version, _IR_WITH_PLAIN_INITIALIZERS),
            opset_import=whole.opset_import,
            functions=whole.functions,
            graph=graph,
        )
        return Extract(part.SerializeToString(), inputs)

    def _is_dequantized(self, name: str) -> bool:
        return name in self._writers and self._model.graph.node[self._writers[name]].op_type == "DequantizeLinear"

    def _leading_to(self, names: Sequence[str], starts: Mapping[str, Tensor]) -> tuple[list[int], list[str]]:
        """The positions of the nodes that compute these tensors, and the tensors that they take from elsewhere."""
        positions = set()
        sources: dict[str, None] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in starts or name not in self._writers:
                sources[name] = None
            elif (position := self._writers[name]) not in positions:
                positions.add(position)
                node = self._model.graph.node[position]
                pending += [*map(text, filter(None, node.input)), *names_within(node)]
        return sorted(positions), [*sources]


def _declaration(tensor: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, TYPE_CODES[tensor.element], tensor.dims)
