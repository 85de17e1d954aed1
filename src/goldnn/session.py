"""The inference session: it checks inputs, runs a model on either engine, and keeps its state between runs."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.buffers import is_raw
from goldnn.errors import InputError, located
from goldnn.formats import Model, as_graph
from goldnn.graph import Graph, Quantization, Shape, Signature, State, Tensor
from goldnn.graph.limits import DEFAULT_DEADLINE_SECONDS
from goldnn.graph.tensor import Dims, format_dims
from goldnn.warm_start import Interface, StoredPort, StoredSession, keyed_model

if TYPE_CHECKING:  # a warm start does without the modules that define operators, so those are imported where used
    from goldnn.arithmetic import Profile
    from goldnn.reference.runner import Compiler, Program, Runner, Shortcut

Engine: TypeAlias = Literal["native", "reference"]


@dataclass(frozen=True)
class Port:
    """One of a session's inputs or outputs."""

    name: str
    shape: Dims
    """None stands for a size, or a rank, that only a run can tell."""
    _like: Tensor
    """The tensor, or a copy from the cache."""
    _find: Callable[[], Tensor] | None = field(default=None, compare=False)

    @property
    def tensor(self) -> Tensor:
        """The one in the session's graph."""
        return self._find() if self._find else self._like

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._like.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self._like.quantization

    def quantize(self, x: ArrayLike) -> Array:
        """Real numbers as this tensor stores them."""
        from goldnn.ops.values import quantize

        values = np.asarray(x)
        if not np.can_cast(values.dtype, complex if self.dtype.kind == "c" else float, "same_kind"):
            raise InputError(f"{values.dtype} values are not real numbers").at(self.name)
        return np.asarray(quantize(values, self._like))

    def dequantize(self, q: ArrayLike) -> Array:
        """The real numbers that stored values stand for."""
        from goldnn.ops.values import dequantize

        if is_raw(q) and self.dtype.itemsize > 1:
            raise InputError(f"bytes are not stored values of {self}", fix=f"use np.frombuffer(q, '{self.dtype}')")
        stored = np.asarray(q)
        if self._like.is_quantized and stored.dtype != self.dtype and stored.size:
            low, high = self._like.limits
            if stored.dtype.kind not in "iu" or stored.min() < low or stored.max() > high:
                raise InputError(f"these {stored.dtype} values are not stored values of {self}")
        return dequantize(self._like.holding(stored))

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self._like.shaped(self.shape)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Port, (self.name, self.shape, self.tensor)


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


class _Prepared(NamedTuple):
    """A model that has been read and checked, and the engine that compiles it."""

    whole: Graph
    graph: Graph
    """The whole, or the signature's part of it."""
    input_names: list[str]
    output_names: list[str]
    profile: "Profile"
    runner: "Runner"


class Session:
    """A model, ready to run. It may be shared among threads, pickled, and used after `fork`.

    `model` is a .tflite or .onnx file's path or bytes, or anything with `to_graph()`. `threads` defaults to the usable
    cores, and `arithmetic`, a profile or its name, to the model's own. `deadline` is the time in seconds after which a
    run's loops are stopped.
    """

    def __init__(
        self,
        model: Model,
        *,
        engine: Engine = "native",
        threads: int | None = None,
        arithmetic: "Profile | str | None" = None,
        signature: str | None = None,
        deadline: float | None = None,
    ) -> None:
        _check_options(engine, threads, deadline)
        self.engine = engine
        self.threads = threads
        self.signature = signature
        self.deadline = deadline
        self._state_lock = threading.Lock()
        _SESSIONS.add(self)

        keyed = keyed_model(model) if engine == "native" else None
        self._stored = StoredSession.of(keyed, threads, arithmetic, signature) if keyed else None
        self._shortcut: Shortcut | None = None
        prepare = partial(_prepare, keyed or model, engine, threads, arithmetic, signature, deadline)
        if not (self._stored and self._start_warm(self._stored, prepare)):
            self._start_cold(prepare())

    def _start_cold(self, prepared: _Prepared) -> None:
        self._prepared: Callable[[], _Prepared] = lambda: prepared
        graph = prepared.graph
        self._name = graph.name
        self._declared_state: Sequence[State] = graph.state
        self.reset()
        if self._stored and not self._stored.suits(graph):
            self._stored = None

        self.inputs = [*map(Port, prepared.input_names, (tensor.usual_dims for tensor in graph.inputs), graph.inputs)]
        results = graph.outputs
        if (shapes := self._fixed_shapes()) is not None:
            results = self._adopt_program(shapes).graph.outputs
        self.outputs = [*map(Port, prepared.output_names, (tensor.usual_dims for tensor in results), graph.outputs)]
        self._awaits_shapes = shapes is None
        if self._stored:
            self._stored.store_interface(
                Interface(_stored_ports(self.inputs), _stored_ports(self.outputs), graph.state)
            )

    def _start_warm(self, stored: StoredSession, prepare: Callable[[], _Prepared]) -> bool:
        """Gives whether the cache had all that it takes."""
        interface = stored.recall_interface()
        if interface is None:
            return False
        self._prepared = prepared = cache(prepare)
        self._name = stored.name
        self._declared_state = interface.state
        self.reset()
        self.inputs = _recalled_ports(interface.inputs, lambda: prepared().graph.inputs)
        self.outputs = _recalled_ports(interface.outputs, lambda: prepared().graph.outputs)
        shapes = self._fixed_shapes()
        self._awaits_shapes = shapes is None
        self._shortcut = None if shapes is None else stored.recall_shortcut(shapes)
        return self._awaits_shapes or self._shortcut is not None

    def _fixed_shapes(self) -> list[Shape] | None:
        """The inputs' usual ones, unless only a run can tell some."""
        shapes = [port.shape for port in self.inputs]
        return None if any(shape is None or None in shape for shape in shapes) else cast(list[Shape], shapes)

    def _adopt_program(self, shapes: Sequence[Shape]) -> "Program":
        """Compile for inputs of these shapes, and make that the shortcut."""
        program = self._program_for(shapes)
        self._shortcut = self.runner.shortcut(program)
        if self._stored:
            self._stored.store_program(shapes, program)
        return program

    def _adopt_first_shapes(self, shapes: Sequence[Shape]) -> None:
        """Where sizes are open, those of the first run are likely to come again, here and in the next process."""
        if self._stored:
            self._shortcut = self._stored.recall_shortcut(shapes)
            if self._shortcut is None:
                self._adopt_program(shapes)
        self._awaits_shapes = False

    @property
    def graph(self) -> Graph:
        return self._prepared().graph

    @property
    def profile(self) -> "Profile":
        return self._prepared().profile

    @property
    def runner(self) -> "Runner":
        return self._prepared().runner

    def program(self) -> "Program":
        """What the engine made of the model, for inputs of the usual shapes."""
        return self._program_for([port.tensor.shaped(port.shape).shape for port in self.inputs])

    def _program_for(self, shapes: Sequence[Shape]) -> "Program":
        with located(self.graph.name):
            return self.runner.program(self.graph, (*shapes, *(array.shape for array in self._state)))

    def run(self, /, *inputs: Array, **named: Array) -> list[Array]:
        """Run on arrays given by position or by name. The outputs come in the model's order."""
        if self._shortcut and not named:
            outputs = self._run_with_state(self._shortcut, inputs) if self._state else self._shortcut(*inputs)
            if outputs is not None:
                return outputs
        arguments = self._arguments(inputs, named)
        if self._awaits_shapes:
            self._adopt_first_shapes([array.shape for array in arguments])
        if self._shortcut:  # once more, now that the inputs are in order
            outputs = self._run_with_state(self._shortcut, arguments) if self._state else self._shortcut(*arguments)
            if outputs is not None:
                return outputs
        return self._run(self.graph, arguments)

    def trace(self, /, *inputs: Array, **named: Array) -> Trace:
        """Run as `run` does, and keep every tensor."""
        results = self._run(self._traced, self._arguments(inputs, named))
        return Trace(self._traced.observed, results[len(self.outputs) :])

    def reset(self) -> None:
        """Forget recurrent state and variables."""
        self.state = {state.name: state.initial for state in self._declared_state}

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the recurrent state and variables, by name. Assign such a copy to go back to it."""
        with self._state_lock:
            return {state.name: array.copy() for state, array in zip(self._declared_state, self._state, strict=True)}

    @state.setter
    def state(self, arrays: Mapping[str, Array]) -> None:
        if missing := [state.name for state in self._declared_state if state.name not in arrays]:
            raise InputError(f"the state lacks {', '.join(map(repr, missing))}").at(self._name)
        with self._state_lock:
            self._state = [
                _checked(state.name, state.read, arrays[state.name]).copy() for state in self._declared_state
            ]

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

    def _run_with_state(self, shortcut: "Shortcut", inputs: Sequence[Array]) -> list[Array] | None:
        with self._state_lock:
            results = shortcut(*inputs, *self._state)
            return results and self._keep_state(results)

    def _run(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        with located(graph.name):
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
            raise InputError(f"it takes the inputs {self.inputs}, but got {given}").at(self._name)
        arrays = [*inputs, *(named[name] for name in rest)]
        with located(self._name):
            return [_checked(port.name, port._like, array) for port, array in zip(self.inputs, arrays, strict=True)]

    def _options(self) -> dict[str, Any]:
        return {"engine": self.engine, "threads": self.threads, "arithmetic": self.profile, "deadline": self.deadline}

    def __repr__(self) -> str:
        setting = f"{self.engine} engine, {self.profile.name} arithmetic"
        return f"<Session {self.graph.name!r} ({setting}): {self.inputs} -> {self.outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            partial(Session, signature=self.signature, **self._options()),
            (self._prepared().whole,),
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


def _prepare(
    model: Model,
    engine: Engine,
    threads: int | None,
    arithmetic: "Profile | str | None",
    signature: str | None,
    deadline: float | None,
) -> _Prepared:
    from goldnn.arithmetic import Profile
    from goldnn.passes import validate, with_sums_marked
    from goldnn.reference.runner import Runner

    whole = as_graph(model)
    graph, input_names, output_names = _entry_point(whole, signature)
    validate(graph)
    profile = Profile.of(arithmetic or graph.profile)
    runner = Runner(_compiler(engine, threads), profile, DEFAULT_DEADLINE_SECONDS if deadline is None else deadline)
    return _Prepared(whole, with_sums_marked(graph), input_names, output_names, profile, runner)


def _stored_ports(ports: Sequence[Port]) -> list[StoredPort]:
    return [StoredPort(port.name, port.shape, port.tensor) for port in ports]


def _recalled_ports(stored: Sequence[StoredPort], tensors: Callable[[], Sequence[Tensor]]) -> list[Port]:
    def find(position: int) -> Tensor:
        return tensors()[position]

    return [Port(*port, partial(find, position)) for position, port in enumerate(stored)]


def _compiler(engine: Engine, threads: int | None) -> "Compiler":
    if engine == "reference":
        from goldnn.reference import ReferenceProgram

        return ReferenceProgram
    from goldnn.native import compile_graph

    return partial(compile_graph, threads=threads)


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
    return np.asarray(given, order="C")
