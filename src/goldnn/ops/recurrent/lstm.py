"""Long short-term memory: the walk along the sequence, and the float cell."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldnn.arithmetic import Rule
from goldnn.graph import Quantization, Shape, Tensor
from goldnn.ops.composition import Composer, composite
from goldnn.ops.recurrent.lstm_integer import IntegerCell, check_integer_operands
from goldnn.ops.recurrent.lstm_operands import Gate, LstmOperands
from goldnn.ops.recurrent.recurrence import Activation, FloatSteps, Timeline, initial_state


@dataclass(frozen=True)
class FloatCell:
    floats: FloatSteps
    layer: LstmOperands
    activation: Activation
    gate_activation: Activation
    cell_clip: float
    projection_clip: float

    def drive(self, gate: Gate, x: Tensor, aux: Tensor | None) -> Tensor:
        """The share of a gate that does not depend on the state, for all steps at once."""
        return self.floats.affine([(x, gate.weights), (aux, gate.aux_weights)], None if gate.norm else gate.bias)

    def gate(self, gate: Gate, driven: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
        floats = self.floats
        peeped = gate.peephole and floats.product(cell, gate.peephole)
        total = floats.sum(driven, floats.linear(hidden, gate.recurrent), peeped)
        if gate.norm:
            standard = floats.net.apply("normalize", total, axes=(1,), epsilon=1e-8)
            total = floats.sum(floats.product(standard, gate.norm), gate.bias)
        return floats.activate(total, self.activation if gate.name == "cell" else self.gate_activation)

    def remember(self, cell: Tensor, forget: Tensor, candidate: Tensor, admit: Tensor | None) -> Tensor:
        floats = self.floats
        total = floats.sum(floats.product(forget, cell), floats.product(admit or floats.complement(forget), candidate))
        return floats.clip(total, self.cell_clip)

    def emit(self, cell: Tensor, gate: Tensor) -> Tensor:
        floats = self.floats
        layer = self.layer
        hidden = floats.product(gate, floats.activate(cell, self.activation))
        if layer.projection:
            return floats.clip(floats.linear(hidden, layer.projection, layer.projection_bias), self.projection_clip)
        return hidden


def _lstm_shapes(
    x: Tensor, *operands: Tensor | None, time_major: bool, gate_scales: tuple[float, ...] | None
) -> list[Shape]:
    layer = LstmOperands.of(x, *operands)
    shapes = layer.result_shapes(time_major)
    if not x.is_float:
        check_integer_operands(layer, gate_scales)
    return shapes


@composite(_lstm_shapes, family="lstm")
def lstm(
    net: Composer,
    x: Tensor,
    *operands: Tensor | None,
    outs: tuple[Tensor, ...],
    rule: Rule,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    time_major: bool = False,
    reverse: bool = False,
    asymmetric_inputs: bool = False,
    shares_range: bool = False,
    gate_scales: tuple[float, ...] | None = None,
    unprojected: Quantization | None = None,
) -> list[Tensor]:
    """Gives the sequence of outputs, the last output and the last cell state. A clip of 0 is none.

    An integer layer always uses tanh and sigmoid. Its `gate_scales` are those of the four gates before their layer
    normalization, and `unprojected` is the quantization of its output before any projection.
    """
    layer = LstmOperands.of(x, *operands)
    timeline = Timeline.of(x, time_major)
    hidden = initial_state(net, layer.hidden, timeline.batch, layer.outputs)
    cell = initial_state(net, layer.cell, timeline.batch, layer.units)
    floats = FloatSteps(net, asymmetric_inputs, shares_range)
    unit: FloatCell | IntegerCell
    if x.is_float:
        hidden, cell = map(net.convert, (hidden, cell))
        unit = FloatCell(floats, layer, activation, gate_activation, cell_clip, projection_clip)
    else:
        unit = IntegerCell(net, layer, hidden, rule, cell_clip, projection_clip, gate_scales, unprojected)
    rows = timeline.rows(net, x)
    aux_rows = layer.aux and timeline.rows(net, layer.aux)
    driven = [unit.drive(gate, rows, aux_rows) for gate in layer.gates.values()]

    def step(now: Sequence[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
        hidden, cell = states
        driving = dict(zip(layer.gates, now, strict=True))

        def gate(name: str, cell: Tensor) -> Tensor:
            return unit.gate(layer.gates[name], driving[name], hidden, cell)

        admit = gate("input", cell) if "input" in layer.gates else None
        cell = unit.remember(cell, gate("forget", cell), gate("cell", cell), admit)
        return [unit.emit(cell, gate("output", cell)), cell]

    sequence, *lasts = timeline.walk(net, step, driven, [hidden, cell], reverse)
    finals = [net.reshape(new, (old or new).shape) for new, old in zip(lasts, (layer.hidden, layer.cell), strict=True)]
    return floats.results([sequence, *finals], outs) if x.is_float else [sequence, *finals]
