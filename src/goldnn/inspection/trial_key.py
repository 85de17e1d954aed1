"""All that a device is likely to judge an operator by, so that like operators need only one trial."""

import math
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.user_operators import UserOperator
from goldnn.graph import Node, Tensor

_MOST_PARAMETER_VALUES = 32
"""An unquantized constant up to this size may hold axes, sizes or an exponent, which a device may be choosy about."""


def trial_key(operator: UserOperator, values: Mapping[int | None, Array], constants: Collection[Tensor]) -> Hashable:
    """Of the scales, only their number counts, which of them are equal, and whether they are powers of two."""

    def of_tensor(tensor: Tensor) -> Hashable:
        value = tensor.value if tensor.value is not None else values.get(tensor.index)
        shape = tensor.dims if value is None else value.shape
        common = tensor.type_name, shape, tensor in constants
        if tensor.quantization:
            scales = tensor.quantization.scales
            return *common, scales.size, bool((np.frexp(scales)[0] == 0.5).all()), tensor.is_symmetric
        most_values = 1 if tensor.is_float else _MOST_PARAMETER_VALUES
        is_parameter = tensor in constants and value is not None and math.prod(value.shape) <= most_values
        return *common, np.asarray(value).tobytes() if is_parameter else None

    def of_node(node: Node) -> Hashable:
        tensors = (tensor and of_tensor(tensor) for tensor in (*node.inputs, *node.outputs))
        is_plain = node.group and node.group.is_plain
        return node.op, is_plain, *node.attributes, *map(_of_attribute, node.attributes.values()), *tensors

    quantizations = [tensor.quantization for node in operator.nodes for tensor in (*node.operands, *node.outputs)]
    equal_quantizations = tuple(map(quantizations.index, quantizations))
    return operator.origin.kind, operator.origin.version, equal_quantizations, *map(of_node, operator.nodes)


def _of_attribute(value: object) -> Hashable:
    """One that has no plain value, such as a subgraph, is like no other."""
    return repr(value) if isinstance(value, bool | int | float | str | bytes | tuple | None) else id(value)
