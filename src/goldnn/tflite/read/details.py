"""A file's tensors and operators, described by the dictionaries that LiteRT's interpreter gives."""

from typing import Any, TypeAlias

import numpy as np

from goldnn.graph import Shape
from goldnn.tflite.blocks import SizedBlocks
from goldnn.tflite.element_types import OPAQUE
from goldnn.tflite.read.subgraph import Reader

Details: TypeAlias = dict[str, Any]


def _element_type(reader: Reader, index: int) -> type:
    dtype = reader.tensors[index].dtype
    return np.object_ if dtype == OPAQUE else dtype.type


def tensor_details(reader: Reader, index: int, shape: Shape) -> Details:
    table = reader.tensor_tables[index]
    parameters = table.table("quantization", "QuantizationParameters")
    block_size = 0
    scales = np.zeros(0, np.float32)
    zero_points = np.zeros(0, np.int32)
    axis = 0
    if isinstance(blocks := reader.tensors[index].quantization, SizedBlocks):
        scales = blocks.compact_scales.copy()
        block_size = blocks.block_shape[len(shape) - 1]
    elif parameters is not None and (stored := parameters.array("scale", "<f4")).size:
        scales = stored.copy()
        axis = parameters["quantized_dimension"]
        zero_points = np.resize(parameters.array("zero_point", "<i8"), scales.size).astype(np.int32)
    return {
        "name": reader.tensors[index].name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(table.integers("shape_signature") or shape, np.int32),
        "dtype": _element_type(reader, index),
        "quantization": (float(scales[0]), int(zero_points[0])) if zero_points.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": axis,
            "block_size": block_size,
        },
        "sparsity_parameters": {},  # sparse constants are dense once they are read
    }


def operator_details(reader: Reader) -> list[Details]:
    described = []
    for position, table in enumerate(reader.operator_tables):
        inputs = table.integers("inputs")
        outputs = table.integers("outputs")
        described.append(
            {
                "index": position,
                "op_name": reader.model.codes[table["opcode_index"]].kind,
                "inputs": np.array(inputs, np.int32),
                "outputs": np.array(outputs, np.int32),
                "operand_types": [_element_type(reader, index) for index in inputs if index >= 0],
                "result_types": [_element_type(reader, index) for index in outputs],
            }
        )
    return described
