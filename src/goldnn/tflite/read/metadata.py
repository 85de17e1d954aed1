"""How a model's inputs are normalized, from TFLITE_METADATA: a FlatBuffer of its own, in one of the model's buffers."""

import struct
from collections.abc import Callable, Sequence

from flatbuffers.number_types import Uint8Flags, UOffsetTFlags

from goldnn.arithmetic import Array
from goldnn.errors import Error, ModelError
from goldnn.graph import Normalization, Tensor
from goldnn.tflite.flat import Field, File, Table, declare

_NAME = "TFLITE_METADATA"
_IDENTIFIER = b"M001"
_NORMALIZATION_OPTIONS = 1  # in the union of a process unit's options

declare("ModelMetadata", subgraph_metadata=Field(3, UOffsetTFlags, 0))
declare("SubGraphMetadata", input_tensor_metadata=Field(2, UOffsetTFlags, 0))
declare("TensorMetadata", process_units=Field(4, UOffsetTFlags, 0))
declare("ProcessUnit", options_type=Field(0, Uint8Flags, 0), options=Field(1, UOffsetTFlags, 0))
declare("NormalizationOptions", mean=Field(0, UOffsetTFlags, 0), std=Field(1, UOffsetTFlags, 0))


def note_normalizations(model: Table, buffer: Callable[[int], Array], inputs: Sequence[Tensor]) -> None:
    """Set the `normalization` of the main subgraph's inputs. Runtimes never read it, so damage stops nothing."""
    try:
        normalizations = [*map(_normalization, _input_tables(model, buffer))]
    except (Error, struct.error):
        normalizations = [Normalization(damage="it is damaged")] * len(inputs)
    if normalizations and len(normalizations) != len(inputs):
        damage = f"it describes {len(normalizations)} inputs, and the model has {len(inputs)}"
        normalizations = [Normalization(damage=damage)] * len(inputs)
    for tensor, normalization in zip(inputs, normalizations, strict=False):
        tensor.normalization = normalization


def _input_tables(model: Table, buffer: Callable[[int], Array]) -> list[Table]:
    entry = next((entry for entry in model.tables("metadata", "Metadata") if entry.text("name") == _NAME), None)
    if entry is None:
        return []
    content = buffer(entry["buffer"]).tobytes()
    if content[4:8] != _IDENTIFIER:
        raise ModelError("it is no metadata of a known version")
    subgraphs = File(content).root("ModelMetadata").tables("subgraph_metadata", "SubGraphMetadata")
    return subgraphs[0].tables("input_tensor_metadata", "TensorMetadata") if subgraphs else []


def _normalization(tensor: Table) -> Normalization | None:
    units = tensor.tables("process_units", "ProcessUnit")
    normalizing = [unit for unit in units if unit["options_type"] == _NORMALIZATION_OPTIONS]
    if len(normalizing) > 1:
        return Normalization(damage=f"it gives {len(normalizing)} normalizations for one input")
    options = normalizing[0].table("options", "NormalizationOptions") if normalizing else None
    if options is None:
        return None
    mean, std = (tuple(options.array(field, "<f4").tolist()) for field in ("mean", "std"))
    return Normalization(mean, std)
