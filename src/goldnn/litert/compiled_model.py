"""LiteRT's `CompiledModel`, as a layer over the `Interpreter`. Most of its mistakes are a RuntimeError."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from goldnn.errors import Error, InputError, RunError, UnsupportedError
from goldnn.files import PathLike
from goldnn.litert.interpreter import Interpreter
from goldnn.litert.options import Environment, HardwareAccelerator, Options
from goldnn.litert.subgraph_session import SubgraphSession
from goldnn.litert.tensor_buffer import TensorBuffer

_ONLY_SIGNATURE = "<placeholder signature>"
"""The key that LiteRT gives a model that has no signatures."""
_HOST_MEMORY = 1
"""Among LiteRT's kinds of buffer."""

Item = TypeVar("Item")


class _Ports(NamedTuple):
    """A signature's inputs, or its outputs."""

    role: str
    names: list[str]
    indexes: list[int]

    def at(self, position: int) -> int:
        return _at(self.indexes, position, self.role)

    def named(self, name: str) -> int:
        if name not in self.names:
            raise RunError(f"there is no {self.role} {name!r}", f"the signature has {', '.join(self.names)}")
        return self.indexes[self.names.index(name)]


class _Signature(NamedTuple):
    key: str
    subgraph: int
    inputs: _Ports
    outputs: _Ports


def _at(items: Sequence[Item], position: int, what: str) -> Item:
    if not 0 <= position < len(items):
        raise RunError(f"there is no {what} {position} among {len(items)}")
    return items[position]


def _signatures(interpreter: Interpreter) -> list[_Signature]:
    model = interpreter._model
    if not model.signatures:
        main = model.entries[0]
        sides = {"input": main.inputs, "output": main.outputs}
        ports = (_Ports(role, [main.tensors[n].name for n in indexes], indexes) for role, indexes in sides.items())
        return [_Signature(_ONLY_SIGNATURE, 0, *ports)]
    signatures = []
    for key, entry in model.signatures.items():
        outline = model.entries.get(entry.subgraph)
        inputs = _in_subgraph_order("input", entry.inputs, outline.inputs if outline else [])
        outputs = _in_subgraph_order("output", entry.outputs, outline.outputs if outline else [])
        signatures.append(_Signature(key, entry.subgraph, inputs, outputs))
    return signatures


def _in_subgraph_order(role: str, indexes: Mapping[str, int], listed: Sequence[int]) -> _Ports:
    """An inner tensor that the signature names comes last."""
    positions = {index: position for position, index in enumerate(listed)}
    names = sorted(indexes, key=lambda name: positions.get(indexes[name], len(listed)))
    return _Ports(role, names, [indexes[name] for name in names])


class CompiledModel:
    """Made by `from_file` or `from_buffer`, which also take `engine`, `arithmetic` and `deadline` as a `Session` does.

    A signature is compiled when its shapes are first needed.
    """

    def __init__(
        self,
        hardware_accel: HardwareAccelerator | None,
        environment: Environment | None,
        options: Options | None,
        **arguments: Any,
    ) -> None:
        if options is not None and hardware_accel is not None:
            raise InputError("give either options or hardware_accel")
        options = options or Options(HardwareAccelerator.CPU if hardware_accel is None else hardware_accel)
        if not options.hardware_accelerators & HardwareAccelerator.CPU:
            raise UnsupportedError("goldnn computes every result on the CPU", "add HardwareAccelerator.CPU")
        try:
            self._interpreter = Interpreter(num_threads=max(options.cpu_options.num_threads, 0) or None, **arguments)
        except Error as error:
            raise RunError(str(error)) from error
        self._signatures = _signatures(self._interpreter)
        self.environment = environment or Environment()

    @classmethod
    def from_file(
        cls,
        model_path: PathLike,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **session_options: Any,
    ) -> Self:
        return cls(hardware_accel, environment, options, model_path=model_path, **session_options)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **session_options: Any,
    ) -> Self:
        return cls(hardware_accel, environment, options, model_content=model_data, **session_options)

    def close(self) -> None:
        """Let go of the model. Its buffers can still be read."""
        self._signatures = []
        vars(self).pop("_interpreter", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Describing.

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {s.key: {"inputs": [*s.inputs.names], "outputs": [*s.outputs.names]} for s in self._signatures}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        key = self._signature(index).key
        return {"key": key, **self.get_signature_list()[key]}

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_index(self, key: str) -> int:
        """-1 if there is none. An empty key means the first."""
        return next((index for index, signature in enumerate(self._signatures) if key in ("", signature.key)), -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._keyed(signature_key)
        return _details(self._entry(signature), signature.inputs)

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._keyed(signature_key)
        return _details(self._allocated(signature), signature.outputs)

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        signature = self._signature(signature_index)
        return _requirements(_new_buffer(self._entry(signature), signature.inputs.at(input_index)))

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        signature = self._signature(signature_index)
        return _requirements(_new_buffer(self._allocated(signature), signature.outputs.at(output_index)))

    def is_fully_accelerated(self) -> bool:
        """Whether every operator of every signature runs as machine code."""
        programs = (self._allocated(signature).allocated().program() for signature in self._signatures)
        return not any(getattr(program, "declined", True) for program in programs)

    # Buffers and their shapes.

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._signature(signature_index)
        return [_new_buffer(self._entry(signature), index) for index in signature.inputs.indexes]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._signature(signature_index)
        return [_new_buffer(self._allocated(signature), index) for index in signature.outputs.indexes]

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        signature = self._keyed(signature_key)
        return _new_buffer(self._entry(signature), signature.inputs.named(input_name))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        signature = self._keyed(signature_key)
        return _new_buffer(self._allocated(signature), signature.outputs.named(output_name))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        signature = self._signature(signature_index)
        self._entry(signature).resize(signature.inputs.at(input_index), tuple(map(int, dims)), strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        try:
            signature = self._keyed(signature_key)
            index = signature.inputs.named(input_name)
        except RunError as error:  # here alone, LiteRT raises a ValueError
            raise InputError(str(error)) from error
        self._entry(signature).resize(index, tuple(map(int, dims)), strict)

    # Running.

    def run_by_index(
        self, signature_index: int, input_buffers: Sequence[TensorBuffer], output_buffers: Sequence[TensorBuffer]
    ) -> None:
        signature = self._signature(signature_index)
        _, _, inputs, outputs = signature
        if len(input_buffers) != len(inputs.indexes) or len(output_buffers) != len(outputs.indexes):
            given = f"{len(input_buffers)} and {len(output_buffers)} buffers"
            raise RunError(f"the signature takes {inputs.names} and gives {outputs.names}, but got {given}")
        self._run(signature, inputs.indexes, input_buffers, output_buffers)

    def run_by_name(
        self, signature_key: str, input_map: Mapping[str, TensorBuffer], output_map: Mapping[str, TensorBuffer]
    ) -> None:
        """An input that is left out keeps the buffer that it had."""
        signature = self._keyed(signature_key)
        if missing := [name for name in signature.outputs.names if name not in output_map]:
            raise RunError(f"the output {missing[0]!r} has no buffer")
        given = [name for name in signature.inputs.names if name in input_map]
        inputs = [input_map[name] for name in given]
        outputs = [output_map[name] for name in signature.outputs.names]
        self._run(signature, [*map(signature.inputs.named, given)], inputs, outputs)

    def _run(
        self,
        signature: _Signature,
        indexes: Sequence[int],
        inputs: Sequence[TensorBuffer],
        outputs: Sequence[TensorBuffer],
    ) -> None:
        """`indexes` are those of the inputs' tensors, which read their buffers in place."""
        entry = self._entry(signature)
        for position, index in enumerate(indexes):
            if entry.inputs.get(index) is not inputs[position].array:
                _bind(entry, dict(zip(indexes, inputs, strict=True)))
                break
        entry.allocate()
        self._interpreter._switch_to(entry)
        entry.invoke()
        for position, index in enumerate(signature.outputs.indexes):
            result = entry.view(index)
            outputs[position].viewed(result.dtype, result.shape)[...] = result

    def _signature(self, index: int) -> _Signature:
        return _at(self._signatures, index, "signature")

    def _keyed(self, key: str) -> _Signature:
        if (index := self.get_signature_index(key)) < 0:
            raise RunError(f"there is no signature {key!r}", f"the model has {', '.join(self.get_signature_list())}")
        return self._signatures[index]

    def _entry(self, signature: _Signature) -> SubgraphSession:
        return self._interpreter._entry_of(signature.key, signature.subgraph)

    def _allocated(self, signature: _Signature) -> SubgraphSession:
        entry = self._entry(signature)
        entry.allocate()
        return entry


def _bind(entry: SubgraphSession, buffers: Mapping[int, TensorBuffer]) -> None:
    """An input takes its buffer's shape too, where the model leaves those sizes open."""
    for index, buffer in buffers.items():
        shape = buffer.array.shape
        tensor = entry.tensor(index)
        if shape != entry.shapes[index] and tensor.shaped(entry.reader.declared_dims(tensor)).admits(shape):
            entry.resize(index, shape, strict=False)
    entry.allocate()
    for index, buffer in buffers.items():
        entry.inputs[index] = buffer.viewed(entry.tensor(index).dtype, entry.shapes[index])


def _new_buffer(entry: SubgraphSession, index: int) -> TensorBuffer:
    return TensorBuffer(np.zeros(entry.shape_of(index), entry.tensor(index).dtype))


def _requirements(buffer: TensorBuffer) -> dict[str, Any]:
    return {"buffer_size": buffer.array.nbytes, "supported_types": [_HOST_MEMORY]}


def _details(entry: SubgraphSession, ports: _Ports) -> dict[str, Any]:
    described = {}
    for name, index in zip(ports.names, ports.indexes, strict=True):
        tensor = entry.tensor(index)
        shape = [*entry.shape_of(index)]
        described[name] = {"name": tensor.name, "index": index, "dtype": tensor.type_name, "shape": shape}
    return described
