"""A vx graph under construction, addressed by the tensors of the graph that it mirrors."""

from collections.abc import Sequence

from goldnn import graph as core
from goldnn.errors import UnsupportedError
from goldnn.vx import ops
from goldnn.vx.graph import Graph
from goldnn.vx.operation import Operation
from goldnn.vx.spec import Quantization, TensorSpec
from goldnn.vx.tensor import Tensor
from goldnn.vx.types import DataType, QuantType, TensorAttribute


def vx_shape(shape: Sequence[int]) -> list[int]:
    """Fastest dimension first. TIM-VX has no rank 0."""
    return [*shape[::-1]] or [1]


def _datatype(tensor: core.Tensor) -> DataType:
    name = "BOOL8" if tensor.dtype == bool else tensor.type_name.upper()
    if name not in DataType.__members__ or not tensor.element.fills_dtype:
        raise UnsupportedError(f"{tensor.label} is {tensor.type_name}, which a TIM-VX program does not take")
    return DataType[name]


def _quantization(tensor: core.Tensor) -> Quantization:
    given = tensor.quantization
    if given is None or not tensor.is_quantized:
        return Quantization()
    if given.per_tensor:
        return Quantization(QuantType.ASYMMETRIC, given.scale, given.zero_point)
    kind = QuantType.SYMMETRIC_PER_CHANNEL if given.is_symmetric else QuantType.ASYMMETRIC_PER_CHANNEL
    channel_dim = tensor.rank - 1 - (given.axis or 0)
    return Quantization(kind, channel_dim, given.channel_scales.tolist(), given.zero_points.tolist())


class Mirror:
    def __init__(self) -> None:
        self.graph = Graph()
        self.twins: dict[core.Tensor, Tensor] = {}

    def declare(self, tensor: core.Tensor, attribute: TensorAttribute) -> Tensor:
        if not tensor.size:
            raise UnsupportedError(f"{tensor.label} is empty, as no tensor of TIM-VX can be")
        spec = TensorSpec(_datatype(tensor), vx_shape(tensor.shape), attribute, _quantization(tensor))
        self.twins[tensor] = self.graph.CreateTensor(spec, tensor.value)
        return self.twins[tensor]

    def _twin(self, tensor: core.Tensor) -> Tensor:
        if tensor not in self.twins:
            self.declare(tensor, TensorAttribute.TRANSIENT if tensor.value is None else TensorAttribute.CONSTANT)
        return self.twins[tensor]

    def add(self, operation: Operation, inputs: Sequence[core.Tensor | None], *outputs: core.Tensor) -> None:
        """An input that is None is left unbound."""
        bound = [self._twin(tensor) for tensor in inputs if tensor is not None]
        self.graph.add(operation).BindInputs(bound).BindOutputs(map(self._twin, outputs))

    def add_reshaped(
        self, operation: Operation, inputs: Sequence[core.Tensor | None], shape: core.Shape, out: core.Tensor
    ) -> None:
        """An operation that gives the elements of `out` in another shape."""
        result = out if shape == out.shape else out.blank().shaped(shape)
        self.add(operation, inputs, result)
        if result is not out:
            self.copy(result, out)

    def copy(self, x: core.Tensor, out: core.Tensor) -> None:
        self.add(ops.Reshape(vx_shape(out.shape)), [x], out)

    def reshaped(self, x: core.Tensor, shape: core.Shape) -> core.Tensor:
        if vx_shape(x.shape) == vx_shape(shape):
            return x
        if x.value is not None:
            return x.holding(x.data.reshape(shape))
        result = x.blank().shaped(shape)
        self.copy(x, result)
        return result

    def aligned(self, *operands: core.Tensor) -> list[core.Tensor]:
        """Operands that broadcast, with one rank, since `LayoutInference` permutes them all alike."""
        rank = max(each.rank for each in operands)
        return [self.reshaped(each, (1,) * (rank - each.rank) + each.shape) for each in operands]
