"""Each of a model's operators as a model of its own, with inputs to give it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from goldnn.arithmetic import Array, Profile
from goldnn.data import random_inputs
from goldnn.diagnose.cutting import submodel
from goldnn.diagnose.dataflow import Dataflow
from goldnn.diagnose.user_operators import UserOperator, user_operators
from goldnn.errors import Error, UnsupportedError
from goldnn.formats import ModelFile, format_for
from goldnn.graph import Graph, Tensor
from goldnn.ops import OPERATORS
from goldnn.session import Port, Session


class SingleOperators:
    """The inputs are the values that the operands have in one run of the model on random data."""

    def __init__(self, graph: Graph, file: ModelFile | None, profile: Profile, seed: int) -> None:
        self._graph = graph
        self._extract = file and file.format.extractor(file.content)
        self.constants = Dataflow(graph).constants
        self.values = _stand_ins(graph, self.constants, seed) | _traced(graph, profile, seed)
        """By index."""
        self._known = {
            tensor: tensor.shaped(self.values[tensor.index].shape)
            for tensor in graph.tensors
            if tensor.index in self.values and tensor not in self.constants
        }

    def alone(self, operator: UserOperator, formats: Collection[str]) -> tuple[ModelFile, list[Array]]:
        """Raises an Error that says why there is no such model."""
        state = {entry.read for entry in self._graph.state}
        if any(t.value is None and t not in state and t.index not in self.values for t in operator.inputs):
            raise UnsupportedError("goldnn cannot work out its operands")
        if not self._extract:
            return self._rewritten(operator, formats)
        operands = [self._known[tensor] for tensor in operator.inputs if tensor in self._known]
        results = [self._known.get(tensor, tensor) for tensor in operator.outputs]
        extract = self._extract(operands, results, [*self._known.values()])
        is_supported = all(node.op in OPERATORS for node in operator.nodes)
        if not (extract and results and is_supported):  # the types of an unsupported operator's results are guesses
            raise UnsupportedError("goldnn cannot work out its operands and results")
        return ModelFile(extract.content), [self.values[tensor.index] for tensor in extract.inputs]

    def _rewritten(self, operator: UserOperator, formats: Collection[str]) -> tuple[ModelFile, list[Array]]:
        """What other operators make of constants becomes a constant, so that only this one is on trial."""
        prepared = [tensor for tensor in operator.inputs if tensor in self.constants and tensor.value is None]
        folded = {tensor: tensor.holding(self.values[tensor.index]) for tensor in prepared}
        nodes = [node.rewired(folded) for node in operator.nodes]
        alone = replace(self._graph, nodes=nodes, outputs=operator.outputs, observed=(), name="")
        part = submodel(alone, [UserOperator(operator.origin, nodes)])
        if not part.outputs:  # it only assigns to a variable
            part = replace(part, outputs=part.inputs)
        inputs = [self.values[tensor.index] for tensor in part.inputs]
        file = ModelFile.of(part.resized(*(array.shape for array in inputs)), formats)
        kinds = [each.origin.kind for each in user_operators(file.graph)]
        if format_for(part, formats).name == part.format and operator.origin.kind not in kinds:
            raise UnsupportedError(f"goldnn would write it as {' and '.join(kinds) or 'a constant'}")
        return file, inputs


def _traced(graph: Graph, profile: Profile, seed: int) -> dict[int | None, Array]:
    """Every tensor that does not follow from an operator that goldnn lacks, unless the run fails."""
    lost: set[Tensor] = set()
    nodes = []
    for node in graph.nodes:
        if node.op in OPERATORS and lost.isdisjoint(node.operands):
            nodes.append(node)
        else:
            lost.update(node.outputs)
    if lost:
        state = [replace(entry, write=entry.read) for entry in graph.state]
        graph = replace(graph, nodes=nodes, outputs=graph.inputs, state=state, signatures={})
    with suppress(Error):
        session = Session(graph, engine="reference", arithmetic=profile)
        return dict(session.trace(*random_inputs(session.inputs, seed)).items())  # type: ignore[arg-type]
    return {}


def _stand_ins(graph: Graph, constants: Collection[Tensor], seed: int) -> dict[int | None, Array]:
    """Random values in the shapes that the file suggests, but none for integers that may be shapes or indexes."""
    ports = [
        Port(tensor.name, tensor.usual_dims, tensor)
        for tensor in graph.tensors
        if tensor.index is not None and tensor not in constants
        if tensor.usual_dims is not None and None not in tensor.usual_dims
        if tensor in graph.inputs or tensor.is_float or tensor.is_quantized
    ]
    return {port.tensor.index: array for port, array in zip(ports, random_inputs(ports, seed), strict=True)}
