"""Variations that change operands in place: their type, layout, working axis or activation.

A variation is a function from one record to another. It knows operands by name, since names are unique in a file.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from goldnn.errors import Error, ModelError
from goldnn.specs.language import operands
from goldnn.specs.language.scope import SCOPE
from goldnn.specs.language.types import Encoding, converted, encoded, held, known
from goldnn.specs.record import Operand, Record


class Variation:
    """By itself, the alternative that changes nothing."""

    takes_names = False
    """It makes new operands, so no two applications give the same record."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.listed: dict[str, Any] = {}
        self.place = SCOPE.get().here()

    def Identify(self, operandArgs: Iterable[operands.Operand] | Mapping[operands.Operand, Any] = ()) -> Self:
        """Name the operands to change."""
        given = operandArgs if isinstance(operandArgs, Mapping) else dict.fromkeys(operandArgs)
        if strangers := [key for key in given if not isinstance(key, operands.Operand)]:
            raise ModelError(f"{strangers[0]!r:.60} is not an operand")
        self.listed = {operand.name: value for operand, value in given.items()}
        return self

    def apply(self, record: Record) -> Record | None:
        """The changed record, or None if this combination is to be dropped."""
        return record

    @property
    def label(self) -> str | None:
        """Its part of an example's name."""
        return self.name


def changed(record: Record, names: Collection[str], change: Callable[[Operand], Operand]) -> Record:
    if missing := set(names).difference(operand.name for operand in record.operands):
        raise ModelError(f"the variation lists {min(missing)!r}, which is not an operand of the example's model")

    def change_listed(operand: Operand) -> Operand:
        try:
            return change(operand) if operand.name in names else operand
        except Error as error:
            raise ModelError(f"the operand {operand.name!r}: {error.problem}", error.fix) from error

    return record.mapped(change_listed)


class RelaxedModeConverter(Variation):
    def __init__(self, isRelaxed: bool = True, name: str | None = None) -> None:
        super().__init__(name or ("relaxed" if isRelaxed else "float"))
        self.relaxed = bool(isRelaxed)

    def apply(self, record: Record) -> Record:
        return record._replace(relaxed=self.relaxed)


# What each target makes of the float32 types. In order of precedence, they also name an unnamed converter.
TARGETS = {
    "channelQuant8": {"TENSOR_FLOAT32": "TENSOR_QUANT8_SYMM_PER_CHANNEL"},
    "quant8": {"TENSOR_FLOAT32": "TENSOR_QUANT8_ASYMM"},
    "quant8_signed": {"TENSOR_FLOAT32": "TENSOR_QUANT8_ASYMM_SIGNED"},
    "int32": {"TENSOR_FLOAT32": "TENSOR_INT32", "FLOAT32": "INT32"},
    "float16": {"TENSOR_FLOAT32": "TENSOR_FLOAT16", "FLOAT32": "FLOAT16"},
}


class DataTypeConverter(Variation):
    def __init__(
        self,
        targetType: str | None = None,
        name: str | None = None,
        scale: float | None = None,
        zeroPoint: int | None = None,
    ) -> None:
        super().__init__(name)
        self.target = targetType and known(str(targetType).lower(), [*TARGETS][1:], "target type")
        self.quantization = (scale or 0.0, zeroPoint or 0)

    def Identify(self, operandArgs: Any = ()) -> Self:
        super().Identify(operandArgs)
        for name, target in self.listed.items():
            if not isinstance(target, str | list | tuple | DataTypeConverter):
                raise ModelError(f"{name!r} has no new type", fix="write {operand: (type, scale, zero point)}")
            if not isinstance(target, DataTypeConverter):
                self.listed[name] = Encoding.checked(*([target] if isinstance(target, str) else target))
        return self

    @property
    def label(self) -> str:
        made = {target.type for target in self.listed.values() if isinstance(target, Encoding)}
        fitting = (target for target, types in TARGETS.items() if made.intersection(types.values()))
        return self.name or self.target or next(fitting, "float32")

    def apply(self, record: Record) -> Record:
        plan = self._plan(record, 0)
        return changed(record, plan, lambda operand: converted(operand, plan[operand.name]))

    def _plan(self, record: Record, position: int) -> dict[str, Encoding]:
        """The new encodings in one subgraph and those that it refers to."""
        members = record.subgraphs[position].operands
        wanted = self.listed or self._all_float32(members)
        plan = {name: target for name, target in wanted.items() if isinstance(target, Encoding)}
        for operand in members:
            if isinstance(inner := wanted.get(operand.name), DataTypeConverter):
                if operand.type != "SUBGRAPH":
                    raise ModelError(f"{operand.name!r} is given a converter, but is not a subgraph reference")
                plan |= inner._plan(record, operand.referenced)
        return plan

    def _all_float32(self, members: Sequence[Operand]) -> dict[str, "Encoding | DataTypeConverter"]:
        if not self.target:
            raise ModelError("the converter has nothing to do", fix="give it a target type, or call Identify")
        if self.target.startswith("quant8") and not self.quantization[0]:
            raise ModelError(f"{self.target} needs a scale", fix=f'use DataTypeConverter("{self.target}", scale=...)')
        quantization = self.quantization if self.target.startswith("quant8") else ()
        by_type = {old: Encoding.checked(new, *quantization) for old, new in TARGETS[self.target].items()}
        return {
            operand.name: by_type.get(operand.type, self)
            for operand in members
            if operand.type in by_type or operand.type == "SUBGRAPH"
        }


class _OperandVariation(Variation):
    def apply(self, record: Record) -> Record:
        return changed(record, self.listed, self.change)

    def change(self, operand: Operand) -> Operand:
        raise NotImplementedError


def _set_to(operand: Operand, value: int) -> Operand:
    return operand._replace(data=held(value, operand.type))


def _rearranged(operand: Operand, order: Sequence[int], dropped: Collection[int] = ()) -> Operand:
    """Transposed, and then cut down to index 0 of each dropped axis."""
    dims = tuple(operand.dims[axis] for position, axis in enumerate(order) if position not in dropped)
    if operand.data is None or not operand.data.size:
        return operand._replace(dims=dims)
    if operand.array.shape != operand.dims:
        raise ModelError(f"its {operand.data.size} values cannot be rearranged as {list(operand.dims)}")
    kept = tuple(0 if position in dropped else slice(None) for position in range(len(order)))
    return operand._replace(dims=dims, data=operand.array.transpose(order)[kept].ravel())


class DataLayoutConverter(_OperandVariation):
    ORDERS: Mapping[str, Sequence[int]] = {"nchw": (0, 3, 1, 2), "nhwc": (0, 2, 3, 1)}

    def __init__(self, targetLayout: str = "nchw", name: str | None = None) -> None:
        self.layout = known(str(targetLayout).lower(), self.ORDERS, "layout")
        super().__init__(name or self.layout)

    def change(self, operand: Operand) -> Operand:
        order = self.ORDERS[self.layout]
        if len(operand.dims) == 4:
            return _rearranged(operand, order)
        if operand.dims == (4,):
            is_full = operand.data is not None and operand.data.size == 4
            return operand._replace(data=operand.array[list(order)]) if is_full else operand
        if operand.type == "BOOL":
            return _set_to(operand, self.layout == "nchw")
        raise ModelError("a layout applies only to a 4-D tensor, a vector of 4 values or the BOOL that selects it")


class AxisConverter(_OperandVariation):
    """Moves the working axis from `origin` to `target` in tensors of rank `dim`, and then drops the axes `drop`."""

    def __init__(
        self, origin: int, target: int, dim: int, drop: int | Iterable[int] = (), name: str | None = None
    ) -> None:
        dropped = [drop] if isinstance(drop, int) else list(drop)
        if not all(-dim <= axis < dim for axis in (origin, target, *dropped)):
            raise ModelError(f"the axes {[origin, target, *dropped]} are not all within rank {dim}")
        self.dropped = {axis % dim for axis in dropped}
        if target % dim in self.dropped:
            raise ModelError(f"the working axis {target} cannot be dropped")
        self.order = [axis for axis in range(dim) if axis != origin % dim]
        self.order.insert(target % dim, origin % dim)
        rank = dim - len(self.dropped)
        position = target % dim - sum(axis < target % dim for axis in self.dropped)
        self.axis = position - rank if target < 0 else position
        super().__init__(name or f"dim{rank}_axis{position}{'_neg' if target < 0 else ''}")

    def change(self, operand: Operand) -> Operand:
        if operand.type == "INT32":
            return _set_to(operand, self.axis)
        if len(operand.dims) != len(self.order):
            raise ModelError(f"it is neither the INT32 axis nor a tensor of rank {len(self.order)}")
        return _rearranged(operand, self.order, self.dropped)


class ActivationConverter(_OperandVariation):
    # In the order of NNAPI's codes.
    BOUNDS: Mapping[str, tuple[float, float]] = {
        "none": (-np.inf, np.inf),
        "relu": (0, np.inf),
        "relu1": (-1, 1),
        "relu6": (0, 6),
    }

    def __init__(self, act: str = "relu", name: str | None = None) -> None:
        self.activation = known(str(act).lower(), self.BOUNDS, "activation")
        super().__init__(name or self.activation)

    def change(self, operand: Operand) -> Operand:
        if operand.type == "INT32":
            return _set_to(operand, [*self.BOUNDS].index(self.activation))
        if operand.lifetime != "SUBGRAPH_OUTPUT":
            raise ModelError("an activation applies only to an output and the INT32 code that selects it")
        if operand.data is None:
            return operand
        bounds = np.array(self.BOUNDS[self.activation], np.float32)
        if operand.scale:
            bounds = encoded(bounds, Encoding(operand.type, operand.scale, operand.zero_point), (2,))
        return operand._replace(data=held(operand.data.clip(*bounds), operand.type))
