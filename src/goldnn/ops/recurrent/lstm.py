"""Long short-term memory: the walk along the sequence, and the float cell."""

from dataclasses import dataclass

from goldnn.arithmetic import Rule
from goldnn.graph import Quantization, Shape, Tensor
from goldnn.ops.chunks import Recurrence
from goldnn.ops.composition import Composer, composite
from goldnn.ops.recurrent.lstm_integer import IntegerCell, check_integer_operands
from goldnn.ops.recurrent.lstm_operands import AUX, STATES, Gate, LstmOperands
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


@composite(
    _lstm_shapes, family="lstm", recurrence=Recurrence(sequences=(0, AUX), states=(STATES.start, STATES.start + 1))
)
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
    floats = FloatSteps(net, asymmetric_inputs)
    unit: FloatCell | IntegerCell
    if x.is_float:
        unit = FloatCell(floats, layer, activation, gate_activation, cell_clip, projection_clip)
    else:
        unit = IntegerCell(net, layer, hidden, rule, cell_clip, projection_clip, gate_scales, unprojected)
    rows = timeline.rows(net, x)
    aux_rows = layer.aux and timeline.rows(net, layer.aux)
    driven = {name: unit.drive(gate, rows, aux_rows) for name, gate in layer.gates.items()}

    def gate(name: str, step: int) -> Tensor:
        return unit.gate(layer.gates[name], timeline.at(net, driven[name], step), hidden, cell)

    outputs = {}
    for step in timeline.order(reverse):
        admit = gate("input", step) if "input" in layer.gates else None
        cell = unit.remember(cell, gate("forget", step), gate("cell", step), admit)
        hidden = outputs[step] = unit.emit(cell, gate("output", step))
    finals = [net.reshape(new, (old or new).shape) for new, old in [(hidden, layer.hidden), (cell, layer.cell)]]
    results = [timeline.sequence(net, outputs), *finals]
    return floats.results(results, outs) if x.is_float else results
