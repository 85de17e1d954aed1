"""Writing how a model's inputs are normalized, so that an image gives the copy the same values."""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Normalization, Tensor
from goldnn.tflite.flat import Record, serialize
from goldnn.tflite.metadata import METADATA_IDENTIFIER, NORMALIZATION_OPTIONS


def metadata_bytes(inputs: Sequence[Tensor]) -> Array | None:
    """None if no input has a normalization. A damaged one is written with no numbers, and so stays useless."""
    if not any(tensor.normalization for tensor in inputs):
        return None
    tensors = [Record("TensorMetadata", {"process_units": _units(tensor.normalization)}) for tensor in inputs]
    subgraph = Record("SubGraphMetadata", {"input_tensor_metadata": tensors})
    root = Record("ModelMetadata", {"subgraph_metadata": [subgraph]})
    return np.frombuffer(serialize(root, METADATA_IDENTIFIER), np.uint8)


def _units(normalization: Normalization | None) -> list[Record]:
    if normalization is None:
        return []
    numbers = {"mean": np.array(normalization.mean, np.float32), "std": np.array(normalization.std, np.float32)}
    options = Record("NormalizationOptions", numbers)
    return [Record("ProcessUnit", {"options_type": NORMALIZATION_OPTIONS, "options": options})]
