"""The user's float model: checking that it is the quantized model's, and running it beside that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from goldnn.analysis.network import Network, Values, is_real, key_of, rounds_values, stored_values, with_keys
from goldnn.analysis.pairing.tensors import Pairing, bare_name, pair
from goldnn.analysis.samples import Sample
from goldnn.analysis.weights import stored_constants, weights_of
from goldnn.arithmetic import Profile
from goldnn.errors import InputError
from goldnn.graph import Graph, Shape, Tensor
from goldnn.graph.tensor import format_dims
from goldnn.passes import validate
from goldnn.session import Engine

_ALONE = "give the float model that it was quantized from, or leave out `float_model`"


@dataclass(frozen=True)
class FloatModel:
    graph: Graph
    columns: Sequence[int]
    """For each of its inputs, the position of the quantized model's."""
    pairing: Pairing

    @staticmethod
    def of(graph: Graph, own: Network, sample: Sample) -> "FloatModel":
        """Pair its tensors with those of `own`, with the help of a sample."""
        validate(graph)
        graph = with_keys(graph)
        columns = _columns(graph, own)
        run = FloatRun(graph, columns, sample.shapes, own.engine)
        if any(rounds_values(operator) for operator in run.network.operators):
            raise InputError("it is quantized, and was given as the float model", _ALONE).at(graph.name)
        inputs = {key_of(own.graph.inputs[column]): key_of(t) for t, column in zip(graph.inputs, columns, strict=True)}
        pairing = pair(own, run.network, inputs, next(run.traces(sample)))
        _check_match(graph, own, pairing)
        return FloatModel(graph, columns, pairing)


class FloatRun:
    """The float model, compiled for inputs of some shapes."""

    def __init__(self, graph: Graph, columns: Sequence[int], shapes: Sequence[Shape], engine: Engine) -> None:
        self.network = Network(graph, Profile.of(graph.profile), [shapes[column] for column in columns], engine)
        self._columns = columns
        self._subnetwork = self.network.subnetwork(self.network.graph.nodes, self.network.results)

    def traces(self, sample: Sample) -> Iterator[Values]:
        """Every tensor of each run."""
        network = self.network
        state = network.initial_state(stored_values)
        for arrays in sample.real:
            inputs = zip(network.graph.inputs, self._columns, strict=True)
            values = state | {key_of(t): arrays[column].astype(t.dtype, copy=False) for t, column in inputs}
            values |= self._subnetwork(values)
            state = network.next_state(values, stored_values)
            yield values


def _mismatch(graph: Graph, own: Network, why: str) -> InputError:
    problem = f"it is not the float form of {own.source.name or 'the model'}: {why}"
    return InputError(problem, _ALONE).at(graph.name)


def _columns(graph: Graph, own: Network) -> list[int]:
    """Inputs go together by name, and the rest in order among those that fit."""
    inputs = own.graph.inputs
    fitting = [[column for column, given in enumerate(inputs) if _takes(tensor, given)] for tensor in graph.inputs]
    columns: dict[int, int] = {}
    for by_name in (True, False):
        for position, tensor in enumerate(graph.inputs):
            free = [column for column in fitting[position] if column not in columns.values()]
            chosen = [column for column in free if not by_name or bare_name(inputs[column]) == bare_name(tensor)]
            if chosen and position not in columns:
                columns[position] = chosen[0]
    if not len(columns) == len(inputs) == len(graph.inputs):
        raise _mismatch(graph, own, f"it takes {_listed(graph.inputs)}, and that takes {_listed(inputs)}")
    return [columns[position] for position in range(len(inputs))]


def _listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.type_name} {format_dims(tensor.dims)}" for tensor in tensors)


def _takes(tensor: Tensor, given: Tensor) -> bool:
    return tensor.admits(given.shape) and (is_real(tensor) or not is_real(given))


def _check_match(graph: Graph, own: Network, pairing: Pairing) -> None:
    """Most layers must have the float model's weights, rounded, or give its results. Every output needs a pair."""
    stored = stored_constants(own)
    agreements = []
    for operator in own.operators:
        weights = weights_of(operator, stored.get(operator.origin, []), pairing.constants.get(operator.origin, {}))
        if weights and weights[0].channel_axis is not None:
            is_found = weights[0].original is not None or key_of(operator.results[0]) in pairing.tensors
            agreements.append(is_found and not weights[0].are_foreign)
    if 2 * sum(agreements) < len(agreements):
        differing = len(agreements) - sum(agreements)
        raise _mismatch(graph, own, f"{differing} of that model's {len(agreements)} layers have other weights")
    for tensor in own.scored:
        if key_of(tensor) not in pairing.tensors:
            raise _mismatch(graph, own, f"it computes nothing like {tensor.label}, which is {format_dims(tensor.dims)}")
