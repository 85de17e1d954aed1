"""A layer's *tail*: the elementwise nodes after it, computed in its epilogue while its results are in registers.

A tail of bytes is a table. One of whole sums is traced, and its constants become parameters of the epilogue,
with a value for each channel. So layers whose tails differ only in their scales still share a kernel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels.epilogue import LANE_BYTES, OPERAND, TABLE_OFFSET, Formula
from goldnn.native.layout import Encoding
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.quantizing import quantizing_ending
from goldnn.native.lowering.shortcuts import table_entries
from goldnn.native.lowering.tracing import compute, formula_length
from goldnn.native.rewrites.essence import essence
from goldnn.native.rewrites.groups import ELEMENTWISE, group, is_byte, originals
from goldnn.native.targets import Target
from goldnn.ops.values import NO_CLAMP
from goldnn.passes.matching import Declined, decline_unless

_MAX_FORMULA_LENGTH = 40
"""Instructions. A longer formula is quicker in a kernel of its own, which interleaves several vectors."""
_BYTE_VALUES = 256
_MAX_TABLE_REGISTERS = 4


def parts_of(fused: Node) -> tuple[Node, Node]:
    """The layer, and its tail as a group."""
    layer, *others = originals(fused)
    return layer, group(ELEMENTWISE, *others)


def check_tail(target: Target, layer: Node, tail: Node) -> None:
    """Decline what is quicker in a kernel of its own."""
    if is_byte(layer.outputs[0]):
        has_room = _MAX_TABLE_REGISTERS * target.vector_bytes >= _BYTE_VALUES
        decline_unless(target.looks_up_quickly and has_room, "its table does not fit in registers")
    else:
        decline_unless(formula_length(tail, target) <= _MAX_FORMULA_LENGTH, "its formula is too long")


def with_tail(target: Target, epilogue: Epilogue, layer: Node, tail: Node) -> Epilogue:
    """`epilogue` is that of the layer alone."""
    between = layer.outputs[0]
    encoding = Encoding.for_dot(tail.outputs[0], target)
    if is_byte(between):
        entries = table_entries(tail, between, epilogue.encoding, encoding)
        limits = np.concatenate([np.resize(epilogue.limits.view(np.uint8), TABLE_OFFSET), entries])
        return Epilogue(replace(epilogue.spec, looks_up=True), encoding, epilogue.parameters, limits)

    decline_unless(epilogue.spec.method == "none" and len(epilogue.parameters) == 1, "it rescales its sums")
    decline_unless(layer.attributes.get("clamp", NO_CLAMP) == NO_CLAMP, "it clamps its sums")
    nodes = originals(tail)
    if ending := quantizing_ending(nodes, encoding):
        nodes = ending.before
        closing = ending.epilogue
    else:
        closing = replace(Epilogue.unscaled(encoding.dtype, np.zeros(0)), encoding=encoding)
    closing = closing.with_parameters({"start": epilogue.parameters["start"].astype(np.int32)})
    if not nodes:
        return closing
    formula, constants = _formula(target, nodes, between, Encoding(np.dtype(np.float32)) if ending else encoding)
    return replace(closing, spec=replace(closing.spec, formula=formula)).with_parameters(constants)


def _formula(target: Target, nodes: Sequence[Node], x: Tensor, result: Encoding) -> tuple[Formula, dict[str, Array]]:
    """A function of `x`, and its parameters. Single numbers stay in the code, unless they are a layer's scales."""
    constants = [
        tensor
        for node in nodes
        for tensor in node.operands
        if tensor.value is not None and (tensor.size > 1 or node.op == "formula")
    ]
    stand_ins = {tensor: tensor.blank().shaped(tensor.shape) for tensor in constants}
    names = {stand_in: f"{OPERAND}{number}" for number, stand_in in enumerate(stand_ins.values())}
    traced = group(ELEMENTWISE, *(node.rewired(stand_ins) for node in nodes))
    decline_unless(all(tensor.dtype.itemsize >= LANE_BYTES for tensor in constants), "a constant is narrow")

    def emit(sums: Value, parameters: Mapping[str, Value]) -> Value:
        target.equip(sums.function)
        operands = {tensor: parameters[name] for tensor, name in names.items()}
        value = compute(traced, {x: sums, **operands}, sums.function)
        decline_unless(isinstance(value, Value), "its result does not depend on its operands")
        encoded: Value = result.encode(value)
        return encoded

    key = essence(traced), result
    try:
        hash(key)
    except TypeError:
        raise Declined("no cache of kernels could keep it") from None
    name = "+".join(dict.fromkeys(node.op for node in nodes))
    parameters = {names[stand_in]: tensor.data.reshape(-1) for tensor, stand_in in stand_ins.items()}
    return Formula(name, key, emit), parameters
