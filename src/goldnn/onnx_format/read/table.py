"""How the translation of an ONNX operator is declared.

A translation takes an `Operation`, the node's inputs by position and its attributes by keyword, and gives the results:

    @translates("Unsqueeze", moves=True)
    def unsqueeze(op: Operation, x: Tensor, given_axes: Array | None = None, *, axes: Ints = ()) -> Tensor:

The annotations are checked against the file. An input that is annotated `Array` is a *parameter*: the translation gets
its value. One that admits None may be omitted. A node with any other input or attribute is refused by name.

Where a parameter's value, or a rank or shape that the translation touches, is not known yet, `Unknown` is raised for
it, and it is asked again later. So it should touch no more than it needs: a rank is known sooner than a shape.

An `UnsupportedError` holds only the words that follow the operator's name and "with", such as "the mode cubic".
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin

from numpy.typing import DTypeLike
from onnx import AttributeProto, GraphProto, NodeProto, helper

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import constant, text

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Texts: TypeAlias = tuple[str, ...]

Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor | None]])
Gives: TypeAlias = Callable[[Sequence[Tensor | None], Mapping[str, Any]], Sequence[Tensor]]
"""From a node's inputs and attributes, tensors with its results' types. The last one serves for any further results."""

_ATTRIBUTE_TYPES: dict[object, tuple[int, Callable[[Any], object]]] = {
    int: (AttributeProto.INT, int),
    float: (AttributeProto.FLOAT, float),
    str: (AttributeProto.STRING, text),
    Ints: (AttributeProto.INTS, tuple),
    Floats: (AttributeProto.FLOATS, tuple),
    Texts: (AttributeProto.STRINGS, lambda texts: tuple(map(text, texts))),
    Tensor: (AttributeProto.TENSOR, constant),
    GraphProto: (AttributeProto.GRAPH, lambda graph: graph),
}


def like(*types: int | DTypeLike) -> Gives:
    """Each result has this type, or that of the input at this position."""

    def gives(inputs: Sequence[Tensor | None], _: Mapping[str, Any]) -> list[Tensor]:
        models = [inputs[each] if isinstance(each, int) else Tensor(each) for each in types]
        return [model.blank() for model in models if model]

    return gives


def _alternatives(parameter: inspect.Parameter) -> tuple[Any, ...]:
    annotation = parameter.annotation
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Tensor | Sequence[Tensor | None]]
    _: KW_ONLY
    gives: Gives = like(0)  # noqa: RUF009
    """The results' types, which must be known even while the translation has to wait."""
    moves: bool = False
    """Its results are elements of its operands. It gets those with their quantization, if all have the same."""
    folds: bool = False
    """In a QDQ group it gets the quantized operands, and computes with `Operation.compute`. Or it raises `Declined`."""
    has_weights: bool = False
    """It folds even where no QuantizeLinear follows, or where only its second operand is quantized."""
    takes_stored: bool = False
    """It says for itself what its integers stand for, so any quantization that they come with does no harm."""

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return [*inspect.signature(self.function).parameters.values()][1:]

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self._parameters if parameter.kind < parameter.KEYWORD_ONLY]

    @cached_property
    def _attributes(self) -> dict[str, inspect.Parameter]:
        return {each.name: each for each in self._parameters if each.kind is each.KEYWORD_ONLY}

    @property
    def attribute_names(self) -> list[str]:
        return [*self._attributes]

    def _input(self, position: int) -> inspect.Parameter:
        return self._inputs[min(position, len(self._inputs) - 1)]

    def is_parameter(self, position: int) -> bool:
        return Array in _alternatives(self._input(position))

    def check_inputs(self, node: NodeProto) -> None:
        named = [each for each in self._inputs if each.kind is not each.VAR_POSITIONAL]
        least = sum(each.default is each.empty for each in named) or min(len(self._inputs), 1)
        require(len(node.input) >= least, f"it has {len(node.input)} inputs, where it needs {least}")
        if len(named) == len(self._inputs) and len(node.input) > len(named):
            raise UnsupportedError(f"{len(node.input)} inputs")
        for position, name in enumerate(node.input):
            parameter = self._input(position)
            require(name or NoneType in _alternatives(parameter), f"its input {parameter.name!r} cannot be omitted")

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        values = {}
        for attribute in node.attribute:
            name = text(attribute.name)
            if name not in self._attributes:
                raise UnsupportedError(f"the attribute {name}")
            code, convert = _ATTRIBUTE_TYPES[_alternatives(self._attributes[name])[0]]
            require(attribute.type == code and not attribute.ref_attr_name, f"its attribute {name} has another type")
            values[name] = convert(helper.get_attribute_value(attribute))
        for name, parameter in self._attributes.items():
            require(name in values or parameter.default is not parameter.empty, f"it lacks the attribute {name}")
        return values


TRANSLATIONS: dict[tuple[str, str], Translation] = {}
"""By domain and operator."""


def translates(*kinds: str, domain: str = "", **traits: Any) -> Callable[[Function], Function]:
    """Declare the translation of these operators, with these fields of `Translation`."""

    def declare(function: Function) -> Function:
        for kind in kinds:
            assert (domain, kind) not in TRANSLATIONS, f"{kind} is translated twice"
            TRANSLATIONS[domain, kind] = Translation(function, **traits)
        return function

    return declare
