"""NNAPI's model-building calls."""

import operator
from collections.abc import Iterable
from types import TracebackType
from typing import Self

from numpy.typing import ArrayLike

from goldnn.errors import Error, ModelError, require
from goldnn.graph import Graph, Origin
from goldnn.nnapi.codes import OperandCode, OperationCode
from goldnn.nnapi.lowering import lower
from goldnn.nnapi.operand import Operand
from goldnn.nnapi.operation import Call
from goldnn.nnapi.signatures import match
from goldnn.nnapi.wiring import run_order


class Model:
    """An ANeuralNetworksModel. Each method is the C function of the same name, and raises where that would fail.

    Types may be given as enums, numbers or names. A call that is refused leaves the model as it was.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.relaxed = False
        self._operands: list[Operand] = []
        self._calls: list[Call] = []
        self._inputs: tuple[Operand, ...] = ()
        self._outputs: tuple[Operand, ...] = ()
        self._graph: Graph | None = None

    def add_operand(
        self,
        type: OperandCode | int | str,
        dimensions: Iterable[int] = (),
        scale: float = 0.0,
        zero_point: int = 0,
        name: str = "",
    ) -> int:
        """Returns the operand's index. A dimension of 0 is unknown, and so is the rank of a tensor that has none."""
        index = len(self._operands)
        with _Change(self, f'operand {index} "{name}"' if name else f"operand {index}"):
            shape = tuple(map(operator.index, dimensions))
            operand = Operand(index, name, OperandCode.of(type), shape, float(scale), operator.index(zero_point))
            operand.check()
        self._operands.append(operand)
        return index

    def set_operand_value(self, index: int, value: ArrayLike | None) -> None:
        """Make it a constant, from bytes, an array of its dtype or Python's numbers. None omits an optional operand."""
        operand = self._operand(index)
        with _Change(self, operand):
            operand.set_value(value)

    def set_operand_value_from_model(self, index: int, model: "Model") -> None:
        """Make it refer to a finished model, for IF or WHILE."""
        operand = self._operand(index)
        with _Change(self, operand):
            require(operand.type is OperandCode.MODEL, f"it is {operand.type.name}, so it cannot refer to a model")
            require(isinstance(model, Model), f"it must refer to a Model, not to {model!r}")
            require(model._graph, "the model that it refers to is not finished", fix="call its finish() first")
            operand.subgraph = model._graph

    def set_operand_symm_per_channel_quant_params(self, index: int, channel_dim: int, scales: ArrayLike) -> None:
        operand = self._operand(index)
        with _Change(self, operand):
            operand.set_channel_scales(operator.index(channel_dim), scales)

    def add_operation(self, type: OperationCode | int | str, inputs: Iterable[int], outputs: Iterable[int]) -> None:
        """Operations may come in any order."""
        with _Change(self, f"operator {len(self._calls)}") as change:
            code = OperationCode.of(type)
            origin = change.place = Origin(len(self._calls), code.name)
            read = tuple(map(self._operand, inputs))
            written = tuple(map(self._operand, outputs))
            self._calls.append(Call(origin, code, match(code, read, written), read, written))

    def identify_inputs_and_outputs(self, inputs: Iterable[int], outputs: Iterable[int]) -> None:
        with _Change(self):
            require(not self._inputs + self._outputs, "its inputs and outputs have been identified already")
            taken = tuple(map(self._operand, inputs))
            given = tuple(map(self._operand, outputs))
            seen = set()
            for operand in taken + given:
                if operand in seen:
                    raise ModelError("it is listed twice among the inputs and outputs").at(operand)
                seen.add(operand)
            self._inputs = taken
            self._outputs = given

    def relax_computation_float32_to_float16(self, allow: bool = True) -> None:
        """Allow a device float16's range and precision. Like NNAPI's own CPU code, goldnn still works in float32."""
        with _Change(self):
            self.relaxed = bool(allow)

    def finish(self) -> Self:
        """Check the model as a whole. It cannot be changed afterwards."""
        with _Change(self):
            calls = run_order(self._operands, self._calls, self._inputs, self._outputs)
            self._graph = lower(self.name, self._operands, calls, self._inputs, self._outputs)
        return self

    def to_graph(self) -> Graph:
        if self._graph is None:
            raise ModelError("the model is not finished", fix="call finish() first").at(self.name)
        return self._graph

    def _operand(self, index: int) -> Operand:
        if not hasattr(index, "__index__") or not 0 <= index < len(self._operands):
            raise ModelError(f"there is no operand {index!r}: the model has {len(self._operands)}").at(self.name)
        return self._operands[index]

    def __repr__(self) -> str:
        return f"<nnapi.Model {self.name!r} of {len(self._calls)} operations>"


class _Change:
    """Guards one call: the model must be open, and errors name it and the `place` in it."""

    def __init__(self, model: Model, place: object = "") -> None:
        self.model = model
        self.place = place

    def __enter__(self) -> Self:
        if self.model._graph is not None:
            raise ModelError("the model is finished, so it cannot be changed").at(self.model.name)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Error):
            error.places = [place for place in error.places if place != self.model.name]
            error.at(self.place).at(self.model.name)
        elif isinstance(error, TypeError | ValueError | OverflowError):
            raise ModelError(f"an argument is of the wrong kind: {error}").at(self.place).at(self.model.name) from error
