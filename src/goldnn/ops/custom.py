"""Operators that the user defines."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from flatbuffers import flexbuffers

from goldnn.arithmetic import Array
from goldnn.errors import InputError, ModelError, RunError
from goldnn.graph import Shape, Tensor
from goldnn.ops.registry import OPERATORS
from goldnn.ops.shapes import ShapeFunction, from_data
from goldnn.ops.traits import Complex, Operator

_PREFIX = "custom "
_Arrays: TypeAlias = Array | Sequence[Array]

UserDefinition: TypeAlias = Callable[..., _Arrays]
UserShapes: TypeAlias = Callable[..., Shape | list[Shape]]


def custom_op(name: str) -> str:
    """The node's operator for a custom operator's name, which cannot clash with one of goldnn's own."""
    return _PREFIX + name


def custom_name(op: str) -> str | None:
    return op.removeprefix(_PREFIX) if op.startswith(_PREFIX) else None


def decode_options(stored: bytes) -> dict[str, Any]:
    """The FlexBuffers map in which converters store a custom operator's attributes."""
    try:
        return dict(flexbuffers.GetRoot(stored).AsMap.Value) if stored else {}
    except Exception as error:  # the decoder checks nothing, and so fails in every way
        raise ModelError("its custom options are not a FlexBuffers map") from error


@contextmanager
def _users_code(role: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(f"its registered {role} raised {type(error).__name__}: {error}") from error


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return [*inspect.signature(function).parameters.values()]
    except ValueError:  # many compiled functions have no signature
        return []


def _is_shape(sizes: object) -> bool:
    return isinstance(sizes, tuple | list) and all(isinstance(size, Integral) for size in sizes)


def _shape_function(shape: UserShapes) -> ShapeFunction:
    def shapes(*inputs: Tensor | None) -> list[Shape]:
        arguments = [tensor and tensor.shape for tensor in inputs]
        with _users_code("shape function"):
            given = shape(*arguments)
        listed = given if isinstance(given, list) else [given]
        if not all(map(_is_shape, listed)):
            problem = f"its registered shape function gave {given!r}"
            raise RunError(problem, fix="return a tuple of integers, or a list of such tuples")
        return listed

    return shapes


def define(name: str, definition: UserDefinition, shape: UserShapes | None) -> None:
    """Make an operator of a user's functions, as `goldnn.register` describes them."""
    if not callable(definition):
        raise InputError(f"the definition of {name} is a {type(definition).__name__}", fix="give a function")
    if not (shape is None or callable(shape)):
        raise InputError(f"the shape of {name} is a {type(shape).__name__}", fix="give a function of the input shapes")
    parameters = [] if isinstance(definition, np.ufunc) else _parameters(definition)
    wanted = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)

    def run(*inputs: Tensor | None, outs: tuple[Tensor, ...], options: bytes = b"") -> _Arrays:
        supplied = {"options": options, "inputs": inputs, "outputs": outs}
        decoded = decode_options(options) if takes_all or wanted - supplied.keys() else {}
        keywords = {key: value for key, value in decoded.items() if takes_all or key in wanted}
        keywords.update({key: value for key, value in supplied.items() if key in wanted})
        # Broadcasting gives a read-only view.
        arrays = [tensor and np.broadcast_to(tensor.data, tensor.shape) for tensor in inputs]
        with _users_code("definition"):
            results = definition(*arrays, **keywords)
            listed = results if isinstance(results, list | tuple) else [results]
            # Copies, since the function may keep what it returns.
            return [np.array(result) for result in listed]

    shape_function = from_data if shape is None else _shape_function(shape)
    OPERATORS[custom_op(name)] = Operator(run, shape_function, complex_numbers=Complex.ANYWHERE)
