"""Operators that the standard defines as a graph of others. Each is read as that graph, which onnx supplies."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto, defs, helper

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import TYPE_CODES, element_type, walk
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, widened
from goldnn.onnx_format.read.table import Ints, like, translates


def _type_of(operand: Tensor | None) -> bytes:
    proto = helper.make_tensor_type_proto(TYPE_CODES[operand.element], operand.shape) if operand else TypeProto()
    serialized: bytes = proto.SerializeToString()
    return serialized


def _function(schema: Any, node: NodeProto, operands: Sequence[Tensor | None]) -> FunctionProto:
    """onnx's type stubs lack this part of a schema."""
    function: FunctionProto = schema.function_body if schema.has_function else FunctionProto()
    if not schema.has_function:
        types = [*map(_type_of, operands)]
        with suppress(ValueError, RuntimeError):
            function.ParseFromString(schema.get_context_dependent_function(node.SerializeToString(), types))
    require(function.node, "its inputs and attributes contradict each other")
    return function


def _fill_in(body: GraphProto, attributes: dict[str, AttributeProto]) -> None:
    """The steps refer to the operator's attributes by name."""
    for step in (step for graph in walk(body) for step in graph.node):
        for reference in [each for each in step.attribute if each.ref_attr_name]:
            step.attribute.remove(reference)
            if attributes[reference.ref_attr_name].type:
                step.attribute.append(attributes[reference.ref_attr_name])
                step.attribute[-1].name = reference.name


def _steps(op: Operation, operands: Sequence[Tensor | None], **attributes: Any) -> list[Tensor | None]:
    opset = min(op.opset, defs.onnx_opset_version())
    if not defs.has(op.kind, opset, ""):
        raise UnsupportedError(f"opset {op.opset}, in which the package onnx does not define it")
    schema = defs.get_schema(op.kind, opset)
    require(len(op.outs) <= len(schema.outputs), f"it has {len(op.outs)} outputs")
    require(not any(operands[len(schema.inputs) :]), f"it has more inputs than opset {op.opset} allows")
    inputs = [formal.name if operand else "" for formal, operand in zip(schema.inputs, operands, strict=False)]
    outputs = [formal.name if out else "" for formal, out in zip(schema.outputs, op.outs, strict=False)]
    node = helper.make_node(op.kind, inputs, outputs, **attributes)
    require(all(each.name in schema.attributes for each in node.attribute), "it has an attribute of a later opset")
    function = _function(schema, node, operands)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    body = helper.make_graph(function.node, op.kind, [], results)
    defaults = {name: declared.default_value for name, declared in schema.attributes.items()}
    _fill_in(body, defaults | {attribute.name: attribute for attribute in node.attribute})
    around = {name: operand for name, operand in zip(inputs, operands, strict=False) if operand}
    given = iter(op.inline(body, around))
    return [out and next(given) for out in op.outs]


@translates("Attention", gives=like(0, 1, 2, 0))
def attention(
    op: Operation,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int | None = None,
    kv_num_heads: int | None = None,
    left_window_size: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int | None = None,
    right_window_size: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    softmax_precision: int | None = None,
) -> list[Tensor | None]:
    """Half floats are rounded only at the end."""
    operands = [queries, keys, values, mask, past_keys, past_values, lengths]
    results = _steps(
        op,
        [widened(op, x) if x and x.is_float else x for x in operands],
        is_causal=is_causal,
        kv_num_heads=kv_num_heads,
        left_window_size=left_window_size,
        q_num_heads=q_num_heads,
        qk_matmul_output_mode=qk_matmul_output_mode,
        right_window_size=right_window_size,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
    )
    return [result and out and cast_to(op, result, out) for result, out in zip(results, op.outs, strict=True)]


@translates("RotaryEmbedding")
def rotary_embedding(
    op: Operation,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int | None = None,
    num_heads: int | None = None,
    rotary_embedding_dim: int | None = None,
) -> list[Tensor | None]:
    operands = [x, cosines, sines, positions]
    return _steps(op, operands, interleaved=interleaved, num_heads=num_heads, rotary_embedding_dim=rotary_embedding_dim)


@translates("AffineGrid")
def affine_grid(op: Operation, theta: Tensor, size: Array, *, align_corners: int = 0) -> list[Tensor | None]:
    return _steps(op, [theta, Tensor.constant(size)], align_corners=align_corners)


@translates("CenterCropPad")
def center_crop_pad(op: Operation, x: Tensor, shape: Array, *, axes: Ints = ()) -> list[Tensor | None]:
    return _steps(op, [x, Tensor.constant(shape)], axes=axes or None)


def _window_type(_: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    return [Tensor(element_type(attributes.get("output_datatype", TensorProto.FLOAT)))]


@translates("HammingWindow", gives=_window_type)
def hamming_window(
    op: Operation,
    size: Array,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    output_datatype: int = TensorProto.FLOAT,
    periodic: int = 1,
) -> list[Tensor | None]:
    options = {"alpha": alpha, "beta": beta, "output_datatype": output_datatype, "periodic": periodic}
    return _steps(op, [Tensor.constant(size)], **options)


@translates("BlackmanWindow", "HannWindow", gives=_window_type)
def window(
    op: Operation, size: Array, *, output_datatype: int = TensorProto.FLOAT, periodic: int = 1
) -> list[Tensor | None]:
    return _steps(op, [Tensor.constant(size)], output_datatype=output_datatype, periodic=periodic)
