"""The base of every op class."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, get_origin

from goldnn import graph as core
from goldnn.errors import InputError
from goldnn.vx.arguments import checked, matched, overloads_of, without_last_defaults
from goldnn.vx.tensor import Tensor
from goldnn.vx.types import OverflowPolicy, RoundingPolicy, RoundType

if TYPE_CHECKING:
    from goldnn.vx.graph import Graph


def _fields(kind: type) -> Signature:
    annotations = {name: hint for base in kind.__mro__[::-1] for name, hint in inspect.get_annotations(base).items()}
    return Signature(
        [
            Parameter(
                name, Parameter.POSITIONAL_OR_KEYWORD, default=getattr(kind, name, Parameter.empty), annotation=hint
            )
            for name, hint in annotations.items()
            if get_origin(hint) is not ClassVar
        ]
    )


@dataclass_transform(eq_default=False)
class Operation:
    """Made by `Graph.CreateOperation`.

    A subclass lists its constructor's parameters as annotated fields, as a dataclass does. Where TIM-VX has several
    constructors, it also declares each as an overload of `__init__`.
    """

    lower: ClassVar[Callable[..., core.Tensor | Sequence[core.Tensor]]]
    """`lower(self, g: Lowering, *inputs)` adds the nodes and returns the results, in binding order.

    Its parameters say which inputs may be left out or be placeholders, which arrive as None. Each result is then
    converted to its output's type and held to the declared shape.
    """
    follows_policy: ClassVar[bool] = False
    """Whether TIM-VX hands this class's rounding and overflow policies to its kernel."""
    optional_outputs: ClassVar[int] = 0
    """How many of the last results may be left unbound."""
    takes_any_output_shape: ClassVar[bool] = False
    """Whether an output may be declared in any shape of the right size."""
    overloads: ClassVar[list[Signature]]
    __signature__: ClassVar[Signature]

    def __init_subclass__(cls) -> None:
        cls.overloads = overloads_of(cls.__init__) or [_fields(cls)]
        cls.__signature__ = cls.overloads[-1]

    def __init__(self, *args: Any, **named: Any) -> None:
        overload, arguments = matched(type(self).__name__, self.overloads, args, named)
        vars(self).update(arguments)
        self.arguments = without_last_defaults(overload, arguments)
        """The constructor's arguments by position, as C++ would be given them."""
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.overflow_policy = OverflowPolicy.SATURATE
        self.rounding_policy = RoundingPolicy.RTNE
        self.honours_layouts = False
        self._owner: Graph | None = None
        self._uid = -1

    def attach(self, graph: "Graph", uid: int) -> None:
        self._owner = graph
        self._uid = uid

    @property
    def _graph(self) -> "Graph":
        if self._owner is None:
            name = type(self).__name__
            raise InputError(f"this {name} belongs to no graph", fix=f"use graph.CreateOperation(vx.ops.{name}, ...)")
        return self._owner

    def uid(self) -> int:
        return self._uid

    def BindInput(self, tensor: Tensor) -> Self:
        return self.BindInputs([tensor])

    def BindOutput(self, tensor: Tensor) -> Self:
        return self.BindOutputs([tensor])

    def BindInputs(self, tensors: Iterable[Tensor]) -> Self:
        return self._bind(self.inputs, tensors, self._graph.UpdateTensorConsumersMap)

    def BindOutputs(self, tensors: Iterable[Tensor]) -> Self:
        return self._bind(self.outputs, tensors, self._graph.UpdateTensorProducerMap)

    def _bind(self, bound: list[Tensor], tensors: Iterable[Tensor], record: Callable[[Tensor, Self], None]) -> Self:
        if not isinstance(tensors, Iterable):
            raise InputError(f"it is given {tensors!r} to bind", fix="give a list of tensors").at(self)
        listed = list(tensors)
        for tensor in listed:
            if not isinstance(tensor, Tensor) or tensor.graph is not self._graph:
                raise InputError(
                    f"{tensor!r} is not a tensor of this graph",
                    fix="bind what its CreateTensor or CreateTensorPlaceHolder returns",
                ).at(self)
        for tensor in listed:
            bound.append(tensor)
            record(tensor, self)
        self._graph.changed()
        return self

    def SetRoundingPolicy(
        self,
        overflow_policy: OverflowPolicy | str = OverflowPolicy.SATURATE,
        rounding_policy: RoundingPolicy | str = RoundingPolicy.RTNE,
        down_scale_size_rounding: RoundType | str = RoundType.FLOOR,
        accumulator_bits: int = 0,
    ) -> Self:
        """Only the first two have an effect: accumulators are exact, and a pool's own `round_type` gives its size."""
        checked("down_scale_size_rounding", RoundType, down_scale_size_rounding)
        self.overflow_policy = checked("overflow_policy", OverflowPolicy, overflow_policy)
        self.rounding_policy = checked("rounding_policy", RoundingPolicy, rounding_policy)
        self._graph.changed()
        return self

    def Clone(self, graph: "Graph") -> Self:
        """The same operation in `graph`, with nothing bound."""
        clone = copy.copy(self)
        clone.inputs = []
        clone.outputs = []
        return graph.add(clone)

    def ConstantInputsTensor(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor.IsConstTensor()]

    @property
    def origin(self) -> core.Origin:
        return core.Origin(self._uid, type(self).__name__)

    def __repr__(self) -> str:
        return str(self.origin)
