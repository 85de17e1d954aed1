"""One example, in NNAPI's own terms. A record is immutable, and may describe an invalid model."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from goldnn import nnapi
from goldnn.arithmetic import Array
from goldnn.errors import ModelError
from goldnn.graph import Graph, Shape
from goldnn.graph.limits import MAX_NESTING

DTYPES = {name: code.dtype for name, code in nnapi.OperandCode.__members__.items() if name != "MODEL"}
OPERATION_NAMES = nnapi.OperationCode.__members__.keys()
# In the order of their codes in Android's test harness.
LIFETIMES = (
    "TEMPORARY_VARIABLE",
    "SUBGRAPH_INPUT",
    "SUBGRAPH_OUTPUT",
    "CONSTANT_COPY",
    "CONSTANT_REFERENCE",
    "NO_VALUE",
    "SUBGRAPH",
)
VERSIONS = ("V1_0", "V1_1", "V1_2", "V1_3", "AIDL_V1", "AIDL_V2", "AIDL_V3")
# The name of the zero that a variation adds to an input or output, so as to make it an inner tensor.
PLACEHOLDER = "placeholder"


class ChannelScales(NamedTuple):
    channel_dim: int
    scales: tuple[float, ...]


class Operand(NamedTuple):
    name: str
    type: str
    dims: Shape
    scale: float = 0.0
    zero_point: int = 0
    channel_quant: ChannelScales | None = None
    lifetime: str = "TEMPORARY_VARIABLE"
    ignored: bool = False
    data: Array | None = None
    """Flat. On the main graph's outputs, the expected result."""

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("TENSOR_")

    @property
    def is_omitted(self) -> bool:
        """An input is omitted by having no elements, whatever its dims."""
        if self.lifetime == "SUBGRAPH_INPUT":
            return self.data is not None and not self.data.size
        return self.lifetime == "NO_VALUE"

    @property
    def array(self) -> Array:
        """The data in its shape, or still flat if an invalid example has too much or too little."""
        if self.data is None:
            raise ModelError(f"the operand {self.name!r} has no data")
        return self.data.reshape(self.dims) if self.data.size == math.prod(self.dims) else self.data

    @property
    def referenced(self) -> int:
        """The position among the record's subgraphs of the one that it refers to."""
        if self.type != "SUBGRAPH" or self.array.size != 1:
            raise ModelError(f"the operand {self.name!r} must be of type SUBGRAPH, and hold one subgraph's number")
        return int(self.array.item()) + 1


class Operation(NamedTuple):
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Subgraph(NamedTuple):
    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def fed(self) -> list[int]:
        """The inputs that are given a value."""
        return [number for number in self.inputs if not self.operands[number].is_omitted]

    @property
    def feed(self) -> list[Array]:
        return [self.operands[number].array for number in self.fed]


class Record(NamedTuple):
    spec: str
    name: str
    relaxed: bool
    expect_failure: bool
    min_version: str | None
    multinomial_tolerance: float
    subgraphs: tuple[Subgraph, ...]
    exact: bool = False
    """Its integer outputs must equal the expected ones, where Android lets them be one off."""

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]

    @property
    def operands(self) -> Iterator[Operand]:
        return (operand for subgraph in self.subgraphs for operand in subgraph.operands)

    @property
    def operation_names(self) -> list[str]:
        """The operations under test: all but the ADDs of a placeholder."""
        names = (
            operation.name
            for subgraph in self.subgraphs
            for operation in subgraph.operations
            if operation.name != "ADD"
            or not any(subgraph.operands[n].name.startswith(PLACEHOLDER) for n in operation.inputs)
        )
        return list(dict.fromkeys(names))

    def with_main(self, main: Subgraph) -> "Record":
        return self._replace(subgraphs=(main, *self.subgraphs[1:]))

    def mapped(self, change: Callable[[Operand], Operand]) -> "Record":
        """A copy with every operand passed through `change`."""
        subgraphs = (subgraph._replace(operands=tuple(map(change, subgraph.operands))) for subgraph in self.subgraphs)
        return self._replace(subgraphs=tuple(subgraphs))

    def to_graph(self) -> Graph:
        return self._model((0,), {}).to_graph()

    def _model(self, path: tuple[int, ...], built: dict[int, nnapi.Model]) -> nnapi.Model:
        """The last subgraph of a `path` of references, each of which is `built` once."""
        position = path[-1]
        if position in built:
            return built[position]
        if position not in range(len(self.subgraphs)) or position in path[:-1] or len(path) > MAX_NESTING:
            raise ModelError(f"the references {list(path)} leave the model, run in a circle or nest too deep")
        subgraph = self.subgraphs[position]
        model = nnapi.Model(f"subgraph {position}" if position else "")
        for operand in subgraph.operands:
            number = model.add_operand(operand.type, operand.dims, operand.scale, operand.zero_point, operand.name)
            if operand.channel_quant:
                model.set_operand_symm_per_channel_quant_params(number, *operand.channel_quant)
            if operand.lifetime == "SUBGRAPH":
                model.set_operand_value_from_model(number, self._model((*path, operand.referenced), built))
            elif operand.lifetime.startswith("CONSTANT"):
                model.set_operand_value(number, operand.data)
            elif operand.is_omitted:
                model.set_operand_value(number, None)
        for operation in subgraph.operations:
            model.add_operation(*operation)
        model.identify_inputs_and_outputs(subgraph.fed, subgraph.outputs)
        model.relax_computation_float32_to_float16(self.relaxed)
        built[position] = model.finish()
        return model

    def __repr__(self) -> str:
        return f"<Record {self.name}>"
