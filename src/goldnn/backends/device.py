"""Loading, running and tracing models on a back end, in a child process."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from goldnn.arithmetic import Array
from goldnn.backends.child import Child
from goldnn.backends.names import backend_named
from goldnn.backends.protocol import Backend, DeviceError
from goldnn.errors import InputError, UnsupportedError
from goldnn.formats import DEFAULT_FORMAT, Model, ModelFile, format_for, opened

DEFAULT_TIMEOUT_SECONDS = 60.0
_LONGEST_TIMEOUT_SECONDS = 1e6


class Device:
    """Runs a back end, given as an object or by name, in a child process that is replaced when it dies.

    `timeout` limits each load and each run. Whatever goes wrong on the back end's side is a `DeviceError`.
    A device serves one thread.
    """

    def __init__(self, backend: Backend | str, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        if not 0 < timeout < _LONGEST_TIMEOUT_SECONDS:
            raise InputError(f"a time limit of {timeout:g} s is out of range", fix="give a positive number of seconds")
        self.backend = backend_named(backend) if isinstance(backend, str) else backend
        self.name: str = backend if isinstance(backend, str) else getattr(backend, "name", type(backend).__name__)
        self.formats: Collection[str] = getattr(self.backend, "formats", (DEFAULT_FORMAT,))
        self.shows_inner_tensors: bool = getattr(self.backend, "shows_inner_tensors", True)
        self.is_exclusive: bool = getattr(self.backend, "is_exclusive", False)
        self.takes_sequences: bool = getattr(self.backend, "takes_sequences", False)
        self.timeout = timeout
        self._child: Child | None = None
        self._model: ModelFile | None = None

    def load(self, model: Model) -> None:
        """Prepare a model for `invoke`, in its initial state.

        A file reaches the back end as it is, and a graph in a format that the back end takes.
        """
        self._model = None
        file = ModelFile.of(model, self.formats)
        if not file.is_among(self.formats):
            raise UnsupportedError(f"it takes no {file.format.suffix} models").at(self)
        if not (self._child and self._child.alive):
            self._child = Child(self.backend)
        self._ask("load", file.content)
        self._model = file

    def invoke(self, inputs: Sequence[Array]) -> list[Array]:
        """Run the loaded model, which keeps its state from run to run."""
        if self._model is None:
            raise InputError("no model is loaded", fix="call load first")
        if not (self._child and self._child.alive):
            self.load(self._model)
        outputs: list[Array] = self._ask("run", [array.copy(order="C") for array in inputs])
        return outputs

    def run(self, model: Model, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of one run from the initial state."""
        self.load(model)
        return self.invoke(inputs)

    def run_sequence(self, model: Model, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The outputs of each run, one after another from the initial state."""
        self.load(model)
        if self.takes_sequences and len(runs) > 1:
            return self._run_at_once(runs)
        outputs = []
        for run, inputs in enumerate(runs):
            try:
                outputs.append(self.invoke(inputs))
            except DeviceError as error:
                error.run = run
                raise
        return outputs

    def _run_at_once(self, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        assert self._model is not None
        copies = [[array.copy(order="C") for array in inputs] for inputs in runs]
        outputs: list[list[Array]] = self._ask("sequence", (self._model.content, copies), len(runs))
        if len(outputs) != len(runs):
            raise DeviceError(f"it gave the outputs of {len(outputs)} runs, not {len(runs)}").at(self)
        return outputs

    def trace(self, model: Model, inputs: Sequence[Array], indexes: Iterable[int] | None = None) -> dict[int, Array]:
        """Tensors by index, from one run of a copy that has them as outputs.

        By default, they are all that operators write, but for those that cannot be shown without undoing a fusion.
        """
        return self.trace_sequence(model, [inputs], indexes)[0]

    def trace_sequence(
        self, model: Model, runs: Sequence[Sequence[Array]], indexes: Iterable[int] | None = None
    ) -> list[dict[int, Array]]:
        """As `trace`, for each run of a sequence."""
        source = opened(model)
        graph = source.to_graph()
        written = {t.index: t for node in graph.nodes for t in node.outputs if t.index is not None}
        if indexes is None:
            fused = format_for(graph).fused_tensors(graph)
            indexes = (index for index, tensor in written.items() if tensor not in fused)
        chosen = list(dict.fromkeys(indexes))
        if unknown := [index for index in chosen if index not in written]:
            raise InputError(f"no operator writes tensor {unknown[0]}").at(graph.name)
        exposed: Model
        if isinstance(source, ModelFile):
            exposed = source.exposing(chosen)
        else:
            exposed = replace(graph, outputs=[written[index] for index in chosen], signatures={})
        traces = []
        for outputs in self.run_sequence(exposed, runs):
            if len(outputs) != len(chosen):
                raise DeviceError(f"it gave {len(outputs)} outputs, not {len(chosen)}").at(self)
            traces.append(dict(zip(chosen, outputs, strict=True)))
        return traces

    def close(self) -> None:
        """End the child process. The next run starts another."""
        if self._child:
            self._child.close()

    def _ask(self, verb: str, argument: object, runs: int = 1) -> Any:
        assert self._child is not None
        try:
            return self._child.ask(verb, argument, min(runs * self.timeout, _LONGEST_TIMEOUT_SECONDS))
        except DeviceError as error:  # not `located`, since an InputError is the user's and not the back end's
            error.at(self)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_child": None}

    def __str__(self) -> str:
        return f"back end {self.name}"
