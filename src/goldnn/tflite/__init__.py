"""Reading and writing .tflite files.

`read/` turns a file into a graph, and `write/` a graph into a file. What serves both lies here: FlatBuffers access
(`flat.py`), the element types, and the table of operators (`table.py`) with its rows (`builtins.py`,
`audio.py`).
"""

from goldnn.graph import HasGraph, graph_of
from goldnn.graph.file_format import RoundingWarning
from goldnn.tflite import audio
from goldnn.tflite.file_format import TFLITE

__all__ = ["TFLITE", "RoundingWarning", "audio", "rounding_differences", "to_bytes"]


def to_bytes(model: HasGraph) -> bytes:
    return TFLITE.write(graph_of(model)).content


def rounding_differences(model: HasGraph) -> list[str]:
    """One sentence for each kind of operator that LiteRT's reference would round by another rule than the graph."""
    return [*TFLITE.write(graph_of(model)).rounding_differences]
