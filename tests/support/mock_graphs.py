"""What a mock device reads of a .tflite file. It asks for no other field, since each one costs time."""

from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema


def _names(enumeration):
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


OPERATORS = _names(schema.BuiltinOperator)
OPTIONS = _names(schema.BuiltinOptions)
ACTIVATIONS = _names(schema.ActivationFunctionType)
TYPES = {number: name.lower() for number, name in _names(schema.TensorType).items()}
STORED_TYPES = ("int8", "uint8", "int32")


class Tensor(NamedTuple):
    shape: tuple
    dtype: str
    scales: np.ndarray  # float32 values, as doubles
    zeros: np.ndarray
    data: np.ndarray | None

    @property
    def scale(self):
        return self.scales.item()

    @property
    def zero(self):
        return self.zeros.item()


class Operator(NamedTuple):
    kind: str
    inputs: list  # indices, without the optional ones that are absent
    output: int
    options: object  # LiteRT's class, or None


class Graph(NamedTuple):
    tensors: list
    operators: list
    inputs: list
    outputs: list


def _vector(read):
    """The schema's classes give the number 0 for a vector that is absent."""
    return read if isinstance(read, np.ndarray) else np.zeros(0, np.int64)


def _tensor(model, stored):
    shape = tuple(_vector(stored.ShapeAsNumpy()).tolist())
    dtype = TYPES[stored.Type()]
    if dtype not in STORED_TYPES:
        raise ValueError(f"the device has no {dtype}")
    quantization = stored.Quantization()
    scales = _vector(quantization and quantization.ScaleAsNumpy()).astype(np.float64)
    zeros = _vector(quantization and quantization.ZeroPointAsNumpy())
    buffer = stored.Buffer()
    content = _vector(buffer and model.Buffers(buffer).DataAsNumpy())
    return Tensor(shape, dtype, scales, zeros, content.view(dtype).reshape(shape) if content.size else None)


def _operator(kinds, stored):
    options = None
    if table := stored.BuiltinOptions():
        options = getattr(schema, OPTIONS[stored.BuiltinOptionsType()] + "T").InitFromBuf(table.Bytes, table.Pos)
    inputs = [index for index in _vector(stored.InputsAsNumpy()).tolist() if index >= 0]
    return Operator(kinds[stored.OpcodeIndex()], inputs, stored.Outputs(0), options)


def tensor_names(content):
    main = schema.Model.GetRootAs(content).Subgraphs(0)
    return [main.Tensors(index).Name().decode() for index in range(main.TensorsLength())]


def read_graph(content):
    model = schema.Model.GetRootAs(content)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    kinds = [OPERATORS[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())] for code in codes]
    main = model.Subgraphs(0)
    return Graph(
        [_tensor(model, main.Tensors(index)) for index in range(main.TensorsLength())],
        [_operator(kinds, main.Operators(index)) for index in range(main.OperatorsLength())],
        _vector(main.InputsAsNumpy()).tolist(),
        _vector(main.OutputsAsNumpy()).tolist(),
    )
