"""The .onnx format, as the rest of goldnn sees it."""

import re
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path

from goldnn.errors import UnsupportedError, located
from goldnn.graph import Graph, Tensor
from goldnn.graph.file_format import Extractor, Format, Written
from goldnn.onnx_format.fusions import fused_tensors

# The format has no mark. Writers put the IR version first, and then a field from the producer's name to the opsets.
_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")


def _require_package() -> None:
    if find_spec("onnx") is None:
        raise UnsupportedError("an .onnx model needs the package onnx", fix="pip install 'goldnn[onnx]'")


class ONNXFormat(Format):
    name = "onnx"
    suffix = ".onnx"
    profile = "onnxruntime"

    def recognizes(self, content: bytes) -> bool:
        return _START.match(content) is not None

    def gather(self, content: bytes, model_path: Path) -> bytes:
        _require_package()
        from goldnn.onnx_format.external import with_external_data

        return with_external_data(content, model_path)

    def read(self, content: bytes, name: str) -> Graph:
        with located(name):
            _require_package()
            from goldnn.onnx_format.read import read_model

            return read_model(content, name)

    def write(self, graph: Graph) -> Written:
        _require_package()
        from goldnn.onnx_format.write import write_model

        return write_model(graph)

    def expose(self, content: bytes, indexes: Sequence[int]) -> bytes:
        from goldnn.onnx_format.exposing import expose

        return expose(content, indexes)

    def extractor(self, content: bytes) -> Extractor:
        from goldnn.onnx_format.extracting import NodeExtractor

        return NodeExtractor(content)

    def fused_tensors(self, graph: Graph) -> Collection[Tensor]:
        return fused_tensors(graph)


ONNX = ONNXFormat()
