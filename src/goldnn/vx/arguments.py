"""Matching a call to one of several signatures by the arguments' types, as C++ chooses among overloads."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, Flag
from inspect import BoundArguments, Parameter, Signature, signature
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_overloads

import numpy as np

from goldnn.errors import InputError

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Ints2: TypeAlias = Annotated[Ints, 2]
Ints3: TypeAlias = Annotated[Ints, 3]
Ints4: TypeAlias = Annotated[Ints, 4]
Ints6: TypeAlias = Annotated[Ints, 6]

T = TypeVar("T")


def _described(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return f"a list of {get_args(kind)[1]} integers"
    if issubclass(get_origin(kind) or kind, Enum):
        return f"a {kind.__name__} ({', '.join(kind.__members__)})"
    plain = {Ints: "a list of integers", Floats: "a list of numbers", int: "a 32-bit integer", float: "a number"}
    return plain.get(kind) or f"a {kind.__name__}"


def _converted(kind: Any, value: Any) -> Any:
    """`value` as the annotated type, or None if it does not fit."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if get_origin(kind) is Annotated:
        items = _converted(Ints, value)
        return items if items is not None and len(items) == get_args(kind)[1] else None
    if get_origin(kind) is Sequence:
        if not isinstance(value, list | tuple | range):
            return None
        items = tuple(_converted(get_args(kind)[0], item) for item in value)
        return None if None in items else items
    if issubclass(kind, Enum) and isinstance(value, str):
        return kind.__members__.get(value)
    if isinstance(value, Flag) and not issubclass(kind, Flag):
        return None
    if kind is int:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return int(value) if isinstance(value, Integral) and -(2**31) <= int(value) < 2**32 else None
    if kind is bool:
        return bool(value) if isinstance(value, Integral) and value in (0, 1) else None
    if kind is float and isinstance(value, Real):
        with np.errstate(over="ignore"), suppress(OverflowError):
            return float(np.float32(value))  # C++ takes a float
    return value if isinstance(value, kind) else None


def checked(name: str, kind: Callable[..., T], value: object) -> T:
    """`value` as `kind`: a list becomes a tuple, a number a float32, and a member's name the member."""
    converted: T | None = _converted(kind, value)
    if converted is None:
        raise InputError(f"{name} must be {_described(kind)}, not {reprlib.repr(value)}")
    return converted


def overloads_of(method: Callable[..., None]) -> list[Signature]:
    signatures = map(signature, get_overloads(method))
    return [each.replace(parameters=list(each.parameters.values())[1:]) for each in signatures]


def _listed(parameter: Parameter) -> str:
    length = f"[{get_args(parameter.annotation)[1]}]" if get_origin(parameter.annotation) is Annotated else ""
    default = getattr(parameter.default, "name", parameter.default)
    return parameter.name + length + ("" if parameter.default is parameter.empty else f"={default}")


class _Unbound(Exception):
    """The number or the names of the arguments do not fit an overload."""


def _bound(overload: Signature, args: Sequence[Any], named: Mapping[str, Any]) -> BoundArguments:
    try:
        return overload.bind(*args, **named)
    except TypeError as error:
        raise _Unbound(error) from error


def without_last_defaults(overload: Signature, arguments: Mapping[str, Any]) -> list[Any]:
    """The arguments by position, up to the last that has no default or differs from it."""
    parameters = list(overload.parameters.values())
    while parameters and arguments[parameters[-1].name] == parameters[-1].default:
        parameters.pop()
    return [arguments[parameter.name] for parameter in parameters]


def matched(
    name: str, overloads: Sequence[Signature], args: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Signature, dict[str, Any]]:
    """The first overload that takes these arguments, and all of its arguments by name."""
    problem = ""
    most = -1
    for overload in overloads:
        arguments: dict[str, Any] = {}
        try:
            call = _bound(overload, args, named)
            call.apply_defaults()
            for key, value in call.arguments.items():
                arguments[key] = checked(key, overload.parameters[key].annotation, value)
        except (_Unbound, InputError) as error:
            # The overload that came furthest is the one that was meant.
            if (progress := len(arguments) + isinstance(error, InputError)) > most:
                problem = str(error)
                most = progress
        else:
            return overload, arguments
    forms = (f"({', '.join(map(_listed, overload.parameters.values()))})" for overload in overloads)
    raise InputError(problem, fix=f"it takes {' or '.join(forms)}").at(name)
