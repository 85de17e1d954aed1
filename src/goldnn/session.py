"""The inference session: it checks inputs, runs a model on either engine, and keeps its state between runs."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array, Profile
from goldnn.buffers import is_raw
from goldnn.errors import InputError, located
from goldnn.formats import Model, as_graph
from goldnn.graph import Graph, Quantization, Shape, Signature, Tensor
from goldnn.graph.limits import DEFAULT_DEADLINE_SECONDS
from goldnn.graph.tensor import Dims, format_dims
from goldnn.ops.values import dequantize, quantize
from goldnn.passes import validate, with_sums_marked
from goldnn.reference import ReferenceProgram
from goldnn.reference.runner import Compiler, Program, Runner

Engine: TypeAlias = Literal["native", "reference"]


@dataclass(frozen=True)
class Port:
    """One of a session's inputs or outputs."""

    name: str
    shape: Dims
    """None stands for a size, or a rank, that only a run can tell."""
    tensor: Tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self.tensor.quantization

    def quantize(self, x: ArrayLike) -> Array:
        """Real numbers as this tensor stores them."""
        values = np.asarray(x)
        if not np.can_cast(values.dtype, complex if self.dtype.kind == "c" else float, "same_kind"):
            raise InputError(f"{values.dtype} values are not real numbers").at(self.name)
        return np.asarray(quantize(values, self.tensor))

    def dequantize(self, q: ArrayLike) -> Array:
        """The real numbers that stored values stand for."""
        if is_raw(q) and self.dtype.itemsize > 1:
            raise InputError(f"bytes are not stored values of {self}", fix=f"use np.frombuffer(q, '{self.dtype}')")
        stored = np.asarray(q)
        if self.tensor.is_quantized and stored.dtype != self.dtype and stored.size:
            low, high = self.tensor.limits
            if stored.dtype.kind not in "iu" or stored.min() < low or stored.max() > high:
                raise InputError(f"these {stored.dtype} values are not stored values of {self}")
        return dequantize(self.tensor.holding(stored))

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self.tensor.shaped(self.shape)}>"


class Trace(Mapping[int | str, Array]):
    """Every tensor of one run, by its index in the model or by its name. Iteration gives the indexes."""

    def __init__(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        self.tensors = {tensor.index: tensor for tensor in tensors if tensor.index is not None}
        self._arrays = {t.index: array for t, array in zip(tensors, arrays, strict=True) if t.index is not None}

    def __getitem__(self, key: int | str) -> Array:
        if not isinstance(key, str):
            return self._arrays[key]
        matches = [index for index, tensor in self.tensors.items() if tensor.name == key]
        if len(matches) > 1:
            raise InputError(f"the tensors {matches} are all named {key!r}", fix="ask for one by its index")
        if not matches:
            raise KeyError(key)
        return self._arrays[matches[0]]

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._arrays))

    def __len__(self) -> int:
        return len(self._arrays)


class Session:
    """A model, ready to run. It may be shared among threads, pickled, and used after `fork`.

    `model` is a .tflite file's path or bytes, or anything with `to_graph()`. `threads` defaults to the usable cores,
    and `arithmetic`, a profile or its name, to the model's own. `deadline` is the time in seconds after which a run's
    loops are stopped.
    """

    def __init__(
        self,
        model: Model,
        *,
        engine: Engine = "native",
        threads: int | None = None,
        arithmetic: Profile | str | None = None,
        signature: str | None = None,
        deadline: float | None = None,
    ) -> None:
        _check_options(engine, threads, deadline)
        self._whole = as_graph(model)
        self.graph, input_names, output_names = _entry_point(self._whole, signature)
        validate(self.graph)
        self.graph = with_sums_marked(self.graph)
        self.engine = engine
        self.threads = threads
        self.signature = signature
        self.deadline = deadline
        self.profile = Profile.of(arithmetic or self.graph.profile)
        self.runner = Runner(self._compiler(), self.profile, DEFAULT_DEADLINE_SECONDS if deadline is None else deadline)
        self._state_lock = threading.Lock()
        _SESSIONS.add(self)
        self.reset()

        shapes = [tensor.usual_dims for tensor in self.graph.inputs]
        self.inputs = [*map(Port, input_names, shapes, self.graph.inputs)]
        outputs = self.graph.outputs
        self._shortcut = None
        if all(shape is not None and None not in shape for shape in shapes):
            program = self.program()
            outputs = program.graph.outputs
            self._shortcut = self.runner.shortcut(program)
        self.outputs = [*map(Port, output_names, (tensor.usual_dims for tensor in outputs), self.graph.outputs)]

    def _compiler(self) -> Compiler:
        if self.engine == "reference":
            return ReferenceProgram
        from goldnn.native import compile_graph

        return partial(compile_graph, threads=self.threads)

    def program(self) -> Program:
        """What the engine made of the model, for inputs of the usual shapes."""
        shapes = [port.tensor.shaped(port.shape).shape for port in self.inputs]
        with located(self.graph.name):
            return self.runner.program(self.graph, (*shapes, *(array.shape for array in self._state)))

    def run(self, /, *inputs: Array, **named: Array) -> list[Array]:
        """Run on arrays given by position or by name. The outputs come in the model's order."""
        if self._shortcut and not named:
            if not self._state:
                if outputs := self._shortcut(*inputs):
                    return outputs
            else:
                with self._state_lock:
                    if results := self._shortcut(*inputs, *self._state):
                        return self._keep_state(results)
        return self._run(self.graph, inputs, named)

    def trace(self, /, *inputs: Array, **named: Array) -> Trace:
        """Run as `run` does, and keep every tensor."""
        results = self._run(self._traced, inputs, named)
        return Trace(self._traced.observed, results[len(self.outputs) :])

    def reset(self) -> None:
        """Forget recurrent state and variables."""
        self.state = {state.name: state.initial for state in self.graph.state}

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the recurrent state and variables, by name. Assign such a copy to go back to it."""
        with self._state_lock:
            return {state.name: array.copy() for state, array in zip(self.graph.state, self._state, strict=True)}

    @state.setter
    def state(self, arrays: Mapping[str, Array]) -> None:
        if missing := [state.name for state in self.graph.state if state.name not in arrays]:
            raise InputError(f"the state lacks {', '.join(map(repr, missing))}").at(self.graph.name)
        with self._state_lock:
            self._state = [_checked(state.name, state.read, arrays[state.name]).copy() for state in self.graph.state]

    def resized(self, *shapes: Shape) -> "Session":
        """A new session whose inputs have these shapes, whatever the model declares."""
        if len(shapes) != len(self.inputs) or not all(np.ndim(shape) == 1 for shape in shapes):
            raise InputError(f"it takes a shape for each of the inputs {self.inputs}, but got {shapes}")
        resized = self.graph.resized(*shapes)
        if self.signature is None:
            return Session(resized, **self._options())
        inputs = {port.name: tensor for port, tensor in zip(self.inputs, resized.inputs, strict=True)}
        outputs = {port.name: tensor for port, tensor in zip(self.outputs, resized.outputs, strict=True)}
        entry = {self.signature: Signature(resized, inputs, outputs)}
        return Session(replace(resized, signatures=entry), signature=self.signature, **self._options())

    @cached_property
    def _traced(self) -> Graph:
        return replace(self.graph, observed=[tensor for tensor in self.graph.tensors if tensor.index is not None])

    def _run(self, graph: Graph, inputs: Sequence[Array], named: Mapping[str, Array]) -> list[Array]:
        with located(graph.name):
            arguments = self._arguments(inputs, named)
            if not graph.state:
                return self.runner.run(graph, arguments)
            with self._state_lock:
                return self._keep_state(self.runner.run(graph, [*arguments, *self._state]))

    def _keep_state(self, results: list[Array]) -> list[Array]:
        count = len(results) - len(self._state)
        self._state = results[count:]
        return results[:count]

    def _arguments(self, inputs: Sequence[Array], named: Mapping[str, Array]) -> list[Array]:
        rest = [port.name for port in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or sorted(named) != sorted(rest):
            given = f"{len(inputs)} by position" + (f" and {', '.join(map(repr, named))} by name" if named else "")
            raise InputError(f"it takes the inputs {self.inputs}, but got {given}")
        arrays = [*inputs, *(named[name] for name in rest)]
        return [_checked(port.name, port.tensor, array) for port, array in zip(self.inputs, arrays, strict=True)]

    def _options(self) -> dict[str, Any]:
        return {"engine": self.engine, "threads": self.threads, "arithmetic": self.profile, "deadline": self.deadline}

    def __repr__(self) -> str:
        setting = f"{self.engine} engine, {self.profile.name} arithmetic"
        return f"<Session {self.graph.name!r} ({setting}): {self.inputs} -> {self.outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            partial(Session, signature=self.signature, **self._options()),
            (self._whole,),
            (None, {"state": self.state}),
        )


_SESSIONS: WeakSet[Session] = WeakSet()


def _unlock_after_fork() -> None:
    """The thread that may have held a lock is not in the child. Its run had not yet changed the state."""
    for session in _SESSIONS:
        session._state_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)


def _check_options(engine: Engine, threads: int | None, deadline: float | None) -> None:
    if engine not in ("native", "reference"):
        raise InputError(f"there is no engine {engine!r}", fix="use native or reference")
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"{threads!r} is no number of threads", fix="ask for 1 or more")
    if deadline is not None and not (isinstance(deadline, Real) and deadline >= 0):
        raise InputError(f"the deadline is {deadline!r}", fix="give a number of seconds")


def _entry_point(graph: Graph, signature: str | None) -> tuple[Graph, list[str], list[str]]:
    """The graph to run, with the names of its inputs and outputs."""
    if signature is None:
        return graph, [tensor.name for tensor in graph.inputs], [tensor.name for tensor in graph.outputs]
    entry = graph.signature(signature)
    chosen = entry.to_graph()
    unnamed = chosen.inputs[len(entry.inputs) :]
    return chosen, [*entry.inputs, *(tensor.name for tensor in unnamed)], [*entry.outputs]


def _checked(name: str, tensor: Tensor, given: object) -> Array:
    if not isinstance(given, np.ndarray | np.generic):
        raise InputError(f"the input {name!r} is a {type(given).__name__}", fix=f"give a NumPy array of {tensor.dtype}")
    if given.dtype != tensor.dtype:
        quantizable = tensor.is_quantized and given.dtype.kind == "f"
        raise InputError(
            f"the input {name!r} must be {tensor.dtype}, not {given.dtype}",
            fix="session.inputs[i].quantize(x) converts real values" if quantizable else "nothing is cast silently",
        )
    if not tensor.admits(given.shape):
        raise InputError(f"the input {name!r} must have the shape {format_dims(tensor.dims)}, not {list(given.shape)}")
    return np.asarray(given)
