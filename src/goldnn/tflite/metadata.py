"""The part of TFLITE_METADATA that says how inputs are normalized: a FlatBuffer of its own, in a model's buffer."""

from flatbuffers.number_types import Uint8Flags, UOffsetTFlags

from goldnn.tflite.flat import Field, declare

METADATA_NAME = "TFLITE_METADATA"
METADATA_IDENTIFIER = b"M001"
NORMALIZATION_OPTIONS = 1  # in the union of a process unit's options

declare("ModelMetadata", subgraph_metadata=Field(3, UOffsetTFlags, 0))
declare("SubGraphMetadata", input_tensor_metadata=Field(2, UOffsetTFlags, 0))
declare("TensorMetadata", process_units=Field(4, UOffsetTFlags, 0))
declare("ProcessUnit", options_type=Field(0, Uint8Flags, 0), options=Field(1, UOffsetTFlags, 0))
declare("NormalizationOptions", mean=Field(0, UOffsetTFlags, 0), std=Field(1, UOffsetTFlags, 0))
