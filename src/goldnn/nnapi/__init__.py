"""Android's Neural Networks API: build a `Model`, finish it, and give it to a `goldnn.Session`."""

import pkgutil
from importlib import import_module

from goldnn.nnapi.codes import FuseCode, OperandCode, OperationCode, PaddingCode
from goldnn.nnapi.model import Model

__all__ = ["FuseCode", "Model", "OperandCode", "OperationCode", "PaddingCode"]

# Each family of operations declares its signatures as it is imported.
for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
