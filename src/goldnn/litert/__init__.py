"""LiteRT's `Interpreter`, so that a script moves to goldnn by changing its import."""

from goldnn.litert.interpreter import (
    DelegateError,
    Interpreter,
    LoadError,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)

__all__ = ["DelegateError", "Interpreter", "LoadError", "OpResolverType", "SignatureRunner", "load_delegate"]
