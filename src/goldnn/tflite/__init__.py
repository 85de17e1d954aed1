"""Reading and writing .tflite files, by one table of operators and options."""

from importlib import import_module
from pkgutil import iter_modules

from goldnn.graph import HasGraph, graph_of
from goldnn.graph.file_format import RoundingWarning
from goldnn.tflite.file_format import TFLITE

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["TFLITE", "RoundingWarning", "rounding_differences", "to_bytes"]


def to_bytes(model: HasGraph) -> bytes:
    return TFLITE.write(graph_of(model)).content


def rounding_differences(model: HasGraph) -> list[str]:
    """One sentence for each kind of operator that LiteRT's reference would round by another rule than the graph."""
    return [*TFLITE.write(graph_of(model)).rounding_differences]
