"""The float baseline: the quantized model's own graph in floats, with the float model's constants if it is given.

It lines up with the quantized model operator by operator, which the float model need not.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from goldnn.analysis.dequantizing import Dequantizer
from goldnn.analysis.network import Network, Operator, Subnetwork, Values, is_quantized, key_of
from goldnn.analysis.pairing import FloatModel, FloatRun
from goldnn.analysis.samples import Sample
from goldnn.analysis.weights import stored_constants, weights_of
from goldnn.arithmetic import Array, Profile
from goldnn.comparison import ErrorSums
from goldnn.graph import Graph, Node, Shape
from goldnn.ops.values import dequantize
from goldnn.session import Engine


@dataclass(frozen=True)
class Subject:
    """What is analyzed. It is all that a worker needs to make a baseline."""

    graph: Graph
    profile: Profile
    engine: Engine
    float_model: FloatModel | None


class Run(NamedTuple):
    """One run of a sample in floats."""

    inputs: Values
    """As the quantized model stores them."""
    floats: Values
    """Every tensor of the baseline."""
    expected: Values
    """What errors are taken against: the float model's paired tensors, or with no such model the baseline."""


class Baseline:
    """It is compiled for inputs of some shapes."""

    def __init__(self, subject: Subject, shapes: Sequence[Shape]) -> None:
        self.network = network = Network(subject.graph, subject.profile, shapes, subject.engine)
        self.dequantizer = Dequantizer(network)
        other = subject.float_model
        self.pairing = other.pairing if other else None
        self._float_run = FloatRun(other.graph, other.columns, shapes, subject.engine) if other else None
        stored = stored_constants(network)
        self.weights = {
            operator: weights_of(operator, stored.get(operator.origin, []), self.originals(operator))
            for operator in network.operators
        }
        self.quantized_operators = [
            operator for operator in network.operators if is_quantized(operator) or self.originals(operator)
        ]
        self.float_nodes = {
            operator: self.in_floats(operator, self.originals(operator)) for operator in network.operators
        }
        self.subnetworks = {operator: self.compiled([operator]) for operator in network.operators}

    def originals(self, operator: Operator) -> Mapping[int, Array]:
        """The float model's values for the operator's constants, by position."""
        return self.pairing.constants.get(operator.origin, {}) if self.pairing else {}

    def in_floats(self, operator: Operator, constants: Mapping[int, Array]) -> list[Node]:
        return self.dequantizer.nodes(operator, constants, self.pairing.activations if self.pairing else {})

    def compiled(self, operators: Sequence[Operator]) -> Subnetwork:
        """Consecutive operators in floats. It gives those of their results that are needed elsewhere."""
        inside = set(operators)
        given = set(self.network.graph.results)
        results = [
            self.dequantizer.real(tensor)
            for operator in operators
            for tensor in operator.results
            if tensor in given or not inside.issuperset(self.network.readers[key_of(tensor)])
        ]
        return self.network.subnetwork([node for operator in operators for node in self.float_nodes[operator]], results)

    @cached_property
    def blocks(self) -> list[tuple[Sequence[Operator], Subnetwork]]:
        """It is compiled once more, in blocks of about the square root of the number of operators."""
        operators = self.network.operators
        size = math.isqrt(len(operators))
        blocks = (operators[first : first + size] for first in range(0, len(operators), size))
        return [(block, self.compiled(block)) for block in blocks]

    def runs(self, sample: Sample) -> Iterator[Run]:
        keys = [*map(key_of, self.network.graph.inputs)]
        state = self.network.initial_state(dequantize)
        float_traces = self._float_run.traces(sample) if self._float_run else None
        for stored, real in zip(sample.stored, sample.real, strict=True):
            floats = state | dict(zip(keys, real, strict=True))
            for subnetwork in self.subnetworks.values():
                floats |= subnetwork(floats)
            state = self.network.next_state(floats, dequantize)
            expected = self._paired(next(float_traces), floats) if float_traces else floats
            yield Run(dict(zip(keys, stored, strict=True)), floats, expected)

    def _paired(self, trace: Values, floats: Values) -> Values:
        assert self.pairing is not None
        paired = {}
        for key, pair in self.pairing.tensors.items():
            if key in floats and pair.key in trace:
                value = trace[pair.key]
                paired[key] = value.reshape(floats[key].shape) if value.size == floats[key].size else value
        return paired

    def output_errors(self, values: Values, expected: Values) -> tuple[ErrorSums, ...]:
        return tuple(ErrorSums.of(values[key], expected[key]) for key in map(key_of, self.network.scored))
