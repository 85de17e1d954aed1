"""The .tflite format, as the rest of goldnn sees it."""

from collections.abc import Sequence
from pathlib import Path

from goldnn.graph import Graph
from goldnn.graph.file_format import Format, Written
from goldnn.tflite.external import with_external_buffers
from goldnn.tflite.flat import has_identifier, within_file
from goldnn.tflite.read import ModelReader


class TFLiteFormat(Format):
    name = "tflite"
    suffix = ".tflite"
    profile = "litert"

    def recognizes(self, content: bytes) -> bool:
        return has_identifier(content)

    def gather(self, content: bytes, model_path: Path) -> bytes:
        with within_file():
            return with_external_buffers(content, model_path)

    def read(self, content: bytes, name: str) -> Graph:
        return ModelReader.open(content, name).graph

    def write(self, graph: Graph) -> Written:
        from goldnn.tflite.write import ModelWriter

        writer = ModelWriter(graph)
        omissions = [f"the signature {key!r} is left out: {error}" for key, error in writer.dropped_signatures.items()]
        return Written(writer.layout.to_bytes(), [*writer.rounding_differences], omissions)

    def expose(self, content: bytes, indexes: Sequence[int]) -> bytes:
        from goldnn.tflite.write.exposing import expose

        return expose(content, indexes)


TFLITE = TFLiteFormat()
