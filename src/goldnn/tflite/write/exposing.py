"""Making a .tflite model's inner tensors its outputs."""

import struct
from collections.abc import Sequence

import tflite

from goldnn.errors import InputError, ModelError

_OUTPUTS_SLOT = 8  # where a SubGraph's vtable has its third field


def expose(model: bytes, indexes: Sequence[int]) -> bytes:
    """A copy whose outputs are the tensors with these indexes. Nothing else in the file moves or changes."""
    subgraph = tflite.Model.GetRootAs(model).Subgraphs(0)
    if outside := [index for index in indexes if not 0 <= index < subgraph.TensorsLength()]:
        raise InputError(f"there is no tensor {outside[0]} among the model's {subgraph.TensorsLength()}")
    if not (offset := subgraph._tab.Offset(_OUTPUTS_SLOT)):
        raise ModelError("it has no outputs")
    # A flatbuffer's references point forward, so the field can be aimed at a new vector at the end of the file.
    field = subgraph._tab.Pos + offset
    copy = bytearray(model + bytes(-len(model) % 4))
    struct.pack_into("<I", copy, field, len(copy) - field)
    return bytes(copy) + struct.pack(f"<I{len(indexes)}i", len(indexes), *indexes)
