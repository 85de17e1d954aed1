"""The operands that a spec declares."""

import math
from functools import total_ordering
from typing import Any, ClassVar, Self

from goldnn.arithmetic import Array
from goldnn.errors import Error, ModelError
from goldnn.specs import record
from goldnn.specs.language.scope import SCOPE
from goldnn.specs.language.types import SymmPerChannelQuantParams, held, parse_type

_NOT_GIVEN: Any = object()


@total_ordering
class Operand:
    """Operands are equal, hashed and sorted by their names, which are unique in a file and survive a deep copy."""

    lifetime = "TEMPORARY_VARIABLE"

    def __init__(self, name: str, *type_: Any, extraParams: SymmPerChannelQuantParams | None = None) -> None:
        scope = SCOPE.get()
        self.name = scope.operand_names.take(str(name))
        self.place = scope.here()
        self.encoding, self.dims = parse_type(type_, extraParams)
        self.value: Any = None

    def ShouldNeverBeInternal(self) -> Self:
        SCOPE.get().never_internal.add(self.name)
        return self

    def holding(self, values: Any, *, must_fill: bool = True) -> record.Operand:
        """The operand as a record has it. No values at all stand for an omitted input."""
        blank = record.Operand(
            self.name, "", self.dims, lifetime=self.lifetime, ignored=isinstance(self, IgnoredOutput)
        )
        try:
            data = None if values is None else held(values, self.encoding.type)
        except Error as error:
            raise ModelError(f"the operand {self.name!r}: {error.problem}", error.fix) from error
        if data is not None and self._is_placeholder(data):
            data = data[:0]
        omitted = data is not None and not data.size and isinstance(self, Input)
        if must_fill and data is not None and data.size != math.prod(self.dims) and not omitted:
            raise ModelError(f"the operand {self.name!r} has the shape {list(self.dims)}, but {data.size} values")
        return self.encoding.applied_to(blank, data)

    def _is_placeholder(self, data: Array) -> bool:
        """Android 10 writes the expected values of an empty output as `[0]`."""
        return isinstance(self, Output) and 0 in self.dims and data.size == 1 and data[0] == 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operand) and self.name == other.name

    def __lt__(self, other: "Operand") -> bool:
        return self.name < other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class Internal(Operand):
    """Passes from one operation to another."""


class Input(Operand):
    lifetime = "SUBGRAPH_INPUT"


class Output(Operand):
    lifetime = "SUBGRAPH_OUTPUT"


class IgnoredOutput(Output):
    """An output that must be produced, but is not compared."""


class Parameter(Operand):
    """A constant, or with the value None an omitted operand."""

    def __init__(
        self, name: str, *type_: Any, value: Any = _NOT_GIVEN, extraParams: SymmPerChannelQuantParams | None = None
    ) -> None:
        if value is _NOT_GIVEN:
            if len(type_) < 2 or isinstance(type_[-1], str):
                raise ModelError(f"the parameter {name!r} has no value", fix="give one after its type, or None")
            value = type_[-1]
            type_ = type_[:-1]
        super().__init__(name, *type_, extraParams=extraParams)
        scope = SCOPE.get()
        self.value = value
        self.lifetime = "NO_VALUE" if value is None else scope.constant_lifetime
        if type(self) is Parameter:
            scope.parameters.add(self.name)


class _Shorthand(Parameter):
    type_name: ClassVar[str]

    def __init__(self, name: str, value: Any) -> None:
        dims = [len(value)] if self.type_name.startswith("TENSOR_") else []
        super().__init__(name, (self.type_name, dims), value=value)


class Int32Scalar(_Shorthand):
    type_name = "INT32"


class Float32Scalar(_Shorthand):
    type_name = "FLOAT32"


class Float16Scalar(_Shorthand):
    type_name = "FLOAT16"


class BoolScalar(_Shorthand):
    type_name = "BOOL"


class Int32Vector(_Shorthand):
    type_name = "TENSOR_INT32"


class Float32Vector(_Shorthand):
    type_name = "TENSOR_FLOAT32"


class SubgraphReference(_Shorthand):
    """Its value is a `Model`."""

    type_name = "SUBGRAPH"

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self.lifetime = "SUBGRAPH"
