"""Rows for dynamic quantization as a model spells it out."""

from goldnn.graph import Tensor
from goldnn.onnx_format.write.layers import convolve
from goldnn.onnx_format.write.writer import Writer, row
from goldnn.ops.window import Padding, Steps


@row("dynamic_quantize")
def _dynamic_quantize(writer: Writer, x: Tensor, *, outs: tuple[Tensor, ...]) -> None:
    order = writer.home(x)
    stored, *scalars = writer.emit_many("DynamicQuantizeLinear", [writer.value(x, order)], [t.element for t in outs])
    writer.define(outs[0], stored, order)
    for out, value in zip(outs[1:], scalars, strict=True):
        writer.define(out, value)


@row("integer_matmul")
def _integer_matmul(writer: Writer, *operands: Tensor | None, out: Tensor) -> None:
    writer.emit("MatMulInteger", *operands, out=out)


@row("integer_conv")
def _integer_conv(
    writer: Writer,
    x: Tensor,
    weights: Tensor,
    *zero_points: Tensor | None,
    out: Tensor,
    kind: str,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> None:
    convolve(writer, "ConvInteger", kind, x, weights, zero_points, out, stride, dilation, padding)
