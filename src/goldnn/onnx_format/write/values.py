"""The ONNX values that hold a graph's tensors.

goldnn's layers have their channels last, and ONNX's have them first. So a tensor can be asked for in any order of its
axes. It has a *home* order, in which it was computed, and any other is made when it is first needed. A transpose only
renames the orders, and so a chain of convolutions gets no Transpose between them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from goldnn.arithmetic import Array
from goldnn.graph import ElementType, Shape, Tensor
from goldnn.onnx_format.write.records import Operation, Value, type_code

Order: TypeAlias = Shape | None
"""The tensor's axes as its value has them. None is their own order."""
Operand: TypeAlias = Value | Tensor | Array | np.generic | Sequence[int] | int | None
"""A tensor stands for its value in its own order, and Python's integers for a constant of int64."""


def channels_first(rank: int) -> Shape:
    return (0, rank - 1, *range(1, rank - 1))


def position(axis: int, order: Order) -> int:
    """Where an axis lies in this order."""
    return axis if order is None else order.index(axis % len(order))


def _plain(order: Order) -> Order:
    return None if order is None or [*order] == sorted(order) else tuple(order)


class Values:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._made: dict[tuple[Tensor, Order], Value] = {}
        self._homes: dict[Tensor, Order] = {}
        """A constant has none, since it is as cheap in one order as in another."""
        self._recipes: dict[Tensor, Callable[[Order], Value]] = {}

    def emit(
        self,
        kind: str,
        *inputs: Operand,
        out: Tensor | None = None,
        order: Order = None,
        dtype: DTypeLike | ElementType | None = None,
        **attributes: Any,
    ) -> Value:
        """Add an operation with one result: `out` in this order, or else of `dtype` or the first input's type."""
        values = [*map(self._operand, inputs)]
        element = out.element if out else ElementType.of(dtype or next(filter(None, values)).element)
        (result,) = self.emit_many(kind, values, [element], **attributes)
        if out:
            self.define(out, result, order)
        return result

    def emit_many(
        self, kind: str, inputs: Iterable[Operand], elements: Iterable[ElementType], **attributes: Any
    ) -> Sequence[Value]:
        given = {name: value for name, value in attributes.items() if value is not None}
        results = [*map(Value, elements)]
        self.append(Operation(kind, [*map(self._operand, inputs)], results, given))
        return results

    def append(self, operation: Operation) -> None:
        for result in filter(None, operation.outputs):
            result.source = operation
        self.operations.append(operation)

    def _operand(self, operand: Operand) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, Tensor):
            return self.value(operand)
        data = np.asarray(operand, None if isinstance(operand, np.ndarray | np.generic) else np.int64)
        return Value(ElementType.of(data.dtype), data)

    def cast(self, value: Value, dtype: DTypeLike | ElementType) -> Value:
        element = ElementType.of(dtype)
        if value.element == element:
            return value
        if value.data is not None:
            return Value(element, value.data.astype(element.dtype), value.name)
        return self.emit("Cast", value, dtype=element, to=type_code(element))

    def define(self, tensor: Tensor, value: Value, order: Order = None) -> None:
        self._homes[tensor] = _plain(order)
        self._made[tensor, _plain(order)] = value

    def derive(self, tensor: Tensor, source: Tensor, make: Callable[[Order], Value], axes: Order = None) -> None:
        """Leave it to `make` to give the tensor in the orders that are needed. Its axes are these of the source."""
        self._recipes[tensor] = make
        if source in self._homes:
            home = self._homes[source]
            self._homes[tensor] = _plain(tuple(map(axes.index, home or range(len(axes))))) if axes else home

    def settle(self, tensor: Tensor) -> None:
        """Make it in its own order, which its readers will then use."""
        self.define(tensor, self.value(tensor))

    def home(self, *tensors: Tensor) -> Order:
        """The order in which to combine these element by element."""
        variables = [tensor for tensor in tensors if tensor in self._homes]
        order = next(filter(None, map(self._homes.get, variables)), None)
        if order is None or len(tensors) == 1:
            return order
        have_its_rank = all(self._homes[tensor] or len(tensor.dims or ()) == len(order) for tensor in variables)
        have_no_more = all(len(self._homes.get(tensor) or tensor.dims or ()) <= len(order) for tensor in tensors)
        are_alike = all(len(self._homes[tensor] or order) == len(order) for tensor in variables)
        return order if have_its_rank and have_no_more and are_alike else None

    def value(self, tensor: Tensor, order: Order = None) -> Value:
        """A constant with fewer axes gains leading ones."""
        key = (tensor, None if tensor.dims == () else _plain(order))
        if key not in self._made:
            self._made[key] = self._make(*key)
        return self._made[key]

    def _make(self, tensor: Tensor, order: Order) -> Value:
        if tensor in self._recipes:
            return self._recipes[tensor](order)
        if tensor.value is not None:
            return Value(tensor.element, arranged(tensor.data, order))
        home = self._homes[tensor]
        axes = order or range(len(home or ()))
        return self.transposed(tensor, home, [position(axis, home) for axis in axes])

    def transposed(self, tensor: Tensor, home: Order, permutation: Sequence[int]) -> Value:
        return self.emit("Transpose", self.value(tensor, home), perm=permutation)

    def name_values(self) -> None:
        """Each tensor lends its name to one value: that in its own order if there is one."""
        named = set()
        for (tensor, _), value in sorted(self._made.items(), key=lambda item: item[0][1] is not None):
            if tensor.name and not value.name and (tensor not in named or tensor.value is not None):
                value.name = tensor.name
                named.add(tensor)


def arranged(data: Array, order: Order) -> Array:
    return data if order is None else data[(None,) * (len(order) - data.ndim)].transpose(order)
