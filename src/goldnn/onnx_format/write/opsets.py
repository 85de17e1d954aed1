"""Fitting an operation to an opset. The rows write the forms that opset 19 has, and all later ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx

from goldnn.errors import UnsupportedError
from goldnn.graph import ElementType
from goldnn.onnx_format.write.records import USUAL_OPSET, Operation, Value, type_code

_ONE_AXIS_SOFTMAX = 13
"""Before it, a softmax takes all the axes from its own on."""
_OPTIONAL_RESIZE_INPUTS = 13
_ONCE_ATTRIBUTES = ("axes", "split")
"""Each became its operators' second input at some time."""


def fitted(operation: Operation, opset: int | None) -> Operation:
    """In the form of this opset. With none, for the first that has it from the usual one on, since toolchains lag."""
    if operation.domain or operation.opset:
        return operation
    for version in [opset] if opset else range(USUAL_OPSET, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(operation.kind, version) and _is_defined(formed := _in_form_of(operation, version), version):
            return replace(formed, opset=version)
    types = dict.fromkeys(value.element.name for value in (*operation.inputs, *operation.outputs) if value)
    where = f"opset {opset}" if opset else "ONNX"
    raise UnsupportedError(f"{where} has no such {operation.kind} on {' and '.join(types)}").at(operation.origin or "")


def _in_form_of(operation: Operation, opset: int) -> Operation:
    if opset >= USUAL_OPSET:
        return operation
    known = onnx.defs.get_schema(operation.kind, opset).attributes
    inputs = [*operation.inputs]
    attributes = {**operation.attributes}
    listed = inputs[1] if len(inputs) > 1 else None
    for name in _ONCE_ATTRIBUTES:
        if name in known and listed and listed.data is not None and operation.kind not in ("Resize", "Pad"):
            attributes[name] = listed.data.tolist()
            del inputs[1]
    if "num_outputs" not in known:  # the parts were equal without it
        attributes.pop("num_outputs", None)
    if operation.kind == "Resize" and opset < _OPTIONAL_RESIZE_INPUTS:
        inputs = [value or Value(ElementType.of(np.float32), np.zeros(0, np.float32)) for value in inputs]
    return replace(operation, inputs=inputs, attributes=attributes)


def _is_defined(operation: Operation, opset: int) -> bool:
    if operation.kind.endswith("Softmax") and opset < _ONE_AXIS_SOFTMAX and operation.attributes["axis"] != -1:
        return False
    inputs, outputs = (tuple(each and each.element for each in side) for side in (operation.inputs, operation.outputs))
    return _schema_admits(operation.kind, opset, inputs, outputs, frozenset(operation.attributes))


@cache
def _schema_admits(
    kind: str,
    opset: int,
    inputs: Sequence[ElementType | None],
    outputs: Sequence[ElementType | None],
    attributes: frozenset[str],
) -> bool:
    schema = onnx.defs.get_schema(kind, opset)
    bound: dict[str, str] = {}
    for parameters, elements in ((schema.inputs, inputs), (schema.outputs, outputs)):
        for position, element in enumerate(elements):
            if element is not None:
                parameter = parameters[min(position, len(parameters) - 1)]
                spelled = f"tensor({onnx.TensorProto.DataType.Name(type_code(element)).lower()})"
                if spelled not in parameter.types or bound.setdefault(parameter.type_str, spelled) != spelled:
                    return False
    return not any(inputs[schema.max_input :]) and attributes <= schema.attributes.keys()
