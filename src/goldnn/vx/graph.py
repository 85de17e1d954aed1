"""Building, compiling and running a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, ParamSpec, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from goldnn import graph as core
from goldnn.arithmetic import Array, Profile
from goldnn.buffers import Buffer
from goldnn.errors import InputError, UnsupportedError
from goldnn.graph.limits import MAX_NODES
from goldnn.session import Engine, Session, Trace
from goldnn.vx.arguments import checked
from goldnn.vx.operation import Operation
from goldnn.vx.spec import TensorSpec
from goldnn.vx.tensor import PLACEHOLDER_ID, Tensor
from goldnn.vx.translation import Translation, translate
from goldnn.vx.types import TensorAttribute

Arguments = ParamSpec("Arguments")
Op = TypeVar("Op", bound=Operation)


class CompileOption:
    """Relax mode allows a device to compute float32 in bfloat16. goldnn computes in float32 all the same."""

    def __init__(self) -> None:
        self._relaxed = False

    def isRelaxMode(self) -> bool:
        return self._relaxed

    def setRelaxMode(self, enable: bool = False) -> bool:
        self._relaxed = enable
        return enable


@dataclass
class _Compiled:
    translation: Translation
    session: Session
    last_inputs: list[Array] | None = None
    trace: Trace | None = None


class Graph:
    """Made by `Context.CreateGraph`. It can also be given to `goldnn.Session`, like any other model."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._operations: list[Operation] = []
        self._consumers: dict[Tensor, list[Operation]] = {}
        self._producers: dict[Tensor, Operation] = {}
        self._placeholder = Tensor(self, TensorSpec(), PLACEHOLDER_ID)
        self._options: dict[str, Any] = {}
        self._compiled: _Compiled | None = None

    def CreateTensor(self, spec: TensorSpec, data: ArrayLike | None = None) -> Tensor:
        """`data` is copied. A CONSTANT may also be filled later."""
        tensor = Tensor(self, checked("spec", TensorSpec, spec), len(self.tensors))
        if data is not None:
            tensor.CopyDataToTensor(data)
        self.tensors.append(tensor)
        self.changed()
        return tensor

    def CreateIOTensor(self, spec: TensorSpec, data: Buffer | None = None) -> Tensor:
        """An input or output whose memory is the buffer `data` itself."""
        tensor = Tensor(self, checked("spec", TensorSpec, spec), len(self.tensors))
        tensor.SwapHandle(tensor.map() if data is None else data)
        self.tensors.append(tensor)
        self.changed()
        return tensor

    def CreateTensorPlaceHolder(self) -> Tensor:
        """What is bound in place of an optional operand."""
        return self._placeholder

    # The first form lets an editor show the class's parameters; the second allows for names in place of enum members.
    @overload
    def CreateOperation(
        self, kind: Callable[Arguments, Op], /, *args: Arguments.args, **named: Arguments.kwargs
    ) -> Op: ...
    @overload
    def CreateOperation(self, kind: type[Op], /, *args: Any, **named: Any) -> Op: ...
    def CreateOperation(self, kind: Any, /, *args: Any, **named: Any) -> Any:
        """C++'s `CreateOperation<kind>(args...)`."""
        if not (isinstance(kind, type) and issubclass(kind, Operation)) or kind is Operation:
            raise InputError(f"{kind!r} is not an op class", fix="give one such as vx.ops.Conv2d, then its arguments")
        return self.add(kind(*args, **named))

    def add(self, operation: Op) -> Op:
        if len(self._operations) >= MAX_NODES:
            raise UnsupportedError(f"the graph passes the limit of {MAX_NODES:,} operators")
        operation.attach(self, len(self._operations))
        self._operations.append(operation)
        self.changed()
        return operation

    def changed(self) -> None:
        """Have the next run compile again."""
        self._compiled = None

    def to_graph(self) -> core.Graph:
        """The inputs are the INPUT tensors and the outputs the OUTPUT tensors, each in order of creation."""
        return translate(self.tensors, self._operations, Profile.of("vx")).graph

    def SetCompileOption(self, options: CompileOption) -> None:
        checked("options", CompileOption, options)

    def Compile(
        self, *, arithmetic: Profile | str | None = None, engine: Engine | None = None, threads: int | None = None
    ) -> bool:
        """Check the graph, infer the TRANSIENT shapes and generate code.

        The options are those of `goldnn.Session`. Each holds until a later call gives it again.
        """
        given = {"arithmetic": arithmetic, "engine": engine, "threads": threads}
        self._compile(self._options | {name: value for name, value in given.items() if value is not None})
        return True

    def _compile(self, options: dict[str, Any]) -> _Compiled:
        if self._compiled is None or options != self._options:
            translation = translate(self.tensors, self._operations, Profile.of(options.get("arithmetic", "vx")))
            self._compiled = _Compiled(translation, Session(translation.graph, **options))
            self._options = options
            for tensor, lowered in translation.tensors.items():
                if tensor.is_transient:
                    tensor.typed.dims = lowered.dims
        return self._compiled

    def CompileToBinary(self, buf: object = None, size: object = None) -> NoReturn:
        raise UnsupportedError("only VeriSilicon's driver can write an NBG binary")

    def Run(self) -> bool:
        """Compile if need be, and compute the outputs from what the inputs hold."""
        compiled = self._compiled or self._compile(self._options)
        translation = compiled.translation
        inputs = [*map(self._argument, translation.inputs, translation.graph.inputs)]
        for tensor, array in zip(translation.outputs, compiled.session.run(*inputs), strict=True):
            tensor.store(array)
        compiled.last_inputs = inputs
        compiled.trace = None
        return True

    def _argument(self, tensor: Tensor, lowered: core.Tensor) -> Array:
        if not tensor.is_filled and tensor not in self._consumers:
            return np.zeros(lowered.shape, lowered.dtype)
        return tensor.load().reshape(lowered.shape)

    def traced(self, tensor: Tensor) -> Array:
        """What a TRANSIENT tensor held in the last run. Runs keep none of them, so the first read repeats that run."""
        compiled = self._compiled
        if tensor.IsPlaceHolder() or tensor not in self._producers:
            raise InputError(f"no operation writes {tensor}")
        if compiled is None or compiled.last_inputs is None:
            raise InputError(f"{tensor} has no data yet", fix="call Run first")
        compiled.trace = compiled.trace or compiled.session.trace(*compiled.last_inputs)
        return compiled.trace[tensor.GetId()]

    def InputsTensor(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if TensorAttribute.INPUT in tensor.attribute]

    def OutputsTensor(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if TensorAttribute.OUTPUT in tensor.attribute]

    def GetConstantInputs(self) -> list[Tensor]:
        return [tensor for operation in self._operations for tensor in operation.ConstantInputsTensor()]

    def GetConsumersOp(self, tensor: Tensor) -> list[Operation]:
        return [*self._consumers.get(tensor, ())]

    def GetProducerOp(self, tensor: Tensor) -> Operation | None:
        return self._producers.get(tensor)

    def OpVector(self) -> list[Operation]:
        return [*self._operations]

    def TensorConsumer(self) -> dict[Tensor, list[Operation]]:
        return self._consumers

    def TensorProducer(self) -> dict[Tensor, Operation]:
        return self._producers

    def UpdateTensorConsumersMap(self, tensor: Tensor, op: Operation) -> None:
        self._consumers.setdefault(tensor, []).append(op)

    def RenewTensorConsumersMap(self, org_tensor: Tensor, dst_tensor: Tensor, op: Operation) -> None:
        """Forget the consumers of one tensor and record `op` as a consumer of another. Bindings stay as they are."""
        self._consumers.pop(org_tensor, None)
        self.UpdateTensorConsumersMap(dst_tensor, op)

    def UpdateTensorProducerMap(self, tensor: Tensor, op: Operation) -> None:
        self._producers[tensor] = op

    def PrintGraph(self) -> None:
        for operation in self._operations:
            print(f"{operation}: {operation.inputs} -> {operation.outputs}")


class Context:
    @staticmethod
    def Create() -> "Context":
        return Context()

    def CreateGraph(self, options: CompileOption | None = None) -> Graph:
        graph = Graph()
        graph.SetCompileOption(options or CompileOption())
        return graph

    def isClOnly(self) -> bool:
        return False

    def hasSP(self) -> bool:
        return False
