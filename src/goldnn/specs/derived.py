"""Records that follow from others: with open sizes, with signed types, or with computed outputs."""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph.limits import checked_shape
from goldnn.specs.record import DTYPES, Operand, Record

# Their outputs must have declared shapes, or have no sizes to leave open.
_NEED_SIZES = {"IF", "WHILE", "RANK"}
# They read a stored byte as something other than a real number, or have no signed form.
_UNSIGNED_ONLY = {"CAST", "HASHTABLE_LOOKUP", "LSH_PROJECTION", "PAD_V2", "QUANTIZED_16BIT_LSTM"}


def can_blank_sizes(record: Record) -> bool:
    return not record.expect_failure and _NEED_SIZES.isdisjoint(record.operation_names)


def with_blank_sizes(record: Record) -> Record:
    """The outputs keep only their rank."""

    def blanked(operand: Operand) -> Operand:
        return operand._replace(dims=(0,) * len(operand.dims)) if operand.lifetime == "SUBGRAPH_OUTPUT" else operand

    return record.mapped(blanked)


def signed(record: Record) -> Record | None:
    """A valid unsigned model of one operation, with 128 off its values and zero points. Others have no such form."""
    operations = record.main.operations
    if record.expect_failure or len(operations) != 1 or operations[0].name in _UNSIGNED_ONLY:
        return None
    if all(operand.type != "TENSOR_QUANT8_ASYMM" for operand in record.operands):
        return None

    def shifted(operand: Operand) -> Operand:
        if operand.type != "TENSOR_QUANT8_ASYMM":
            return operand
        data = None if operand.data is None else (operand.data ^ 0x80).view(np.int8)
        return operand._replace(type="TENSOR_QUANT8_ASYMM_SIGNED", zero_point=operand.zero_point - 128, data=data)

    return record.mapped(shifted)


def with_outputs(record: Record, outputs: Sequence[Array]) -> Record:
    """The record, expecting these outputs."""
    operands = list(record.main.operands)
    for number, output in zip(record.main.outputs, outputs, strict=True):
        if not operands[number].ignored:
            operands[number] = operands[number]._replace(dims=output.shape, data=output.ravel())
    return record.with_main(record.main._replace(operands=tuple(operands)))


def with_zero_outputs(record: Record) -> Record:
    """For an example that must fail, whose outputs mean nothing but still need buffers."""
    outputs = (record.main.operands[number] for number in record.main.outputs)
    return with_outputs(record, [np.zeros(checked_shape(output.dims), DTYPES[output.type]) for output in outputs])
