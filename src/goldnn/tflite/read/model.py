"""Reading a whole file: its buffers, operator codes, variables and entry points."""

from goldnn.arithmetic import Array
from goldnn.errors import Error, located, require
from goldnn.graph import Tensor
from goldnn.graph.file_format import unrecognized
from goldnn.graph.limits import MAX_NESTING, MAX_NODES
from goldnn.tflite.flat import SCHEMA_VERSION, File, UnsupportedFileError, has_identifier, pick, within_file
from goldnn.tflite.read.metadata import note_normalizations
from goldnn.tflite.read.operators import read_operator_code
from goldnn.tflite.read.signatures import read_signatures
from goldnn.tflite.read.subgraph import Reader
from goldnn.tflite.read.tensors import read_buffer


class ModelReader:
    """What the subgraphs of one file share."""

    def __init__(self, data: bytes, name: str) -> None:
        if not has_identifier(data):
            raise unrecognized(data, [".tflite"])
        self.file = File(data)
        self.name = name
        root = self.file.root()
        if root["version"] != SCHEMA_VERSION:
            raise UnsupportedFileError(f"its schema version is {root['version']}, not {SCHEMA_VERSION}")
        if any(entry.text("name") == "COMPRESSION_METADATA" for entry in root.tables("metadata", "Metadata")):
            raise UnsupportedFileError(
                "its weights are compressed for tflite-micro", "bring the file from before that step"
            )
        self.codes = [*map(read_operator_code, root.tables("operator_codes", "OperatorCode"))]
        self._buffer_tables = root.tables("buffers", "Buffer")
        self._buffers: dict[int, Array] = {}
        self.subgraphs = root.tables("subgraphs", "SubGraph")
        self.variables: dict[str, Tensor] = {}
        """Each variable's type and first value, by name."""
        self.initializers: set[int] = set()
        """The subgraphs that have given variables their first values."""
        self._operator_count = 0
        self._readers: dict[tuple[int, tuple[str | None, ...]], Reader] = {}
        self._callers: list[int] = []

        self.signatures = read_signatures(root)
        self._read_entry_points()
        self.file.trust()
        note_normalizations(root, self.buffer, self.graph.inputs)

    @staticmethod
    def open(data: bytes, name: str) -> "ModelReader":
        with located(name), within_file():
            return ModelReader(data, name)

    def reader(self, index: int, handles: tuple[str | None, ...] = ()) -> Reader:
        """A subgraph, translated for a call whose arguments are handles of these variables, or else values."""
        key = (index, handles if any(handles) else ())
        if key not in self._readers:
            require(index not in self._callers, f"subgraph {index} calls itself")
            require(len(self._callers) <= MAX_NESTING, f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
            self._callers.append(index)
            try:
                self._readers[key] = Reader(self, *key)
            finally:
                self._callers.pop()
        return self._readers[key]

    def count_operators(self, count: int) -> None:
        self._operator_count += count
        if self._operator_count > MAX_NODES:
            raise UnsupportedFileError(f"its operators pass the limit of {MAX_NODES:,}", "cut it into smaller models")

    def buffer(self, index: int) -> Array:
        if index not in self._buffers:
            self._buffers[index] = read_buffer(self.file, pick(self._buffer_tables, index, "buffer"))
        return self._buffers[index]

    def _read_entry_points(self) -> None:
        """The first subgraph, and each that a signature names. One that fails concerns its own signatures alone."""
        self.entries = {0: self.reader(0)}
        failures: dict[int, Error] = {}
        for index in dict.fromkeys(signature.subgraph for signature in self.signatures.values()):
            try:
                require(index < len(self.subgraphs), f"it names subgraph {index}, which the model does not have")
                self.entries[index] = self.reader(index)
            except Error as error:
                failures[index] = error
        self.graphs = {index: reader.entry_point() for index, reader in self.entries.items()}
        self.graph = self.graphs[0]
        self.graph.signatures = {
            key: failures.get(signature.subgraph) or signature.resolved(self.graphs[signature.subgraph])
            for key, signature in self.signatures.items()
        }
