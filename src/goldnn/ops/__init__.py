"""The operators. An operator's NumPy definition is its specification; `registry.py` says how one is written."""

from importlib import import_module
from pkgutil import walk_packages

from goldnn.ops.calling import Context, blaming, call, evaluate, infer, window_of, within_limits
from goldnn.ops.registry import OPERATORS, attributes_of, channel_axis, contraction_of, ignores_position
from goldnn.ops.traits import Operator

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

__all__ = [
    "OPERATORS",
    "Context",
    "Operator",
    "attributes_of",
    "blaming",
    "call",
    "channel_axis",
    "contraction_of",
    "evaluate",
    "ignores_position",
    "infer",
    "window_of",
    "within_limits",
]
