"""Operators that the user defines."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from goldnn.arithmetic import Array
from goldnn.errors import InputError, ModelError, RunError
from goldnn.graph import Shape, Tensor
from goldnn.ops.registry import OPERATORS, Operator, from_data

_PREFIX = "custom "
_Arrays = Array | Sequence[Array]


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


def register(
    name: str, definition: Callable[..., _Arrays], *, shape: Callable[..., Shape | list[Shape]] | None = None
) -> None:
    """Define the custom operator `name` for all sessions that are made from now on.

    `definition` takes the inputs as read-only arrays, and returns an array or a list of them. It is given those
    keyword-only parameters that it names: any of the operator's options, `options` for their raw bytes, and `inputs`
    and `outputs` for the tensors with their quantization. `shape` turns the inputs' shapes into the outputs', which
    lets the operators after it be compiled.
    """
    if not callable(definition):
        raise InputError(f"the definition of {name} is a {type(definition).__name__}", fix="give a function")
    parameters = [] if isinstance(definition, np.ufunc) else [*inspect.signature(definition).parameters.values()]
    wanted = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)

    def run(*inputs: Tensor | None, outs: tuple[Tensor, ...], options: bytes = b"") -> _Arrays:
        supplied = {"options": options, "inputs": inputs, "outputs": outs}
        decoded = decode_options(options) if takes_all or wanted - supplied.keys() else {}
        keywords = {key: value for key, value in decoded.items() if takes_all or key in wanted}
        keywords.update({key: value for key, value in supplied.items() if key in wanted})
        # Broadcasting gives a read-only view.
        arrays = [tensor and np.broadcast_to(tensor.data, tensor.shape) for tensor in inputs]
        try:
            results = definition(*arrays, **keywords)
        except Exception as error:
            raise RunError(f"its registered definition raised {type(error).__name__}: {error}") from error
        # Copies, since the function may keep what it returns.
        return [np.array(result) for result in (results if isinstance(results, list | tuple) else [results])]

    def shapes(*inputs: Tensor | None) -> Shape | list[Shape]:
        assert shape is not None
        return shape(*(tensor and tensor.shape for tensor in inputs))

    OPERATORS[custom_op(name)] = Operator(run, from_data if shape is None else shapes)
