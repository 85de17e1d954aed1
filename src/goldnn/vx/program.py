"""vx graphs as C++ programs for TIM-VX itself.

A *test* holds its constants, inputs and golden outputs, and checks a run. A *server* holds no data: it reads the
constants, and then each run's inputs, from a pipe, and answers with the outputs. It is a library, which a *host* loads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from goldnn import c_text
from goldnn.arithmetic import Array
from goldnn.comparison import EXACT, Tolerance, for_any_summation_order
from goldnn.errors import UnsupportedError, located
from goldnn.vx import types
from goldnn.vx.graph import Graph
from goldnn.vx.operation import Operation
from goldnn.vx.spec import Quantization
from goldnn.vx.tensor import Tensor
from goldnn.vx.translation import fed_and_kept
from goldnn.vx.types import OverflowPolicy, QuantType, RoundingPolicy

# Float16 is kept as its bits, since few compilers have the type.
_ELEMENTS = {"bool": "uint8_t", "float16": "Half", "float32": "float"}


class Signal:
    """The bytes by which a server and its client take turns."""

    READY = b"Y"
    """The driver has compiled the graph."""
    DONE = b"D"
    """The server has returned to its host: after STOP, or in place of READY."""
    RUN = b"R"
    """A run's inputs follow, and the outputs are the answer."""
    STOP = b"S"


@dataclass(frozen=True)
class Golden:
    values: Array
    tolerance: Tolerance = EXACT

    @property
    def bounds(self) -> tuple[float, float]:
        """The absolute and the relative slack. The former includes any share of the whole tensor's magnitude."""
        _, relative = self.tolerance.bounds(self.values.dtype)
        return float(replace(self.tolerance, rtol=0).slack(self.values).max()), relative


@dataclass(frozen=True)
class Test:
    name: str
    graph: Graph
    inputs: Sequence[Array]
    goldens: Sequence[Golden | None]
    """For each output. None stands for one that is not checked."""
    names: Mapping[Tensor, str] = field(default_factory=dict)
    """What the program's comments and messages call the tensors."""


class Listing:
    """What a program creates for one graph, in order."""

    def __init__(self, graph: Graph) -> None:
        self.operations = graph.OpVector()
        self.inputs, self.outputs = fed_and_kept(graph.tensors, self.operations)
        bound = {tensor for operation in self.operations for tensor in (*operation.inputs, *operation.outputs)}
        self.tensors = [tensor for tensor in graph.tensors if tensor in bound]
        self.constants = [tensor for tensor in self.tensors if tensor.IsConstTensor()]
        self.read_inputs = [tensor for tensor in self.inputs if tensor in bound]
        """The driver refuses an input that no operation reads, so it is left out."""
        self.infers_layouts = any(operation.honours_layouts for operation in self.operations)
        if self.infers_layouts and not all(operation.honours_layouts for operation in self.operations):
            raise UnsupportedError("operations were added to the graph after LayoutInference")
        for tensor in self.tensors:
            if not tensor.typed.element.fills_dtype:
                raise UnsupportedError(f"a TIM-VX program does not take {tensor.typed.type_name}").at(tensor)


def to_cpp(graph: Graph, name: str = "graph") -> str:
    """A program that runs the graph on what its inputs hold now, and checks that the outputs are goldnn's."""
    listing = Listing(graph)
    graph.Run()
    inputs = [tensor.load() if tensor in listing.read_inputs else np.empty(0) for tensor in listing.inputs]
    outputs = [tensor.load() for tensor in listing.outputs]
    return program_of([Test(name, graph, inputs, [Golden(each, for_any_summation_order(each)) for each in outputs])])


def program_of(tests: Sequence[Test]) -> str:
    """A program that runs the tests, or those named on its command line, and exits with 1 if any fails."""
    listings = []
    for test in tests:
        with located(test.name):
            listings.append(Listing(test.graph))
    return _render("test.cc.jinja", tests=[*zip(tests, listings, strict=True)], zip=zip)


def server_program(listings: Sequence[Listing]) -> str:
    """A library that serves any one of these graphs."""
    return _render("server.cc.jinja", listings=listings, signals=Signal)


def host_program() -> str:
    return _render("host.cc.jinja")


def _render(template: str, **variables: Any) -> str:
    spellings = (variable, element_type, elements, spec, constructor, policy)
    return c_text.template(__package__, template).render(**{each.__name__: each for each in spellings}, **variables)


# How C++ spells each thing. The templates call these by name.


def variable(tensor: Tensor) -> str:
    return "graph->CreateTensorPlaceHolder()" if tensor.IsPlaceHolder() else f"t{tensor.GetId()}"


def element_type(tensor: Tensor) -> str:
    name = tensor.typed.dtype.name
    return _ELEMENTS.get(name, f"{name}_t")


def elements(values: Array) -> str:
    return c_text.numbers(values.view(np.uint16) if values.dtype == np.float16 else values)


def spec(tensor: Tensor) -> str:
    roles = [f"TensorAttribute::{role.name}" for role in tensor.attribute]
    attribute = roles[0] if len(roles) == 1 else f"TensorAttribute({' | '.join(roles)})"
    shape = c_text.numbers(max(size, 0) for size in tensor.GetShape())
    parts = [f"DataType::{tensor.GetDataType().name}", f"{{{shape}}}", attribute]
    if (quantization := tensor.GetQuantization()).Type() is not QuantType.NONE:
        parts.append(f"Quantization(QuantType::{quantization.Type().name}, {_parameters(quantization)})")
    return f"TensorSpec({', '.join(parts)})"


def _parameters(quantization: Quantization) -> str:
    scales = quantization.Scales()
    zero_points = quantization.ZeroPoints()
    if quantization.Type() is QuantType.DYNAMIC_FIXED_POINT:
        return f"int8_t({quantization.Fl()})"
    if quantization.Type() is QuantType.ASYMMETRIC:
        return f"{c_text.real(scales[0])}, {zero_points[0]}"
    zeros = f"{{{c_text.numbers(zero_points)}}}" if any(zero_points) else f"std::vector<int32_t>({len(zero_points)})"
    return f"{quantization.ChannelDim()}, {{{c_text.numbers(np.array(scales, np.float32))}}}, {zeros}"


def constructor(operation: Operation) -> str:
    kind = type(operation).__name__
    arguments = (_argument(value, kind) for value in operation.arguments)
    return f"CreateOperation<ops::{kind}>({', '.join(arguments)})"


def _argument(value: object, kind: str) -> str:
    if isinstance(value, Enum):
        # An ONNX-style "Ext" class borrows the enum of its plain form.
        is_shared = type(value).__module__ == types.__name__
        scope = type(value).__name__ if is_shared else f"ops::{kind.removesuffix('Ext')}"
        return f"{scope}::{value.name}"
    if isinstance(value, tuple):
        return f"Ints<{len(value)}>{{{c_text.numbers(value)}}}"
    if isinstance(value, float):
        return c_text.real(value)
    assert isinstance(value, int)
    return str(value).lower()


def policy(operation: Operation) -> str:
    overflow = operation.overflow_policy
    rounding = operation.rounding_policy
    if (overflow, rounding) == (OverflowPolicy.SATURATE, RoundingPolicy.RTNE):
        return ""
    return f".SetRoundingPolicy(OverflowPolicy::{overflow.name}, RoundingPolicy::{rounding.name})"
