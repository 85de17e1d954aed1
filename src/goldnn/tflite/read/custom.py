"""Registering a custom operator, under a name that the reader leaves to its user."""

from goldnn.errors import InputError
from goldnn.ops.custom import UserDefinition, UserShapes, define
from goldnn.tflite.read.operators import COMPILED_FOR, is_builtin
from goldnn.tflite.table import READERS


def register(name: str, definition: UserDefinition, *, shape: UserShapes | None = None) -> None:
    """Define the custom operator `name` for all sessions that are made from now on.

    `definition` takes the inputs as read-only arrays, and returns an array or a list of them. It is given those
    keyword-only parameters that it names: any of the operator's options, `options` for their raw bytes, and `inputs`
    and `outputs` for the tensors with their quantization. `shape` turns the inputs' shapes into the outputs', which
    lets the operators after it be compiled.
    """
    _check_name(name)
    define(name, definition, shape)


def _check_name(name: object) -> None:
    fix = "give the name of a custom operator that goldnn reports as not supported"
    if not isinstance(name, str) or not name:
        raise InputError(f"{name!r} is not the name of an operator", fix)
    if is_builtin(name):
        raise InputError(f"{name} is a built-in operator, and only custom operators can be registered", fix)
    if name in READERS:
        raise InputError(f"goldnn has its own definition of {name}, which cannot be replaced", fix)
    if name in COMPILED_FOR:
        raise InputError(f"{name} marks a model that was compiled for {COMPILED_FOR[name]}, which is never loaded", fix)
