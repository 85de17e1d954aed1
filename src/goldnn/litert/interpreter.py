"""The classes and functions of `ai_edge_litert.interpreter`, with its arguments and its kinds of error."""

import enum
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.errors import InputError, UnsupportedError
from goldnn.files import PathLike
from goldnn.litert.outline import OutlinedModel
from goldnn.litert.subgraph_session import SubgraphSession
from goldnn.session import Engine
from goldnn.warm_start import read_keyed

if TYPE_CHECKING:
    from goldnn.arithmetic import Profile
    from goldnn.tflite.read.details import Details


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


def _open(path: PathLike | None, content: bytes | None) -> OutlinedModel:
    if bool(path) == bool(content):
        raise InputError("give either model_path or model_content")
    if content and not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"model_content must be bytes, not {type(content).__name__}")
    try:
        return OutlinedModel(*read_keyed(content or os.fsdecode(path or "")))
    except UnsupportedError as error:
        raise LoadError(str(error)) from error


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
        arithmetic: "Profile | str | None" = None,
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
            index: SubgraphSession(self._model, index, experimental_preserve_all_tensors, options)
            for index in self._model.entries
        }
        self._variables: dict[str, Array] = {}
        self._main = self._entries[0]
        self._current = self._main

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

    def get_input_details(self) -> list["Details"]:
        return self._main.details(self._main.outline.inputs)

    def get_output_details(self) -> list["Details"]:
        return self._main.details(self._main.outline.outputs)

    def get_tensor_details(self, subgraph_index: int = 0) -> list["Details"]:
        from goldnn.tflite.read.details import tensor_details

        subgraph_index = operator.index(subgraph_index)
        if entry := self._entries.get(subgraph_index):
            return entry.details(range(len(entry.reader.tensors)))
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise InputError(f"there is no subgraph {subgraph_index} among {self.num_subgraphs()}")
        reader = self._model.reader.reader(subgraph_index)
        return [tensor_details(reader, index, t.nominal_shape or ()) for index, t in enumerate(reader.tensors)]

    def num_subgraphs(self) -> int:
        return len(self._model.reader.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._model.signatures.items()
        return {key: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for key, s in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        if signature_key is None and len(self._model.signatures) == 1:
            (signature_key,) = self._model.signatures
        return SignatureRunner(self, signature_key)

    def _get_ops_details(self) -> list["Details"]:
        """Private in LiteRT too, but many scripts list the operators with it."""
        from goldnn.tflite.read.details import operator_details

        return operator_details(self._main.reader)

    def _entry_of(self, signature_key: str, subgraph: int) -> SubgraphSession:
        if subgraph not in self._entries:
            self._model.reader.graph.signature(signature_key)  # raises the error that its subgraph was refused with
        return self._entries[subgraph]

    def _switch_to(self, entry: SubgraphSession) -> None:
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
        self._interpreter = interpreter
        self._entry = interpreter._entry_of(signature_key, signature.subgraph)
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))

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

    def get_input_details(self) -> dict[str, "Details"]:
        return dict(zip(self._inputs, self._entry.details([*self._inputs.values()]), strict=True))

    def get_output_details(self) -> dict[str, "Details"]:
        return dict(zip(self._outputs, self._entry.details([*self._outputs.values()]), strict=True))
