"""Validating a model's data flow, and sorting its operations topologically."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from goldnn.errors import ModelError, require
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.nnapi.operand import Operand
from goldnn.nnapi.operation import Call


def run_order(
    operands: Sequence[Operand], calls: Sequence[Call], inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> Sequence[Call]:
    """Check that each operand has exactly one source, and put each call after those that it reads."""
    require(calls, "it has no operations")
    require(outputs, "it has no outputs", fix="name them with identify_inputs_and_outputs")
    given = set(inputs)
    writers = _writers(calls)
    for operand in operands:
        _check_source(operand, operand in given, writers.get(operand))
    for operand in outputs:
        if operand not in writers:
            raise ModelError("it is an output, but no operation writes it").at(operand)

    sources = {call: [writers[operand] for operand in call.inputs if operand in writers] for call in calls}
    if all(source.origin.index < call.origin.index for call in calls for source in sources[call]):
        return calls
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise ModelError(f"it has a cycle: {' feeds '.join(str(call.origin) for call in error.args[1])}") from None


def _writers(calls: Sequence[Call]) -> dict[Operand, Call]:
    writers: dict[Operand, Call] = {}
    for call in calls:
        for operand in call.outputs:
            if operand in writers:
                raise ModelError(f"it is written twice, by {writers[operand].origin} and {call.origin}").at(operand)
            writers[operand] = call
    return writers


def _check_source(operand: Operand, is_input: bool, writer: Call | None) -> None:
    if operand.type is Type.TENSOR_QUANT8_SYMM_PER_CHANNEL and operand.per_channel is None:
        raise ModelError("it has no scales", fix="use set_operand_symm_per_channel_quant_params").at(operand)
    if operand.type is Type.MODEL and operand.subgraph is None:
        raise ModelError("it refers to no model", fix="use set_operand_value_from_model").at(operand)
    sources = []
    if is_input:
        sources.append("is an input of the model")
    if operand.is_set:
        sources.append("has been given a value")
    if writer:
        sources.append(f"is written by {writer.origin}")
    if len(sources) > 1:
        raise ModelError(f"it {sources[0]}, but also {sources[1]}").at(operand)
    if not sources:
        raise ModelError("it is never written", fix="give it a value, or make it an input or a result").at(operand)
