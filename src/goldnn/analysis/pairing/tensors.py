"""Finding each tensor of a quantized model in its float model: by name, and else by structure.

Names shift and operators are fused, so each pair is tried. The quantized model's operator is run in floats, on the
float model's own operands and constants, and must then give the float model's tensor.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from goldnn.analysis.dequantizing import Dequantizer, within
from goldnn.analysis.network import Network, Operator, Values, is_real, key_of
from goldnn.analysis.pairing.constants import ALIKE_DB, by_place, by_value, differing
from goldnn.analysis.ranges import is_lossy, range_of
from goldnn.arithmetic import Array
from goldnn.comparison import ErrorSums
from goldnn.graph import Origin, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.values import NO_CLAMP, Clamp, dequantize

_QUANTIZERS_SUFFIX = re.compile(r"(_(QuantizeLinear|DequantizeLinear)(_Input|_Output)?|_quantized|_u?int(8|16))+$")
_REACH = 12
"""A fused operator, such as a layer normalization, may stand for a chain of so many of the float model's."""
_SCREENED_VALUES = 4096
_TRIED_CANDIDATES = 4
_LEAST_SIZE_TO_RECOGNIZE = 16
"""Smaller constants are alike by chance, unless they are a layer's."""

_SAME_DB = 60
"""Only the order of float sums differs."""
_CLOSE_DB = 20
"""The weights are rounded."""
_TIE_DB = 1


class Pair(NamedTuple):
    """A tensor of the float model."""

    key: int
    name: str
    by: Literal["name", "structure"]


@dataclass
class Pairing:
    tensors: dict[int, Pair] = field(default_factory=dict)
    """By the quantized model's keys."""
    activations: dict[int, Clamp] = field(default_factory=dict)
    """What the float model clamps them to."""
    constants: dict[Origin, dict[int, Array]] = field(default_factory=dict)
    """The float model's values for an operator's constants, by position, where they differ."""


class _Candidate(NamedTuple):
    tensor: Tensor
    operators: Sequence[Operator]
    """The float model's, which lead to it from what the operands are paired with."""
    activation: Clamp
    is_named: bool
    is_parallel: bool
    """The same kind of operator writes it, from the same operands and in the same shape."""
    sqnr: float


def bare_name(tensor: Tensor) -> str:
    """Less what a quantizer appends."""
    return _QUANTIZERS_SUFFIX.sub("", tensor.name)


def pair(own: Network, other: Network, inputs: Mapping[int, int], other_values: Values) -> Pairing:
    """`inputs` gives the float model's key for each of the quantized model's, and `other_values` is one run of it."""
    matcher = _Matcher(own, other, inputs, other_values)
    with np.errstate(all="ignore"):
        for operator in own.operators:
            matcher.add(operator)
    return matcher.pairing


class _Matcher:
    """It takes the quantized model's operators in order."""

    def __init__(self, own: Network, other: Network, inputs: Mapping[int, int], other_values: Values) -> None:
        self.pairing = Pairing()
        self._own = own
        self._other = other
        self._other_values = other_values
        self._dequantizer = Dequantizer(own)
        self._tensors = {key_of(tensor): tensor for tensor in (*other.graph.arguments, *other.results)}
        self._by_name = {tensor.name: key for key, tensor in self._tensors.items() if tensor.name}
        self._values = own.initial_state(dequantize)
        """The float model's where there is a pair, so that no error builds up."""
        other_state = {key_of(state.read) for state in other.graph.state}
        self._anchors = dict.fromkeys(self._values, other_state)
        """For each tensor, the nearest ones of the float model that it comes from."""
        for tensor in own.graph.inputs:
            key = key_of(tensor)
            self._values[key] = other_values[inputs[key]].astype(self._dequantizer.real(tensor).dtype)
            self._anchors[key] = {inputs[key]}

    def add(self, operator: Operator) -> None:
        anchors = {anchor for tensor in operator.inputs for anchor in self._anchors[key_of(tensor)]}
        unclamped = self._run(operator, {}, {key_of(result): NO_CLAMP for result in operator.results})
        for result in operator.results:
            key = key_of(result)
            found = self._counterpart(operator, result, unclamped[key], anchors)
            if found is None:
                self._anchors[key] = anchors
                continue
            other_key = key_of(found.tensor)
            self.pairing.tensors[key] = Pair(other_key, found.tensor.name, "name" if found.is_named else "structure")
            self.pairing.activations[key] = found.activation
            self._values[key] = self._other_values[other_key].reshape(unclamped[key].shape).astype(unclamped[key].dtype)
            self._anchors[key] = {other_key} if operator.computing_nodes else {other_key, *anchors}
        if any(key_of(result) not in self.pairing.tensors for result in operator.results):
            self._go_on_unpaired(operator, anchors)

    def _go_on_unpaired(self, operator: Operator, anchors: set[int]) -> None:
        """Weights are recognized even where the float model does not show their layer's result."""
        readers = [reader for key in sorted(anchors) for reader in self._other.readers.get(key, ())]
        near = by_value(operator, readers)
        least_size = 1 if any(map(contraction_of, operator.nodes)) else _LEAST_SIZE_TO_RECOGNIZE
        telling = {position: value for position, value in near.items() if value.size >= least_size}
        constants = self.pairing.constants.setdefault(operator.origin, differing(operator, telling))
        self._values = self._run(operator, constants, self.pairing.activations) | self._values

    def _run(self, operator: Operator, constants: Mapping[int, Array], activations: Mapping[int, Clamp]) -> Values:
        nodes = self._dequantizer.nodes(operator, constants, activations)
        return self._own.subnetwork(nodes, map(self._dequantizer.real, operator.results), "reference")(self._values)

    def _counterpart(self, operator: Operator, result: Tensor, value: Array, anchors: set[int]) -> _Candidate | None:
        key = key_of(result)
        candidates = _in_order([*self._candidates(operator, result, value, anchors)], value.shape)
        tried = []
        for candidate in candidates[:_TRIED_CANDIDATES]:
            # With another's constants, any product or sum would give that one's result.
            is_telling = candidate.is_named or any(map(contraction_of, operator.nodes))
            placed = by_place(operator, candidate.operators) if candidate.is_parallel and is_telling else {}
            constants = differing(operator, placed | by_value(operator, candidate.operators))
            again = self._run(operator, constants, {key: candidate.activation})[key] if constants else value
            sqnr = self._sqnr(again, candidate.tensor, candidate.activation, again.size)
            tried.append((candidate, constants, sqnr))
            if sqnr >= _SAME_DB:
                self.pairing.constants.setdefault(operator.origin, constants)
                return candidate
        for candidate, constants, sqnr in tried:
            # Where a normalization was folded into a layer, the float model's weights fit worse than its own.
            is_folded = sqnr < candidate.sqnr and candidate.sqnr >= _CLOSE_DB
            # An output has to be somewhere, though constants before it that found no pair leave it inexact.
            is_close_output = result in self._own.scored and sqnr >= _CLOSE_DB
            if is_folded or is_close_output or (candidate.is_named and max(sqnr, candidate.sqnr) >= ALIKE_DB):
                self.pairing.constants.setdefault(operator.origin, constants if sqnr > candidate.sqnr else {})
                return candidate
        return None

    def _candidates(self, operator: Operator, result: Tensor, value: Array, anchors: set[int]) -> Iterator[_Candidate]:
        named = self._namesake(result)
        paths = self._paths(anchors)
        if named is not None and named not in paths:
            paths[named] = [self._other.writers[named]] if named in self._other.writers else []
        for key, operators in paths.items():
            tensor = self._tensors[key]
            shape = self._other_values[key].shape
            if self._other_values[key].size != value.size or is_real(tensor) != is_real(result):
                continue
            if key != named and self._absorbed_activation(result, key):
                continue
            activation = _closing_activation(operators) if is_lossy(result) else NO_CLAMP
            is_parallel = shape == value.shape and _kinds(operators) == _kinds([operator])
            sqnr = self._sqnr(value, tensor, activation, _SCREENED_VALUES)
            yield _Candidate(tensor, operators, activation, key == named, is_parallel, sqnr)

    def _namesake(self, result: Tensor) -> int | None:
        """A quantizer that leaves a ReLU to a range from 0 may keep the name of the ReLU's operand."""
        key = self._by_name.get(result.name, self._by_name.get(bare_name(result)))
        held = range_of(result)
        if key is not None and held and not held.least and (activation := self._absorbed_activation(result, key)):
            return key_of(activation.results[0])
        return key

    def _absorbed_activation(self, result: Tensor, other_key: int) -> Operator | None:
        """The activation that alone reads the float model's tensor, if the quantized model has none after `result`."""
        readers = self._other.readers.get(other_key, ())
        if not is_lossy(result) or any(map(_is_activation, self._own.readers.get(key_of(result), ()))):
            return None
        return readers[0] if len(readers) == 1 and _is_activation(readers[0]) else None

    def _paths(self, anchors: set[int]) -> dict[int, list[Operator]]:
        """The float model's tensors within reach, the nearest first, each with the operators that lead to it."""
        paths: dict[int, list[Operator]] = {key: [] for key in sorted(anchors)}
        level = [*paths]
        for _ in range(_REACH):
            readers = dict.fromkeys(reader for key in level for reader in self._other.readers.get(key, ()))
            level = []
            for reader in readers:
                before = dict.fromkeys(
                    operator for tensor in reader.inputs for operator in paths.get(key_of(tensor), ())
                )
                for key in map(key_of, reader.results):
                    if key not in paths:
                        level.append(key)
                    if key not in anchors:
                        paths[key] = [*before, reader]
        return paths

    def _sqnr(self, value: Array, other: Tensor, activation: Clamp, most_values: int) -> float:
        """The SQNR of some evenly spread values. The stride is odd, so as to meet all channels."""
        stride = value.size // max(most_values, 1) | 1
        own = value.reshape(-1)[::stride]
        clamped = own if activation == NO_CLAMP else own.clip(*activation)
        return ErrorSums.of(clamped, self._other_values[key_of(other)].reshape(-1)[::stride]).sqnr


def _in_order(candidates: Sequence[_Candidate], shape: tuple[int, ...]) -> list[_Candidate]:
    """Those whose values fit best, and then those that only a name or the structure speaks for."""
    best = min(max((each.sqnr for each in candidates), default=0), _SAME_DB)
    enough = max(best - _TIE_DB, ALIKE_DB)
    fitting = [each for each in candidates if each.sqnr >= enough]
    fitting.sort(key=lambda each: (not each.is_named, not each.is_parallel, each.tensor.dims != shape))
    others = [each for each in candidates if (each.is_named or each.is_parallel) and each.sqnr < enough]
    others.sort(key=lambda each: (not each.is_named, -each.sqnr))
    return fitting[: _TRIED_CANDIDATES // 2] + others


def _is_activation(operator: Operator) -> bool:
    return [node.op for node in operator.computing_nodes] == ["clamp"]


def _kinds(operators: Sequence[Operator]) -> list[str]:
    return [node.op for operator in operators for node in operator.computing_nodes if node.op != "clamp"]


def _closing_activation(operators: Sequence[Operator]) -> Clamp:
    clamp = NO_CLAMP
    for node in reversed([node for operator in operators for node in operator.computing_nodes]):
        clamp = within(clamp, node.attributes.get("clamp", NO_CLAMP))
        if node.op != "clamp":
            break
    return clamp
