"""The plain recurrent layer and the gated recurrent unit. Both give the sequence of states, then the last state."""

from collections.abc import Sequence

from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import require_shape
from goldnn.ops.composition import Composer, composite
from goldnn.ops.recurrent.recurrence import Activation, FloatSteps, Timeline, given, initial_state, require_floats


def _layer_shapes(
    x: Tensor, state: Tensor | None, weights: Tensor, recurrent: Tensor, *biases: Tensor | None, time_major: bool
) -> list[Shape]:
    timeline = Timeline.of(x, time_major)
    require_floats(x)
    require_shape(weights, "weights", None, x.shape[-1])
    units = weights.shape[0]
    require_shape(recurrent, "recurrent weights", units, units)
    for bias in filter(None, map(given, biases)):
        require_shape(bias, "bias", units)
    if state:
        require_shape(state, "state", timeline.batch, units)
    return [(*timeline.leading, units), (timeline.batch, units)]


def _rnn_shapes(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    aux: Tensor | None = None,
    aux_weights: Tensor | None = None,
    *,
    time_major: bool,
) -> list[Shape]:
    shapes = _layer_shapes(x, state, weights, recurrent, bias, time_major=time_major)
    if aux_weights := given(aux_weights):
        require(given(aux), "it has auxiliary weights, but no auxiliary input")
        require_shape(aux_weights, "auxiliary weights", weights.shape[0], None)
        require_shape(aux or x, "auxiliary input", *x.shape[:-1], aux_weights.shape[1])
    return shapes


@composite(_rnn_shapes)
def rnn(
    net: Composer,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    state: Tensor | None,
    aux: Tensor | None = None,
    aux_weights: Tensor | None = None,
    *,
    outs: tuple[Tensor, ...],
    activation: Activation,
    time_major: bool = False,
    reverse: bool = False,
    asymmetric_inputs: bool = False,
) -> list[Tensor]:
    """state = activation(weights x + aux_weights aux + bias + recurrent state)"""
    timeline = Timeline.of(x, time_major)
    floats = FloatSteps(net, asymmetric_inputs)
    aux = aux and given(aux_weights) and timeline.rows(net, aux)
    driven = floats.affine([(timeline.rows(net, x), weights), (aux, aux_weights)], given(bias))

    def step(now: Sequence[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
        return [floats.activate(floats.sum(now[0], floats.linear(states[0], recurrent)), activation)]

    first = net.convert(initial_state(net, state, timeline.batch, weights.shape[0]))
    return floats.results(timeline.walk(net, step, [driven], [first], reverse), outs)


def _gru_shapes(x: Tensor, state: Tensor | None, *parameters: Tensor | None, time_major: bool) -> list[Shape]:
    matrices = [matrix for matrix in parameters[:6] if matrix]
    require(len(matrices) == 6 and len(parameters) == 12, "it needs 6 matrices of weights, then 6 optional biases")
    shapes = [
        _layer_shapes(x, state, *matrices[gate::3], *parameters[6 + gate :: 3], time_major=time_major)
        for gate in range(3)
    ]
    require(shapes[0] == shapes[1] == shapes[2], "its gates differ in their numbers of units")
    return shapes[0]


@composite(_gru_shapes)
def gru(
    net: Composer,
    x: Tensor,
    state: Tensor | None,
    *parameters: Tensor | None,
    outs: tuple[Tensor, ...],
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    reset_after: bool = True,
    time_major: bool = False,
) -> list[Tensor]:
    """The parameters are input weights, recurrent weights, biases and recurrent biases, each for the update gate, the
    reset gate and the candidate. `reset_after` resets the candidate's recurrent product, and otherwise its operand.
    """
    update, reset, candidate = range(3)
    timeline = Timeline.of(x, time_major)
    floats = FloatSteps(net)
    matrices = [matrix for matrix in parameters[:6] if matrix]
    biases = parameters[6:]
    rows = timeline.rows(net, x)
    driven = [floats.linear(rows, matrices[gate], biases[gate]) for gate in range(3)]

    def fed_back(gate: int, value: Tensor) -> Tensor:
        return floats.linear(value, matrices[3 + gate], biases[3 + gate])

    def step(now: Sequence[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
        (state,) = states
        kept, heard = (
            floats.activate(floats.sum(now[gate], fed_back(gate, state)), gate_activation) for gate in (update, reset)
        )
        if reset_after:
            memory = floats.product(heard, fed_back(candidate, state))
        else:
            memory = fed_back(candidate, floats.product(heard, state))
        fresh = floats.activate(floats.sum(now[candidate], memory), activation)
        return [floats.sum(floats.product(kept, state), floats.product(floats.complement(kept), fresh))]

    first = net.convert(initial_state(net, state, timeline.batch, matrices[0].shape[0]))
    return floats.results(timeline.walk(net, step, driven, [first]), outs)
