"""A model's inputs, outputs and metadata, as onnxruntime describes them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from goldnn.graph.tensor import Dims
from goldnn.session import Session

if TYPE_CHECKING:
    from onnx import ModelProto, ValueInfoProto

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """A free size is its name, or None."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description(NamedTuple):
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    metadata: ModelMetadata


def describe(content: bytes, session: Session) -> Description:
    from onnx import TensorProto  # by now, the session has said so if it is missing

    from goldnn.onnx_format.protos import TYPE_CODES, parse

    model = parse(content)
    declared = {info.name: info for info in (*model.graph.output, *model.graph.input)}
    has_fixed_inputs = all(port.tensor.has_shape for port in session.inputs)
    described = []
    for port in (*session.inputs, *session.outputs):
        type_name = TensorProto.DataType.Name(TYPE_CODES[port.tensor.element]).lower()
        shape = _shape(declared[port.name], port.shape if has_fixed_inputs else None)
        described.append(NodeArg(port.name, f"tensor({type_name})", shape))
    count = len(session.inputs)
    return Description(described[:count], described[count:], _metadata(model))


def _shape(declared: "ValueInfoProto", inferred: Dims) -> list[int | str | None]:
    if inferred is not None and None not in inferred:
        return list(inferred)
    sizes = declared.type.tensor_type.shape.dim
    is_fixed = [size.HasField("dim_value") and size.dim_value >= 0 for size in sizes]
    return [size.dim_value if fixed else size.dim_param or None for size, fixed in zip(sizes, is_fixed, strict=True)]


def _metadata(model: "ModelProto") -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )
