"""A model with the inputs to give it and the outputs to expect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from goldnn.arithmetic import Array
from goldnn.comparison import EXACT, Criterion, Mismatch, compare
from goldnn.graph import Graph, HasGraph


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    name: str
    model: HasGraph
    """Asked for its graph only when the case runs, so that being refused can be what a case expects."""
    inputs: Sequence[Array]
    expected: Sequence[Array | None]
    """None stands for an output that is not compared."""
    tolerance: Criterion | Sequence[Criterion] = EXACT
    """One for all the outputs, or one for each."""
    must_fail: bool = False
    """The model must be refused, or its run must end in an error."""
    later: Sequence["Case"] = ()
    """The runs that follow on a model with state, without a reset. The fields above are then the first run's."""
    generated: Graph | None = None
    """If the model is a file: the graph that it was made from, which takes the first of the inputs."""

    def to_graph(self) -> Graph:
        return self.model.to_graph()

    @property
    def runs(self) -> list["Case"]:
        """Each run as a case of its own."""
        return [replace(self, later=()), *self.later]

    @staticmethod
    def of_runs(runs: Sequence["Case"]) -> "Case":
        return replace(runs[0], later=runs[1:])

    @property
    def criteria(self) -> Sequence[Criterion]:
        return self.tolerance if isinstance(self.tolerance, Sequence) else [self.tolerance] * len(self.expected)

    def mismatches(self, outputs: Sequence[Array]) -> dict[int, Mismatch]:
        """How each wrong output of the first run is wrong, by its position."""
        return {
            position: mismatch
            for position, (actual, wanted, rule) in enumerate(zip(outputs, self.expected, self.criteria, strict=True))
            if wanted is not None and (mismatch := compare(actual, wanted, rule))
        }

    def __repr__(self) -> str:
        return f"<Case {self.name}>"
