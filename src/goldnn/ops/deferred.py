"""Operations whose nodes depend on what their front end does not know: a stride, say, or an operand's shape."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from goldnn.arithmetic import Array, Profile
from goldnn.graph import Graph, Node, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.calling import Context
from goldnn.ops.registry import operator
from goldnn.ops.shapes import from_data

MAX_FORMS_PER_OPERATION = 8


@dataclass(eq=False, repr=False)
class LateTranslation(ABC):
    """A front end's way to translate one of its operations later: when it is specialized, or else during a run."""

    profile: ClassVar[str]
    are_constant: Sequence[bool]
    """For each operand, whether the model holds its value."""
    _graphs: Mapping[tuple[object, ...], Graph] = field(default_factory=dict, init=False)

    @property
    def holds_subgraphs(self) -> bool:
        """Whether it has operators and constants within it, which the graph does not show."""
        return False

    @abstractmethod
    def is_parameter(self, position: int) -> bool:
        """Whether the nodes depend on this operand's value."""

    @abstractmethod
    def nodes(self, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> list[Node]:
        """For operands that have shapes. It raises `Unknown` where it needs a parameter that has no value."""

    def graph_for(self, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> tuple[Graph, list[Array]]:
        """During a run: a subgraph and its arguments. Those for the latest few parameters and shapes are kept."""
        given = {position: tensor for position, tensor in enumerate(operands) if tensor}
        variables = [position for position in given if not self.are_constant[position]]
        parameters = [position for position in variables if self.is_parameter(position)]
        arguments = [position for position in variables if position not in parameters]
        key = (*(tensor.shape for tensor in given.values()), *(given[at].data.tobytes() for at in parameters))
        if (graph := self._graphs.get(key)) is None:
            # The graph outlives this run, and the caller may reuse a parameter's array.
            declared = given | {at: given[at].holding(given[at].data.copy()) for at in parameters}
            declared |= {at: given[at].shaped(checked_shape(given[at].shape)) for at in arguments}
            nodes = self.nodes([declared.get(position) for position in range(len(operands))], outs)
            graph = Graph([declared[position] for position in arguments], outs, nodes, profile=self.profile)
            # A new dictionary, so that other threads need no lock.
            self._graphs = dict([*self._graphs.items(), (key, graph)][-MAX_FORMS_PER_OPERATION:])
        return graph, [given[position].data for position in arguments]


def constants(operands: Sequence[Tensor | None]) -> list[bool]:
    return [tensor is not None and tensor.value is not None for tensor in operands]


@operator(from_data)
def deferred(
    *operands: Tensor | None,
    outs: tuple[Tensor, ...],
    context: Context,
    translation: LateTranslation,
    profile: Profile | None = None,
) -> list[Array]:
    """`bind` gives it the `profile`, for `specialize` to bind its nodes with."""
    return context.call(*translation.graph_for(operands, outs))
