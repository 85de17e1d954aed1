"""LiteRT's `Interpreter`, so that a script moves to goldnn by changing its import."""

import enum
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array, Profile
from goldnn.errors import InputError, ModelError, RunError, UnsupportedError
from goldnn.files import PathLike
from goldnn.graph import Graph, Shape, Tensor
from goldnn.graph.file_format import read_model
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims
from goldnn.session import Engine, Session
from goldnn.tflite.details import Details, operator_details, tensor_details
from goldnn.tflite.reader import FileReader
from goldnn.tflite.shapes import inferred_shapes

_KEPT_SESSIONS = 8
_NOT_ALLOCATED = "the tensors are not allocated", "call allocate_tensors() first"


class OpResolverType(enum.Enum):
    """Every one gives BUILTIN_REF's results."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class DelegateError(InputError, OSError):
    """LiteRT raises an OSError for a delegate whose library is missing, and a ValueError for one whose device is."""


class LoadError(UnsupportedError, ValueError):
    """LiteRT raises a ValueError for any file that it cannot load, sound or not."""


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    """Fail as LiteRT does without the delegate, so that a script falls back to the CPU."""
    raise DelegateError("goldnn computes every result itself, and loads no delegates", "leave it out").at(library)


def _indexes(tensors: Iterable[Tensor]) -> list[int]:
    return [tensor.index for tensor in tensors if tensor.index is not None]


def _open(path: PathLike | None, content: bytes | None) -> FileReader:
    if bool(path) == bool(content):
        raise InputError("give either model_path or model_content")
    if content and not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"model_content must be bytes, not {type(content).__name__}")
    try:
        return FileReader.open(*read_model(content or os.fsdecode(path or "")))
    except UnsupportedError as error:
        raise LoadError(str(error)) from error


def _with_signature_outputs(model: FileReader, subgraph: int) -> Graph:
    """A subgraph that also gives the inner tensors that its signatures name."""
    graph = model.graphs[subgraph]
    signatures = (signature for signature in model.signatures.values() if signature.subgraph == subgraph)
    inner = {index for signature in signatures for index in signature.outputs.values()} - {*_indexes(graph.outputs)}
    results = [tensor for node in graph.nodes for tensor in node.outputs if tensor.index in inner]
    return replace(graph, outputs=[*graph.outputs, *results])


class _Entry:
    """A subgraph that can be invoked, with its input buffers and the tensors of its last run."""

    def __init__(self, model: FileReader, index: int, preserve: bool, options: Mapping[str, Any]) -> None:
        self.reader, self.graph, self.preserve = model.entries[index], _with_signature_outputs(model, index), preserve
        self.shapes = {index: self.tensor(index).nominal_shape or () for index in _indexes(self.graph.inputs)}
        self.inputs: dict[int, Array] = {}
        self.session: Session | None = None
        self.is_allocated = False
        self._inferred: dict[int | None, Shape] = {}
        self._recurrent = set(self.reader.state_tensors.values())
        self._results: list[Array] = []
        self._trace: Mapping[Any, Array] = {}
        self._positions = {
            index: position
            for position, index in enumerate(_indexes(self.graph.outputs))
            if index not in self.shapes and self.tensor(index) not in self.reader.state_tensors
        }
        self._session_for = lru_cache(_KEPT_SESSIONS)(lambda *shapes: Session(self.graph.resized(*shapes), **options))

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.reader.tensors):
            raise InputError(f"there is no tensor {index} among {len(self.reader.tensors)}")
        return self.reader.tensors[index]

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        """The shape given to a computed tensor has no effect, since its operator decides."""
        if shape == self.shapes.get(index) and not strict:
            return
        try:
            tensor, shape = self.tensor(index), checked_shape(shape)
        except ValueError as error:  # in LiteRT, what cannot be resized is a RuntimeError
            raise RunError(str(error)) from error
        if strict and not tensor.shaped(dims := self.reader.declared_dims(tensor)).admits(shape):
            raise RunError(f"{tensor.label} is {format_dims(dims)}, and only open sizes may change if strict")
        if shape == self.shape_of(index):
            return
        if tensor.value is not None or tensor in self.reader.state_tensors:
            raise RunError(f"{tensor.label} cannot be resized, since it is a constant or recurrent state")
        if index in self.shapes:
            self.shapes[index], self.is_allocated = shape, False
            self.inputs, self._results, self._trace, self._inferred = {}, [], {}, {}

    def allocate(self) -> None:
        if self.is_allocated:
            return
        try:
            before, self.session = self.session, self._session_for(*self.shapes.values())
        except ModelError as error:  # in LiteRT, what cannot be prepared or run is a RuntimeError
            raise RunError(str(error)) from error
        if before:
            self.session.state = before.state
        self.clear_recurrent_state()
        self.inputs = {index: self._unset_input(index, shape) for index, shape in self.shapes.items()}
        self.is_allocated = True

    def _unset_input(self, index: int, shape: Shape) -> Array:
        default = self.reader.defaults.get(index)
        if default is not None and default.shape == shape:
            return default.copy()
        return np.zeros(shape, self.tensor(index).dtype)

    def allocated(self) -> Session:
        if self.session is None or not self.is_allocated:
            raise InputError(*_NOT_ALLOCATED)
        return self.session

    def resource_variables(self) -> dict[str, Array]:
        state = self.session.state if self.session else {}
        return {name: array for name, array in state.items() if name not in self._recurrent}

    def clear_recurrent_state(self) -> None:
        """Resource variables stay, as they do in LiteRT."""
        if self.session:
            initial = {state.name: state.initial for state in self.graph.state if state.name in self._recurrent}
            self.session.state = {**self.session.state, **initial}

    def invoke(self) -> None:
        if self.session is None or not self.is_allocated:
            raise RunError(*_NOT_ALLOCATED)
        try:
            if self.preserve:
                self._trace = self.session.trace(*self.inputs.values())
                self._results = [self._trace[index] for index in _indexes(self.graph.outputs)]
            else:
                self._results = self.session.run(*self.inputs.values())
        except ModelError as error:
            raise RunError(str(error)) from error

    def set(self, index: int, value: ArrayLike) -> None:
        array, buffer = np.asarray(value), self.inputs.get(index)
        if buffer is not None and array.dtype == buffer.dtype and array.shape == buffer.shape:
            buffer[...] = array
            return
        tensor, session = self.tensor(index), self.allocated()
        name = self.reader.state_tensors.get(tensor)
        if buffer is None and name not in session.state:
            raise InputError(f"{tensor.label} cannot be set, since it is neither an input nor recurrent state")
        held = self.view(index)
        if (array.dtype, array.shape) != (held.dtype, held.shape):
            found = f"{array.dtype} {list(array.shape)}"
            raise InputError(f"{tensor.label} must be {held.dtype} {list(held.shape)}, not {found}")
        session.state = {**session.state, str(name): array}

    def view(self, index: int) -> Array:
        if self._results and index in self._positions:
            return self._results[self._positions[index]]
        if index in self.inputs:
            return self.inputs[index]
        tensor = self.tensor(index)
        if tensor.value is not None:
            return tensor.value
        session = self.allocated()
        if (name := self.reader.state_tensors.get(tensor)) and name in session.state:
            return session.state[name]
        if index in self._trace:
            return self._trace[index]
        if index in self._positions:
            return np.zeros(self.shape_of(index), tensor.dtype)
        fix = "call invoke() first" if self.preserve else "pass experimental_preserve_all_tensors=True"
        raise InputError(f"{tensor.label} has no value that is kept", fix)

    def shape_of(self, index: int) -> Shape:
        """As the last run left it, or else as the inputs' shapes imply it, or else as the file has it."""
        if index in self.shapes:
            return self.shapes[index]
        if index in self._trace or (self._results and index in self._positions):
            return self.view(index).shape
        if self.session and self.is_allocated and not self._inferred:
            self._inferred = {tensor.index: shape for tensor, shape in inferred_shapes(self.session.graph).items()}
        return self._inferred.get(index, self.tensor(index).nominal_shape or ())

    def details(self, indexes: Sequence[int]) -> list[Details]:
        return [tensor_details(self.reader, index, self.shape_of(index)) for index in indexes]


class Interpreter:
    """Takes LiteRT's arguments, and `engine`, `arithmetic` and `deadline` as a `Session` does.

    The arguments that only tune LiteRT's delegates have no effect.
    """

    def __init__(
        self,
        model_path: PathLike | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        engine: Engine = "native",
        arithmetic: Profile | str | None = None,
        deadline: float | None = None,
    ) -> None:
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise InputError(f"{experimental_op_resolver_type!r} is no OpResolverType")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise InputError(f"num_threads is {num_threads!r}", "give a whole number of 1 or more")
        if experimental_delegates:
            raise InputError("goldnn computes every result itself, and takes no delegates", "leave them out")
        self._model = _open(model_path, model_content)
        self.experimental_compress_quantization_zero_points = experimental_compress_quantization_zero_points
        options = {"engine": engine, "threads": num_threads, "arithmetic": arithmetic, "deadline": deadline}
        self._entries = {
            index: _Entry(self._model, index, experimental_preserve_all_tensors, options)
            for index in self._model.entries
        }
        self._variables: dict[str, Array] = {}
        self._main = self._current = self._entries[0]

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """`input_index` is the tensor's. With `strict`, only the sizes that the model leaves open may change."""
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise InputError(f"{tensor_size!r} is no shape", "give a list of sizes")
        self._main.resize(operator.index(input_index), tuple(sizes.tolist()), strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(operator.index(tensor_index), value)

    def invoke(self) -> None:
        if self._current is not self._main:
            self._switch_to(self._main)
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, output, constant or state, or with `experimental_preserve_all_tensors` of any tensor."""
        entry = self._entries.get(operator.index(subgraph_index))
        if entry is None:
            raise InputError(f"subgraph {subgraph_index} is no entry point, so its tensors are not kept")
        return entry.view(operator.index(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor without a copy. Writing to an input's array sets the input."""
        return lambda: self._main.view(operator.index(tensor_index))

    def reset_all_variables(self) -> None:
        self._main.clear_recurrent_state()

    def get_input_details(self) -> list[Details]:
        return self._main.details(_indexes(self._main.reader.inputs))

    def get_output_details(self) -> list[Details]:
        return self._main.details(_indexes(self._main.reader.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph_index = operator.index(subgraph_index)
        if entry := self._entries.get(subgraph_index):
            return entry.details(range(len(entry.reader.tensors)))
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise InputError(f"there is no subgraph {subgraph_index} among {self.num_subgraphs()}")
        reader = self._model.reader(subgraph_index)
        return [tensor_details(reader, index, t.nominal_shape or ()) for index, t in enumerate(reader.tensors)]

    def num_subgraphs(self) -> int:
        return len(self._model.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._model.signatures.items()
        return {key: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for key, s in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        if signature_key is None and len(self._model.signatures) == 1:
            (signature_key,) = self._model.signatures
        return SignatureRunner(self, signature_key)

    def _get_ops_details(self) -> list[Details]:
        """Private in LiteRT too, but many scripts list the operators with it."""
        return operator_details(self._main.reader)

    def _switch_to(self, entry: _Entry) -> None:
        """Hand the resource variables, which signatures share by name, to the one that runs next."""
        if entry.session and entry is not self._current:
            self._variables.update(self._current.resource_variables())
            entry.session.state = {**entry.session.state, **self._variables}
            self._current = entry


class SignatureRunner:
    """Runs one signature on arrays by name, resizing its inputs to fit them."""

    def __init__(self, interpreter: Interpreter | None = None, signature_key: str | None = None) -> None:
        if interpreter is None:
            raise InputError("a signature runner needs an interpreter", "call its get_signature_runner()")
        model = interpreter._model
        keys = [*model.signatures]
        if signature_key is None or signature_key not in keys:
            raise InputError(f"{signature_key!r} names no one signature", f"the model has {', '.join(keys) or 'none'}")
        signature = model.signatures[signature_key]
        if signature.subgraph not in interpreter._entries:
            model.graph.signature(signature_key)  # raises the error that its subgraph was refused with
        self._interpreter, self._entry = interpreter, interpreter._entries[signature.subgraph]
        self._inputs, self._outputs = dict(sorted(signature.inputs.items())), dict(sorted(signature.outputs.items()))

    def __call__(self, /, **inputs: Array) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise InputError(f"the signature takes the inputs {[*self._inputs]}, not {[*inputs]}")
        arrays = {self._inputs[name]: array for name, array in inputs.items()}
        for index, array in arrays.items():
            self._entry.resize(index, np.shape(array), strict=False)
        self._entry.allocate()
        for index, array in arrays.items():
            self._entry.set(index, array)
        self._interpreter._switch_to(self._entry)
        self._entry.invoke()
        return {name: self._entry.view(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return dict(zip(self._inputs, self._entry.details([*self._inputs.values()]), strict=True))

    def get_output_details(self) -> dict[str, Details]:
        return dict(zip(self._outputs, self._entry.details([*self._outputs.values()]), strict=True))
