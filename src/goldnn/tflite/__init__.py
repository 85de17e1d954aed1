"""Reading and writing .tflite files, by one table of operators and options."""

from importlib import import_module
from pkgutil import iter_modules

from goldnn.tflite.reader import load
from goldnn.tflite.writer import RoundingWarning, rounding_differences, save, to_bytes

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["RoundingWarning", "load", "rounding_differences", "save", "to_bytes"]
