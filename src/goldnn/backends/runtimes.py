"""LiteRT and tflite-micro. Each is imported only when a model is loaded, which happens in a child process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from goldnn.arithmetic import Array
from goldnn.backends.protocol import DeviceError, LoadedModel
from goldnn.errors import InputError, UnsupportedError


@dataclass(frozen=True)
class LiteRT:
    resolver: str
    """A member of LiteRT's OpResolverType."""
    delegate: str | None = None
    """The path of a vendor's delegate library."""
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_exclusive(self) -> bool:
        return self.delegate is not None

    def load(self, model: bytes) -> LoadedModel:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        interpreter = Interpreter(
            model_content=model,
            experimental_op_resolver_type=OpResolverType[self.resolver],
            experimental_delegates=self._delegates(),
            num_threads=1,
        )
        interpreter.allocate_tensors()
        # Otherwise LiteRT's own kernels would answer in the delegate's name.
        if self.delegate and not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
            raise UnsupportedError("the delegate took none of the model's operators")
        return partial(_run_litert, interpreter)

    def _delegates(self) -> list[Any]:
        from ai_edge_litert.interpreter import load_delegate

        try:
            return [load_delegate(self.delegate, self.options)] if self.delegate else []
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"cannot load it as a delegate: {error}").at(self.delegate) from error


def _run_litert(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    feeds = list(zip(interpreter.get_input_details(), inputs, strict=True))
    if resized := [(port, array) for port, array in feeds if tuple(port["shape"]) != array.shape]:
        for port, array in resized:
            interpreter.resize_tensor_input(port["index"], array.shape)
        interpreter.allocate_tensors()
    for port, array in feeds:
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


class TFLiteMicro:
    ARENA_BYTES = 2**30  # only the pages that a model touches cost memory

    def load(self, model: bytes) -> LoadedModel:
        import tflite
        from tflite_micro.python.tflite_micro.runtime import Interpreter

        interpreter = Interpreter.from_bytes(model, arena_size=self.ARENA_BYTES)
        output_count = tflite.Model.GetRootAs(model).Subgraphs(0).OutputsLength()

        def run(inputs: Sequence[Array]) -> list[Array]:
            for position, array in enumerate(inputs):
                interpreter.set_input(array, position)
            try:
                interpreter.invoke()
            except RuntimeError as error:  # most of its kernels look at their operands' types only now
                raise DeviceError(f"it refused the model: {error}", kind="refused") from error
            return [interpreter.get_output(position) for position in range(output_count)]

        return run
