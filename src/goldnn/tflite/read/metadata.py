"""Reading how a model's inputs are normalized."""

import struct
from collections.abc import Callable, Sequence

from goldnn.arithmetic import Array
from goldnn.errors import Error, ModelError
from goldnn.graph import Normalization, Tensor
from goldnn.tflite.flat import File, Table
from goldnn.tflite.metadata import METADATA_IDENTIFIER, METADATA_NAME, NORMALIZATION_OPTIONS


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
    entry = next((entry for entry in model.tables("metadata", "Metadata") if entry.text("name") == METADATA_NAME), None)
    if entry is None:
        return []
    content = buffer(entry["buffer"]).tobytes()
    if content[4:8] != METADATA_IDENTIFIER:
        raise ModelError("it is no metadata of a known version")
    subgraphs = File(content).root("ModelMetadata").tables("subgraph_metadata", "SubGraphMetadata")
    return subgraphs[0].tables("input_tensor_metadata", "TensorMetadata") if subgraphs else []


def _normalization(tensor: Table) -> Normalization | None:
    units = tensor.tables("process_units", "ProcessUnit")
    normalizing = [unit for unit in units if unit["options_type"] == NORMALIZATION_OPTIONS]
    if len(normalizing) > 1:
        return Normalization(damage=f"it gives {len(normalizing)} normalizations for one input")
    options = normalizing[0].table("options", "NormalizationOptions") if normalizing else None
    if options is None:
        return None
    mean, std = (tuple(options.array(field, "<f4").tolist()) for field in ("mean", "std"))
    return Normalization(mean, std)
