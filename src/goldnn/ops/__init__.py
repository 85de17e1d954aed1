"""The operators, one module for each family. An operator's NumPy definition is its specification."""

from importlib import import_module
from pkgutil import iter_modules

from goldnn.ops.registry import OPERATORS, Context, Operator, attributes_of, evaluate, infer

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["OPERATORS", "Context", "Operator", "attributes_of", "evaluate", "infer"]
