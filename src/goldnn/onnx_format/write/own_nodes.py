"""Writing an operator as the very node that its model had. The graph has such a one as `deferred`."""

from collections.abc import Sequence
from functools import partial

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Tensor
from goldnn.onnx_format.protos import domain_of, text
from goldnn.onnx_format.read.call import Call, LateCall
from goldnn.onnx_format.write.records import Operation, Value
from goldnn.onnx_format.write.writer import Writer, rewrites
from goldnn.ops.values import NO_CLAMP
from goldnn.writing import float32


@rewrites("deferred")
def _deferred(writer: Writer, node: Node) -> None:
    late = node.attributes["translation"]
    if not isinstance(late, LateCall):
        raise UnsupportedError("ONNX needs a shape or value that it gets only at run time")
    _write_call(writer, late.call, node.inputs, node.outputs)


def _write_call(writer: Writer, call: Call, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> None:
    """With the conversions, the bias and the activation of its group, if it is one."""
    reals = [*operands]
    for position, quantization in call.dequantized.items():
        stored = operands[position]
        assert stored is not None
        viewed = Tensor(stored.element, stored.dims, quantization, name=stored.name)
        writer.derive(viewed, stored, partial(writer.value, stored))
        reals[position] = writer.apply("convert", viewed, out=float32().shaped(stored.dims))
    results = [float32().shaped(out.dims) for out in outs] if call.quantized else outs
    count = len(call.node.input)
    _emit(writer, call, reals[:count], reals[len(reals) - len(call.scope) :], results)
    for result, out in zip(results, outs, strict=True) if call.quantized else ():
        for bias in reals[count : len(reals) - len(call.scope)]:
            result = writer.apply("add", result, bias)
        clamped = result if call.clamp == NO_CLAMP else writer.apply("clamp", result, clamp=call.clamp)
        writer.apply("convert", clamped, out=out)


def _emit(
    writer: Writer, call: Call, inputs: Sequence[Tensor | None], scope: Sequence[Tensor | None], outs: Sequence[Tensor]
) -> None:
    named = iter(outs)
    results = [next(named) if name else None for name in call.node.output]
    operation = Operation(
        ".".join(filter(None, [domain_of(call.node), text(call.node.op_type)])),
        [writer.value(tensor) if tensor else None for tensor in inputs],
        [Value(tensor.element) if tensor else None for tensor in results],
        {text(attribute.name): attribute for attribute in call.node.attribute},
        opset=0 if domain_of(call.node) else call.opset,
        scope={name: writer.value(tensor) for name, tensor in zip(call.scope, scope, strict=True) if tensor},
    )
    writer.append(operation)
    for tensor, value in zip(results, operation.outputs, strict=True):
        if tensor and value and tensor.value is None:
            writer.define(tensor, value)
