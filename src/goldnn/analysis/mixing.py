"""The quantized model with some operators left in float.

Such an operator has the float model's weights, where there is one, and its results stay floats. An operator that reads
a float takes it as it is, and keeps its own quantized weights and result. If it has no error of its own, as a reshape
or a max pool has none, it passes the floats on.
"""

from collections.abc import Collection

from goldnn.analysis.baseline import Baseline
from goldnn.analysis.dequantizing import conversion
from goldnn.analysis.network import Operator, Subnetwork
from goldnn.analysis.ranges import is_lossy
from goldnn.graph import Node, Origin, Tensor


def mixed_model(baseline: Baseline, in_float: Collection[Origin], exact: Collection[Origin]) -> Subnetwork:
    """From the stored inputs and the real state, to the real outputs and state."""
    network = baseline.network
    real = baseline.dequantizer.real
    floats = _float_tensors(baseline, in_float, exact)
    nodes = [
        conversion(real(state.read), state.read, None)
        for state in network.graph.state
        if is_lossy(state.read) and state.read not in floats
    ]
    nodes += [conversion(tensor, real(tensor), None) for tensor in network.graph.inputs if is_lossy(tensor)]
    for operator in network.operators:
        results = [*filter(is_lossy, operator.results)]
        if _stays_in_float(operator, in_float, exact, floats):
            nodes += baseline.float_nodes[operator]
            continue
        nodes += _reading_floats(baseline, operator) if floats.intersection(operator.inputs) else operator.executed
        nodes += [conversion(tensor, real(tensor), operator.origin) for tensor in results]
    outputs = [real(tensor) for tensor in network.graph.results if tensor.value is None]
    return network.subnetwork(nodes, outputs)


def _stays_in_float(
    operator: Operator, in_float: Collection[Origin], exact: Collection[Origin], floats: set[Tensor]
) -> bool:
    return operator.origin in in_float or (operator.origin in exact and not floats.isdisjoint(operator.inputs))


def _float_tensors(baseline: Baseline, in_float: Collection[Origin], exact: Collection[Origin]) -> set[Tensor]:
    """The quantized tensors that become floats. State takes them round again."""
    floats: set[Tensor] = set()
    while True:
        count = len(floats)
        for operator in baseline.network.operators:
            if _stays_in_float(operator, in_float, exact, floats):
                floats.update(filter(is_lossy, operator.results))
        floats.update(state.read for state in baseline.network.graph.state if state.write in floats)
        if len(floats) == count:
            return floats


def _reading_floats(baseline: Baseline, operator: Operator) -> list[Node]:
    unrounded = {baseline.dequantizer.real(tensor): tensor for tensor in operator.results if is_lossy(tensor)}
    apart = {real: Tensor(real.dtype, real.dims) for real in unrounded}
    nodes = [node.rewired(apart) for node in baseline.in_floats(operator, {})]
    return [*nodes, *(conversion(apart[real], stored, operator.origin) for real, stored in unrounded.items())]
