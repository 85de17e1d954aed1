"""Writing a whole graph."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.errors import Error, UnsupportedError, located
from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.file_format import Written
from goldnn.graph.tensor import Dims
from goldnn.onnx_format.read.model import example_dims
from goldnn.onnx_format.read.operation import PROFILE
from goldnn.onnx_format.write.opsets import fitted
from goldnn.onnx_format.write.records import USUAL_OPSET, Port, Value, leading_to, to_bytes
from goldnn.onnx_format.write.writer import Writer
from goldnn.passes import is_unfolded
from goldnn.writing import group_for, inferred_shapes, rounding_difference, with_scaled_bias


def write_model(graph: Graph) -> Written:
    with located(graph.name):
        if graph.state:
            raise UnsupportedError(f"ONNX keeps no state between runs, as {graph.state[0].name!r} needs")
        spelled = graph.as_spelled()
        dims = _dims(graph)
        shaped = {tensor: replace(tensor, dims=dims.get(tensor, tensor.dims)) for tensor in spelled.tensors}
        source = graph.rewired(shaped, graph.nodes)
        writer = Writer(source)
        ports = {tensor: _input(writer, tensor, number) for number, tensor in enumerate(source.inputs)}
        for node in spelled.pruned().nodes:
            writer.translate(_as_written(node, shaped))
        for number, tensor in enumerate(source.outputs):
            ports[tensor] = ports.get(tensor) or _output(writer, tensor, number, ports)
        writer.name_values()
        inputs, outputs = ([ports[tensor] for tensor in side] for side in (source.inputs, source.outputs))
        opset = None if writer.is_foreign else graph.format_version
        operations = [fitted(each, opset) for each in leading_to(writer.operations, (port.value for port in outputs))]
        content = to_bytes(inputs, outputs, operations, opset or USUAL_OPSET)
    signatures = [key for key, entry in graph.signatures.items() if getattr(entry, "graph", None) is not graph]
    omissions = [f"the signature {key!r} is left out: ONNX has one entry point" for key in signatures]
    return Written(content, _rounding_differences(graph, writer.profile), omissions)


def _dims(graph: Graph) -> dict[Tensor, Dims]:
    """What holds on every run. Where sizes are free, the usual ones show only the ranks and a layer's channels."""
    usual = inferred_shapes(graph)
    if all(tensor.has_shape for tensor in graph.inputs):
        return {tensor: usual.get(tensor, tensor.dims) for tensor in graph.tensors}
    if not usual and all(tensor.dims is not None for tensor in graph.inputs):
        with suppress(Error):
            usual = inferred_shapes(graph, [tensor.shaped(example_dims(tensor.dims)) for tensor in graph.inputs])
    dims = {tensor: tensor.dims for tensor in graph.tensors}
    for tensor, shape in usual.items():
        if tensor.dims is None:
            dims[tensor] = (None,) * len(shape)
    for node in graph.nodes:
        if node.op.endswith("conv") and (x := node.operands[0]) in usual:
            dims[x] = (*(dims[x] or ())[:-1], usual[x][-1])
    return dims


def _as_written(node: Node, shaped: Mapping[Tensor, Tensor]) -> Node:
    written = node.group.written if node.group else {}
    node = replace(node, inputs=tuple(tensor and written.get(tensor, tensor) for tensor in node.inputs)).rewired(shaped)
    has_own_scale = node.group and all(bias.quantization and bias.dtype != np.int64 for bias in node.operands[2:3])
    return node if has_own_scale else with_scaled_bias(node)


def _input(writer: Writer, tensor: Tensor, number: int) -> Port:
    value = Value(tensor.element)
    writer.define(tensor, value)
    return Port(value, tensor.dims, tensor.name or f"input_{number}")


def _output(writer: Writer, tensor: Tensor, number: int, ports: Mapping[Tensor, Port]) -> Port:
    """It needs a value that has no other name."""
    value = writer.value(tensor)
    if value.source is None or any(port.value is value for port in ports.values()):
        value = writer.emit("Identity", value)
    dims = tensor.dims
    if dims is None and tensor.nominal_shape is not None:
        dims = (None,) * len(tensor.nominal_shape)
    return Port(value, dims, tensor.name or f"output_{number}")


def _rounding_differences(graph: Graph, profile: Profile) -> list[str]:
    runtime = Profile.of(PROFILE)
    differences = []
    for node in graph.nodes if profile != runtime else ():
        group = group_for(node) if graph.format != "onnx" else node.group
        is_in_float = is_unfolded(replace(node, group=group, rule=None), runtime)
        differences.append(rounding_difference(node, profile, runtime, PROFILE, is_in_float))
    return [*dict.fromkeys(filter(None, differences))]
