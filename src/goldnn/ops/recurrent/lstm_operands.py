"""The operands of `lstm`, by gate, and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldnn.errors import ModelError, require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import require_shape
from goldnn.ops.recurrent.bidirectional import Direction
from goldnn.ops.recurrent.recurrence import Timeline, given

# TFLite and NNAPI share this order. The auxiliary input and its weights follow it.
OPERAND_COUNT = 29
WEIGHTS = slice(1, 5)
RECURRENT = slice(5, 9)
PEEPHOLES = slice(9, 12)
BIASES = slice(12, 16)
PROJECTION = slice(16, 18)
STATES = slice(18, 20)
NORMS = slice(20, 24)
AUX = 24
AUX_WEIGHTS = slice(25, 29)
BIDIRECTIONAL_AUX = 39
GATE_NAMES = ("input", "forget", "cell", "output")


def split_directions(inputs: Sequence[Tensor | None], norms: Sequence[Tensor | None] = ()) -> list[Direction]:
    """The two halves of a bidirectional LSTM's 48 inputs and 8 layer norm weights, whose order all front ends share.

    Their `states` are those that come in.
    """
    parts = inputs[1:35], inputs[35:39], inputs[40:48], norms or [None] * 8
    halves = [(part[: len(part) // 2], part[len(part) // 2 :]) for part in parts]
    return [
        Direction([*weights, *states, *gains], aux_weights, [*filter(None, states)])
        for weights, states, aux_weights, gains in zip(*halves, strict=True)
    ]


@dataclass(frozen=True)
class Gate:
    name: str
    weights: Tensor
    recurrent: Tensor
    peephole: Tensor | None
    bias: Tensor | None
    norm: Tensor | None
    """The gains of a layer normalization. With them, the bias is added after it."""
    aux_weights: Tensor | None


@dataclass(frozen=True)
class LstmOperands:
    x: Tensor
    aux: Tensor | None
    gates: dict[str, Gate]
    """Without an input gate, 1 - forget gate takes its place (CIFG)."""
    projection: Tensor | None
    projection_bias: Tensor | None
    hidden: Tensor | None
    cell: Tensor | None

    @staticmethod
    def of(x: Tensor, *rest: Tensor | None) -> "LstmOperands":
        listed = [x, *rest, *[None] * (OPERAND_COUNT - 1 - len(rest))]
        operands = [*map(given, listed)]
        peepholes = [*operands[PEEPHOLES][:2], None, operands[PEEPHOLES][2]]
        columns: Sequence[Sequence[Tensor | None]] = [
            operands[WEIGHTS],
            operands[RECURRENT],
            peepholes,
            operands[BIASES],
            operands[NORMS],
            operands[AUX_WEIGHTS],
        ]
        gates = {}
        for name, (weights, recurrent, *others) in zip(GATE_NAMES, zip(*columns, strict=True), strict=True):
            if weights and recurrent:
                gates[name] = Gate(name, weights, recurrent, *others)
            elif weights or recurrent or name != "input":
                raise ModelError(f"the {name} gate lacks its {'recurrent ' if weights else ''}weights")
        projection, projection_bias = operands[PROJECTION]
        hidden, cell = listed[STATES]
        aux = operands[AUX] if gates["forget"].aux_weights else None
        return LstmOperands(x, aux, gates, projection, projection_bias, hidden, cell)

    @property
    def units(self) -> int:
        return self.gates["forget"].weights.shape[0]

    @property
    def outputs(self) -> int:
        return self.projection.shape[0] if self.projection else self.units

    def result_shapes(self, time_major: bool) -> list[Shape]:
        """Check that the operands fit each other."""
        timeline = Timeline.of(self.x, time_major)
        self._check_groups()
        self._check_shapes(timeline)
        return [
            (*timeline.leading, self.outputs),
            _state_shape(self.hidden, "output state", timeline.batch, self.outputs),
            _state_shape(self.cell, "cell state", timeline.batch, self.units),
        ]

    def _check_groups(self) -> None:
        """Optional operands come together or not at all."""
        require(self.projection or not self.projection_bias, "it has a projection bias, but no projection weights")
        gates = self.gates.values()
        require(len({gate.norm is None for gate in gates}) == 1, "only some gates have layer norm weights")
        require(len({gate.aux_weights is None for gate in gates}) == 1, "only some gates have auxiliary weights")
        require(self.aux or not self.gates["forget"].aux_weights, "it has auxiliary weights, but no auxiliary input")

    def _check_shapes(self, timeline: Timeline) -> None:
        require_shape(self.gates["forget"].weights, "forget gate's weights", None, None)
        if self.projection:
            require_shape(self.projection, "projection weights", None, None)
        if self.aux:
            require_shape(self.aux, "auxiliary input", *timeline.leading, None)
        units = self.units
        outputs = self.outputs
        expected: list[tuple[Tensor | None, str, tuple[int | None, ...]]] = [
            (self.projection, "projection weights", (outputs, units)),
            (self.projection_bias, "projection bias", (outputs,)),
        ]
        for name, gate in self.gates.items():
            is_diagonal = gate.recurrent.rank == 1 and self.x.is_float and outputs == units
            expected += [
                (gate.weights, f"{name} gate's weights", (units, self.x.shape[-1])),
                (gate.recurrent, f"{name} gate's recurrent weights", (units,) if is_diagonal else (units, outputs)),
                (gate.aux_weights, f"{name} gate's auxiliary weights", (units, (self.aux or self.x).shape[-1])),
                (gate.peephole, f"{name} gate's peephole weights", (units,)),
                (gate.bias, f"{name} gate's bias", (units,)),
                (gate.norm, f"{name} gate's layer norm weights", (units,)),
            ]
        for tensor, role, dims in expected:
            if tensor:
                require_shape(tensor, role, *dims)


def _state_shape(state: Tensor | None, role: str, batch: int, size: int) -> Shape:
    """TFLite takes any shape that has the right number of elements."""
    if state is None:
        return batch, size
    require(state.size == batch * size, f"the {role} of shape {list(state.shape)} is no {batch} rows of {size}")
    return state.shape
