"""A model's file: its opsets, constants and inputs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, defs

from goldnn.errors import Error, UnsupportedError, require
from goldnn.graph import Graph, Origin, Tensor
from goldnn.graph.limits import MAX_NODES
from goldnn.graph.tensor import Dims
from goldnn.onnx_format import protos
from goldnn.onnx_format.protos import text
from goldnn.onnx_format.read.graph import GraphReader, Nesting

LEAST_OPSET = 11
_EXAMPLE_SIZE = 64
"""What a free size other than the batch's is taken to be, only to learn the ranks that follow from it."""


def example_dims(dims: Dims) -> Dims:
    return dims and tuple(size if size is not None else _EXAMPLE_SIZE if axis else 1 for axis, size in enumerate(dims))


def _is_unchanged(kind: str, opset: int) -> bool:
    """Whether the operator means in this early opset what it does in the least supported one."""
    return defs.has(kind, LEAST_OPSET, "") and defs.get_schema(kind, LEAST_OPSET).since_version <= opset


def _opsets(model: ModelProto) -> dict[str, int]:
    opsets = {("" if each.domain == "ai.onnx" else text(each.domain)): each.version for each in model.opset_import}
    require(all(version < 2**31 for version in opsets.values()), "it is damaged: an opset has no version of 32 bits")
    if (opset := opsets.get("", LEAST_OPSET)) >= LEAST_OPSET:
        return opsets
    nodes = (node for graph in protos.walk(model.graph) for node in graph.node if not protos.domain_of(node))
    if not all(_is_unchanged(kind, opset) for kind in {text(node.op_type) for node in nodes}):
        fix = "raise it with onnx.version_converter.convert_version"
        raise UnsupportedError(f"it has opset {opset}, where {LEAST_OPSET} or later is supported", fix)
    return opsets | {"": LEAST_OPSET}


def _with_usual_batch(tensor: Tensor) -> Tensor:
    """Where only the batch is free, one item is the usual case. A model that cannot take one item has none."""
    if tensor.dims and tensor.dims[0] is None and None not in tensor.dims[1:]:
        tensor.nominal_shape = (1, *(size or 0 for size in tensor.dims[1:]))
    return tensor


def _constants(
    graph: GraphProto, content: bytes, indexes: Mapping[str, int]
) -> tuple[dict[str, Tensor], dict[str, UnsupportedError]]:
    """The initializers by name, and why the others cannot be read."""
    constants = {}
    lacking = {}
    views = protos.FileViews(content)
    for initializer in graph.initializer:
        try:
            tensor = views.in_place(protos.constant(initializer))
            constants[tensor.name] = replace(tensor, index=indexes[tensor.name])
        except UnsupportedError as error:
            lacking[text(initializer.name)] = error
    return constants, lacking


def read_model(content: bytes, name: str) -> Graph:
    model = protos.parse(content)
    graph = model.graph
    if len(graph.node) > MAX_NODES:
        raise UnsupportedError(f"its {len(graph.node):,} operators pass the limit of {MAX_NODES:,}")
    if graph.sparse_initializer:
        raise UnsupportedError("it has sparse constants, which are not supported")
    opsets = _opsets(model)
    indexes = protos.tensor_indexes(graph)
    initializers, lacking = _constants(graph, content, indexes)
    model = protos.without_constants(model)
    graph = model.graph
    inputs: list[Tensor] = []
    # An input that has an initializer is a constant, as onnxruntime takes it unless it is fed.
    for info in graph.input:
        if text(info.name) not in initializers and text(info.name) not in lacking:
            try:
                inputs.append(protos.declared(info))
            except UnsupportedError as error:
                lacking[text(info.name)] = error

    def new_reader() -> GraphReader:
        reader = GraphReader(graph, Nesting(opsets), initializers, indexes)
        for tensor_name, error in lacking.items():
            reader.add_missing(
                Origin(len(graph.node), f"a tensor with {error.problem}"), NodeProto(output=[tensor_name])
            )
        return reader

    reader = new_reader()
    if not all(tensor.has_shape for tensor in inputs):
        # Most translations need only ranks. Those are learned by reading once with an example of each free size.
        trial = new_reader()
        with suppress(Error):
            trial.read([tensor.shaped(example_dims(tensor.dims)) for tensor in inputs])
            inputs = [*map(_with_usual_batch, inputs)]
        reader.ranks = trial.ranks
    return replace(reader.read(inputs), name=name)
