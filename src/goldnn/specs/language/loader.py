"""Executing a spec file. Nothing else in goldnn executes a user's file."""

import collections
import copy
import itertools
import math
import os
import random
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np

from goldnn.errors import Error, ModelError
from goldnn.files import PathLike, read_text
from goldnn.specs.language import lifetimes, operands, variations
from goldnn.specs.language.compiling import compiled
from goldnn.specs.language.examples import Example
from goldnn.specs.language.expansion import expand
from goldnn.specs.language.models import Model
from goldnn.specs.language.scope import SCOPE, Scope
from goldnn.specs.language.types import SymmPerChannelQuantParams
from goldnn.specs.record import Record

LANGUAGE = (
    Example,
    Model,
    SymmPerChannelQuantParams,
    operands.Operand,
    operands.Input,
    operands.Output,
    operands.IgnoredOutput,
    operands.Internal,
    operands.Parameter,
    operands.BoolScalar,
    operands.Int32Scalar,
    operands.Float16Scalar,
    operands.Float32Scalar,
    operands.Int32Vector,
    operands.Float32Vector,
    operands.SubgraphReference,
    variations.ActivationConverter,
    variations.AxisConverter,
    variations.DataLayoutConverter,
    variations.DataTypeConverter,
    variations.RelaxedModeConverter,
    lifetimes.AllInputsAsInternalCoverter,
    lifetimes.AllOutputsAsInternalCoverter,
    lifetimes.AllTensorsAsInputsConverter,
    lifetimes.ParameterAsInputConverter,
)

# Android runs all specs among its generator's globals, so they find the modules that it or an earlier spec imported.
MODULES = {module.__name__: module for module in (collections, copy, itertools, math, np, os, random, re, sys)}


def read_spec(path: PathLike, seed: int = 0, *, needs_outputs: bool = True) -> list[Record]:
    """A spec file's examples as records. Unless `needs_outputs`, they come without expected outputs."""
    source = read_text(path)
    scope = Scope(str(path))
    namespace = {
        **{word.__name__: word for word in LANGUAGE},
        **MODULES,
        "np": np,
        "Configuration": scope.configuration,
        "__name__": "__main__",
        "__file__": scope.filename,
    }
    try:
        with _isolated(scope, seed):
            code, long_lists = compiled(source, scope.filename)
            exec(code, namespace | long_lists)
            records = expand(scope, Path(path), needs_outputs=needs_outputs)
    except (Exception, SystemExit) as error:
        raise _located(error, scope).at(path) from error
    if not records:
        raise ModelError("it declares no examples", fix="a spec gives its feeds to Example(...)").at(path)
    return records


@contextmanager
def _isolated(scope: Scope, seed: int) -> Iterator[None]:
    """Each file starts from the same random state, and what it prints stays out of our own output."""
    token = SCOPE.set(scope)
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        SCOPE.reset(token)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _located(error: BaseException, scope: Scope) -> Error:
    if isinstance(error, SyntaxError) and error.filename == scope.filename:
        return ModelError(f"{type(error).__name__}: {error.msg}").at(f"line {error.lineno}")
    place = scope.place(reversed(list(traceback.walk_tb(error.__traceback__))))
    return (error if isinstance(error, Error) else ModelError(f"{type(error).__name__}: {error}")).at(place)
