"""The run-time state of one subgraph: its session, input buffers and the results of its last run."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.errors import InputError, ModelError, RunError
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims
from goldnn.litert.outline import OutlinedModel
from goldnn.session import Session
from goldnn.warm_start import KeyedModel

if TYPE_CHECKING:
    from goldnn.tflite.read.details import Details
    from goldnn.tflite.read.subgraph import Reader

_KEPT_SESSIONS = 8
_NOT_ALLOCATED = "the tensors are not allocated", "call allocate_tensors() first"


def _new_session(model: OutlinedModel, subgraph: int, options: Mapping[str, Any], *shapes: Shape) -> Session:
    key = model.key and f"{model.key}, subgraph {subgraph}, {shapes}"
    return Session(KeyedModel(model.file.name, key, lambda: model.graph(subgraph).resized(*shapes)), **options)


class SubgraphSession:
    """A subgraph that can be invoked, with its input buffers and the tensors of its last run."""

    def __init__(self, model: OutlinedModel, subgraph: int, preserve: bool, options: Mapping[str, Any]) -> None:
        self._model = model
        self._subgraph = subgraph
        self.outline = model.entries[subgraph]
        self.preserve = preserve
        self.shapes = {index: self.tensor(index).nominal_shape or () for index in self.outline.arguments}
        self.inputs: dict[int, Array] = {}
        self.session: Session | None = None
        self.is_allocated = False
        self._inferred: dict[int | None, Shape] = {}
        self._results: list[Array] = []
        self._trace: Mapping[Any, Array] = {}
        self._positions = {
            index: position
            for position, index in enumerate(self.outline.results)
            if index not in self.shapes and index not in self.outline.state_names
        }
        self._session_for = lru_cache(_KEPT_SESSIONS)(partial(_new_session, model, subgraph, options))

    @property
    def reader(self) -> "Reader":
        return self._model.reader.entries[self._subgraph]

    def tensor(self, index: int) -> Tensor:
        if index in self.outline.tensors:
            return self.outline.tensors[index]
        if not 0 <= index < len(self.reader.tensors):
            raise InputError(f"there is no tensor {index} among {len(self.reader.tensors)}")
        return self.reader.tensors[index]

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        """The shape given to a computed tensor has no effect, since its operator decides."""
        if shape == self.shapes.get(index) and not strict:
            return
        try:
            tensor = self.tensor(index)
            shape = checked_shape(shape)
        except ValueError as error:  # in LiteRT, what cannot be resized is a RuntimeError
            raise RunError(str(error)) from error
        if strict and not tensor.shaped(dims := self.reader.declared_dims(tensor)).admits(shape):
            raise RunError(f"{tensor.label} is {format_dims(dims)}, and only open sizes may change if strict")
        if shape == self.shape_of(index):
            return
        if tensor.value is not None or index in self.outline.state_names:
            raise RunError(f"{tensor.label} cannot be resized, since it is a constant or recurrent state")
        if index in self.shapes:
            self.shapes[index] = shape
            self.is_allocated = False
            self.inputs = {}
            self._results = []
            self._trace = {}
            self._inferred = {}

    def allocate(self) -> None:
        if self.is_allocated:
            return
        before = self.session
        try:
            self.session = self._session_for(*self.shapes.values())
        except ModelError as error:  # in LiteRT, what cannot be prepared or run is a RuntimeError
            raise RunError(str(error)) from error
        if before:
            self.session.state = before.state
        self.clear_recurrent_state()
        self.inputs = {index: self._unset_input(index, shape) for index, shape in self.shapes.items()}
        self.is_allocated = True

    def _unset_input(self, index: int, shape: Shape) -> Array:
        default = self.outline.defaults.get(index)
        if default is not None and default.shape == shape:
            return default.copy()
        return np.zeros(shape, self.tensor(index).dtype)

    def allocated(self) -> Session:
        if self.session is None or not self.is_allocated:
            raise InputError(*_NOT_ALLOCATED)
        return self.session

    def resource_variables(self) -> dict[str, Array]:
        state = self.session.state if self.session else {}
        return {name: array for name, array in state.items() if name not in self.outline.recurrent_state}

    def clear_recurrent_state(self) -> None:
        """Resource variables stay, as they do in LiteRT."""
        if self.session:
            self.session.state = {**self.session.state, **self.outline.recurrent_state}

    def invoke(self) -> None:
        if self.session is None or not self.is_allocated:
            raise RunError(*_NOT_ALLOCATED)
        try:
            if self.preserve:
                self._trace = self.session.trace(*self.inputs.values())
                self._results = [self._trace[index] for index in self.outline.results]
            else:
                self._results = self.session.run(*self.inputs.values())
        except ModelError as error:
            raise RunError(str(error)) from error

    def set(self, index: int, value: ArrayLike) -> None:
        array = np.asarray(value)
        buffer = self.inputs.get(index)
        if buffer is not None and array.dtype == buffer.dtype and array.shape == buffer.shape:
            buffer[...] = array
            return
        tensor = self.tensor(index)
        session = self.allocated()
        name = self.outline.state_names.get(index)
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
            return tensor.data
        session = self.allocated()
        if (name := self.outline.state_names.get(index)) and name in session.state:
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
        if self.session and self.is_allocated:
            if index in self._positions:
                shape = self.session.outputs[self._positions[index]].shape
                if shape is not None and None not in shape:
                    return cast(Shape, shape)
            self._inferred = self._inferred or _inferred_shapes(self.session)
        return self._inferred.get(index, self.tensor(index).nominal_shape or ())

    def details(self, indexes: Sequence[int]) -> list["Details"]:
        return [*map(self._details, indexes)]

    def _details(self, index: int) -> "Details":
        shape = self.shape_of(index)
        if index in self.outline.details and shape == tuple(self.outline.details[index]["shape"]):
            return deepcopy(self.outline.details[index])
        from goldnn.tflite.read.details import tensor_details

        return tensor_details(self.reader, index, shape)


def _inferred_shapes(session: Session) -> dict[int | None, Shape]:
    from goldnn.writing.shapes import inferred_shapes

    return {tensor.index: shape for tensor, shape in inferred_shapes(session.graph).items()}
