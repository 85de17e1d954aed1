"""An operation as the user declared it, and the view of it that a lowering works on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from goldnn.errors import ModelError
from goldnn.graph import Builder, Origin, Quantization, Tensor, int32
from goldnn.nnapi.codes import FuseCode, OperationCode
from goldnn.nnapi.operand import Operand
from goldnn.nnapi.signatures import Form, Lowering, role
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, Clamp

Meaning = TypeVar("Meaning")

_FUSED = {code.value: code.name.lower() for code in FuseCode}
_CLAMPS = {"none": NO_CLAMP, "relu": RELU, "relu1": RELU1, "relu6": RELU6}


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    origin: Origin
    code: OperationCode
    form: Form
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]


class Operation:
    """Gives a call's operands, as tensors, by the names that its signature has for them.

    Asking for a scalar or a shape that arrives only at run time raises `Unknown`.
    """

    def __init__(self, call: Call, tensors: Mapping[Operand, Tensor], builder: Builder) -> None:
        self.code = call.code
        self.builder = builder
        self.apply = builder.apply
        self.inputs = [None if operand.omitted else tensors[operand] for operand in call.inputs]
        self.outputs = [tensors[operand] for operand in call.outputs]
        self.out = self.outputs[0]
        self._form = call.form
        self._operands = (*call.inputs, *call.outputs)
        self._tensors = [*self.inputs, *self.outputs]

    def lower(self) -> None:
        self._check_operands()
        self._form.lower(self)

    def _check_operands(self) -> None:
        """What the signature says of each: whether it may be omitted, its quantization and its rank."""
        firsts: dict[str, Tensor] = {}
        for position, (slot, tensor) in enumerate(zip(self._form.slots, self._tensors, strict=True)):
            if tensor is None:
                if not slot.optional:
                    raise ModelError(f"{self._role(position)} cannot be omitted")
                continue
            first = firsts.setdefault(slot.type, tensor)
            if slot.keeps_scale and tensor.quantization != first.quantization:
                raise ModelError(
                    f"{self._role(position)} has {tensor.quantization}, where it must keep {first.quantization}"
                )
            if slot.ranks and position < len(self.inputs) and tensor.rank not in slot.ranks:
                allowed = f"{slot.ranks[0]} to {slot.ranks[-1]}" if len(slot.ranks) > 1 else slot.ranks[0]
                raise ModelError(f"{self._role(position)} has rank {tensor.rank}, where it needs rank {allowed}")

    def _role(self, position: int) -> str:
        return role(position, self._form.slots[position], self._operands[position], len(self.inputs))

    def refusal(self, name: str, problem: str, fix: str = "") -> ModelError:
        """An error about one operand. `problem` goes on from its name."""
        return ModelError(f"{self._role(self._form.positions[name])} {problem}", fix)

    def declared(self, name: str) -> Operand:
        return self._operands[self._form.positions[name]]

    def get(self, name: str) -> Tensor | None:
        """None if the operand is omitted, or if this form of the operation has no such operand."""
        position = self._form.positions.get(name)
        return None if position is None else self._tensors[position]

    def __getitem__(self, name: str) -> Tensor:
        if (tensor := self._tensors[self._form.positions[name]]) is None:
            raise self.refusal(name, "cannot be omitted")
        return tensor

    def each(self, name: str) -> list[Tensor]:
        """The operands of a slot that repeats."""
        return [t for slot, t in zip(self._form.slots, self._tensors, strict=True) if t and slot.name == name]

    def integer(self, name: str, default: int = 0, least: int | None = None) -> int:
        tensor = self.get(name)
        value = default if tensor is None else int(tensor.data.item())
        if least is not None and value < least:
            raise self.refusal(name, f"is {value}, where it must be {least} or more")
        return value

    def number(self, name: str, default: float = 0.0) -> float:
        tensor = self.get(name)
        return default if tensor is None else float(tensor.data.item())

    def size(self, name: str, axis: int) -> int:
        """One dimension, which may be known while others are not."""
        tensor = self[name]
        return (tensor.dims and tensor.dims[axis]) or tensor.shape[axis]

    def axis(self, name: str) -> int:
        """The operand "axis", which is one of the named tensor's axes. By default it is the last."""
        axis = self.integer("axis", -1)
        dims = self[name].dims
        if dims is not None and not -len(dims) <= axis < len(dims):
            raise self.refusal("axis", f"is {axis}, but the {name} has rank {len(dims)}")
        return axis

    def flag(self, name: str) -> bool:
        return bool(self.integer(name))

    def choice(self, name: str, meanings: Mapping[int, Meaning]) -> Meaning:
        """What a code stands for."""
        if (code := self.integer(name)) not in meanings:
            listed = ", ".join(f"{number} ({meaning})" for number, meaning in meanings.items())
            raise self.refusal(name, f"is {code}, where it must be one of {listed}")
        return meanings[code]

    def clamp(self) -> Clamp:
        return _CLAMPS[self.choice("activation", _FUSED)]

    def channels_last(self, image: Tensor) -> Tensor:
        return self.builder.transpose(image, (0, 2, 3, 1)) if self.flag("nchw") else image

    def write_channels_last(self, op: str, *operands: Tensor | None, **attributes: Any) -> None:
        """Make the operation's output from a node whose result has its channels last."""
        if self.flag("nchw"):
            image = self.apply(op, *operands, like=self.out, **attributes)
            self.apply("transpose", image, int32([0, 3, 1, 2]), out=self.out)
        else:
            self.apply(op, *operands, out=self.out, **attributes)

    def write_at_least_1d(self, is_scalar: bool, op: str, *operands: Tensor | None, **attributes: Any) -> None:
        """NNAPI has no tensors of rank 0: a result that loses all its axes has the shape [1]."""
        if is_scalar:
            scalar = self.apply(op, *operands, like=self.out, **attributes)
            self.apply("reshape", scalar, int32([1]), out=self.out)
        else:
            self.apply(op, *operands, out=self.out, **attributes)

    def require_output_steps(self, steps: int, zero_point: int) -> None:
        """Operations of a fixed range fix their quantization. The zero point is that of the unsigned type."""
        if self.out.is_quantized:
            self.require_quantization("output", Quantization(1 / steps, zero_point + self.out.limits[0]))

    def require_quantization(self, name: str, wanted: Quantization | None) -> None:
        if self[name].quantization != wanted:
            raise self.refusal(name, f"has {self[name].quantization}, where it must have {wanted}")


def direct(name: str, **attributes: Any) -> Lowering:
    """The lowering of an operation whose operands are those of one of our operators."""
    return partial(_direct, name, attributes)


def _direct(name: str, attributes: Mapping[str, Any], op: Operation) -> None:
    op.builder.node(name, op.inputs, op.outputs, **attributes)
