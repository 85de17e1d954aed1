"""Writing a whole file: a graph, its signatures and the subgraphs that they call."""

from collections.abc import Mapping

from goldnn.arithmetic import Profile
from goldnn.errors import Error, located
from goldnn.graph import Graph, Signature
from goldnn.tflite.write.records import EntryPoint, FileLayout, Subgraph
from goldnn.tflite.write.subgraph import Writer


def _own_signatures(graph: Graph) -> Mapping[str, Signature | Error]:
    """A changed copy of a graph still has the original's signatures, which would bring the whole original along."""
    graphs = (entry.graph for entry in graph.signatures.values() if isinstance(entry, Signature))
    is_copy = any(other.signatures and other is not graph for other in graphs)
    return {} if is_copy else graph.signatures


class ModelWriter:
    """What the subgraphs of one file share."""

    def __init__(self, graph: Graph) -> None:
        self.profile = Profile.of(graph.profile)
        self.is_foreign = graph.format != "tflite"
        """Whether its types may be ones that TFLite has no kernels for. Other graphs are written node for node."""
        self.rounding_differences: dict[str, None] = {}
        self.dropped_signatures: dict[str, Error] = {}
        """Why each is not in the file."""
        self.subgraphs: list[Subgraph] = []
        self.called: dict[Graph, int] = {}
        with located(graph.name):
            self.layout = FileLayout(self.subgraphs, self._write_entry_points(graph))

    def _write_entry_points(self, graph: Graph) -> dict[str, EntryPoint]:
        """Write the graph, and those of its signatures that can be written."""
        signatures = _own_signatures(graph)
        others = (entry.graph for entry in signatures.values() if isinstance(entry, Signature))
        places = {entry: self.add_subgraph(Subgraph()) for entry in dict.fromkeys([graph, *others])}
        written: dict[Graph, Writer | Error] = {graph: Writer(self, graph, places.pop(graph))}
        written.update({entry: self._attempt(entry, index) for entry, index in places.items()})
        entry_points = {}
        for key, entry in signatures.items():
            if isinstance(entry, Error):
                self.dropped_signatures[key] = entry
            elif isinstance(outcome := written[entry.graph], Error):
                self.dropped_signatures[key] = outcome
            else:
                entry_points[key] = outcome.entry_point(entry)
        return entry_points

    def _attempt(self, graph: Graph, index: int) -> Writer | Error:
        """A subgraph that fails stays empty, and leaves behind none that it calls."""
        count = len(self.subgraphs)
        called = dict(self.called)
        try:
            return Writer(self, graph, index)
        except Error as error:
            del self.subgraphs[count:]
            self.called = called
            return error

    def add_subgraph(self, subgraph: Subgraph) -> int:
        self.subgraphs.append(subgraph)
        return len(self.subgraphs) - 1
