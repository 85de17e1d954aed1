"""Writing an operator whose translation waits for a run: as the node that the model had."""

from collections.abc import Mapping, Sequence
from functools import partial

import onnx
from onnx import helper, version_converter

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Tensor
from goldnn.onnx_format import protos
from goldnn.onnx_format.read.call import Call, LateCall
from goldnn.onnx_format.write.records import OPSETS, Value, type_code
from goldnn.onnx_format.write.writer import Writer, rewrites
from goldnn.ops.values import NO_CLAMP
from goldnn.writing import float32


@rewrites("deferred")
def _deferred(writer: Writer, node: Node) -> None:
    """With the conversions and the activation of its group, if it is one."""
    late = node.attributes["translation"]
    if not isinstance(late, LateCall) or protos.subgraphs(late.call.node):
        raise UnsupportedError("ONNX needs a shape or value that it gets only at run time")
    call = late.call
    operands = [*node.inputs]
    for position, quantization in call.dequantized.items():
        stored = operands[position]
        assert stored is not None
        viewed = Tensor(stored.element, stored.dims, quantization)
        writer.derive(viewed, stored, partial(writer.value, stored))
        operands[position] = writer.apply("convert", viewed, out=float32().shaped(stored.dims))
    results = [float32().shaped(out.dims) for out in node.outputs] if call.quantized else node.outputs
    _as_its_own(writer, call, operands, results)
    for result, out in zip(results, node.outputs, strict=True):
        if call.quantized:
            clamped = result if call.clamp == NO_CLAMP else writer.apply("clamp", result, clamp=call.clamp)
            writer.apply("convert", clamped, out=out)


def _as_its_own(writer: Writer, call: Call, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> None:
    given = {name: tensor for name, tensor in zip(call.node.input, operands, strict=True) if tensor}
    results = dict(zip(filter(None, call.node.output), outs, strict=True))
    graph = _in_first_opset(call, given, results)
    values = {name: writer.value(tensor) for name, tensor in given.items()}
    values |= {proto.name: _constant(proto) for proto in graph.initializer}
    elements = {info.name: protos.declared(info).element for info in (*graph.value_info, *graph.output)}
    for step in graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in step.attribute}
        if step.op_type == "Constant":
            values[step.output[0]] = _constant(attributes["value"])
            continue
        kind = ".".join(filter(None, [protos.domain_of(step), step.op_type]))
        inputs = [*map(values.get, step.input)]
        types = [elements.get(name, outs[0].element) for name in step.output]
        nonempty = {name: value for name, value in attributes.items() if value != []}
        values.update(zip(step.output, writer.emit_many(kind, inputs, types, **nonempty), strict=True))
    for name, out in results.items():
        writer.define(out, values[name])


def _constant(proto: onnx.TensorProto) -> Value:
    tensor = protos.constant(proto)
    return Value(tensor.element, tensor.data)


def _in_first_opset(call: Call, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> onnx.GraphProto:
    """The node alone in a graph. One of an earlier opset may become several."""
    taken, given = (
        [helper.make_tensor_value_info(name, type_code(tensor.element), tensor.dims) for name, tensor in side.items()]
        for side in (inputs, outputs)
    )
    graph = helper.make_graph([call.node], "deferred", taken, given)
    if protos.domain_of(call.node) or call.opset >= OPSETS[0]:
        return graph
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", call.opset)])
    try:
        raised = version_converter.convert_version(model, OPSETS[0])
    except (RuntimeError, version_converter.ConvertError) as error:
        raise UnsupportedError(f"it cannot be raised from opset {call.opset} to {OPSETS[0]}") from error
    return onnx.shape_inference.infer_shapes(raised).graph
