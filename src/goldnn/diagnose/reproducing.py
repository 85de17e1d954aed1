"""A reproducer to send to a vendor: a few operators, their inputs, and the outputs that they should give."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device
from goldnn.cases import shrink as shrinking
from goldnn.data import npy_bytes, write_outputs
from goldnn.diagnose.comparing import connected, diff, listed, open_session
from goldnn.diagnose.cutting import section
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.report import Finding, Report
from goldnn.diagnose.scrambling import scrambled
from goldnn.diagnose.steps import steps_of, tensor_named
from goldnn.errors import Error, InputError, RunError
from goldnn.files import PathLike
from goldnn.formats import Model, ModelFile, opened
from goldnn.graph import Graph, Origin
from goldnn.session import Engine, Session

_SCRAMBLES = 32
_SHRINK_ATTEMPTS = 300


@dataclass(frozen=True, eq=False)
class Reproducer:
    model: bytes
    """A .tflite file."""
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    """The golden ones."""
    operators: Sequence[Origin]
    """As the original model numbers them."""
    arithmetic: Profile
    report: Report | None = None
    """What the back end makes of it, if there was one."""

    def _arrays(self) -> dict[str, Array]:
        kinds = {"input": self.inputs, "output": self.outputs}
        return {f"{kind}_{position}": array for kind in kinds for position, array in enumerate(kinds[kind])}

    def paths(self, folder: PathLike) -> list[Path]:
        names = [f"{stem}.{suffix}" for stem in self._arrays() for suffix in ("npy", "bin")]
        return [Path(folder, name) for name in ("model.tflite", *names)]

    def save(self, folder: PathLike) -> None:
        """Write model.tflite, and each input_N and output_N as .npy and as raw .bin."""
        tensors = (content for array in self._arrays().values() for content in (npy_bytes(array), array.tobytes()))
        write_outputs("cut", zip(self.paths(folder), chain([self.model], tensors), strict=True))


def cut(
    model: Model,
    inputs: Sequence[Array] | Array | None = None,
    operators: Iterable[int] | None = None,
    *,
    backend: Device | Backend | str | None = None,
    shrink: bool = False,
    scramble: bool = False,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
) -> Reproducer:
    """Cut out the `operators` with these indexes, or else the first in which `backend` is at fault or differs.

    `shrink` reduces the shapes and `scramble` replaces weights, inputs and names, both keeping the back end's failure.
    """
    if backend is None and (operators is None or shrink):
        raise InputError(
            "give --ops, or a --backend to find them" if operators is None else "--shrink needs a --backend"
        )
    session = open_session(model, arithmetic, engine, threads)
    replay, profile = Replay(session, listed(session, inputs, seed)), session.profile
    with ExitStack() as stack:
        device = None if backend is None else stack.enter_context(connected(backend, timeout))

        def examined(candidate: Model, arrays: Sequence[Array]) -> Report:
            return diff(candidate, arrays, backend=device, arithmetic=profile)

        if operators is None:
            operators = _first_failure(examined(model, replay.inputs)).suspects
        graph, arrays = _cut_out(replay, operators)
        keeps_failure = _keeper(examined, graph, arrays) if device and (shrink or scramble) else lambda *_: True
        # Scrambling comes first, since a rare failure recurs more readily among many values.
        if scramble:
            graph, arrays = _scrambled(graph, arrays, profile, seed, keeps_failure)
        if shrink:
            graph, arrays = shrinking.shrink(
                graph, arrays, keeps_failure, arithmetic=profile, attempts=_SHRINK_ATTEMPTS
            )
        content = ModelFile.of(graph).content
        outputs = Session(content, engine="reference", arithmetic=profile).run(*arrays)
        origins = [step.origin for step in steps_of(graph)]
        return Reproducer(content, arrays, outputs, origins, profile, examined(content, arrays) if device else None)


def _first_failure(report: Report) -> Finding:
    if not report.differences:
        raise InputError(f"{report.source} gives the golden values here, so there is no failure to keep")
    return (report.faults or report.differences)[0]


def _cut_out(replay: Replay, operators: Iterable[int]) -> tuple[Graph, Sequence[Array]]:
    known, wanted = {step.origin.index for step in replay.steps}, set()
    for index in operators:
        if not 0 <= index <= max(known, default=-1):
            raise InputError(f"it has no operator {index}, only 0 to {max(known, default=-1)}").at(replay.graph.name)
        wanted.add(index)
    part = section(replay.graph, [step for step in replay.steps if step.origin.index in wanted])
    if not part.outputs:
        raise InputError("these operators compute nothing from the inputs", fix="include one that does")
    arrays = [replay.golden[tensor] for tensor in part.inputs]
    return part.resized(*(array.shape for array in arrays)), arrays


def _keeper(
    examined: Callable[[Model, Sequence[Array]], Report], graph: Graph, inputs: Sequence[Array]
) -> Callable[[Graph, Sequence[Array]], bool]:
    """A test that a variant fails as the original does, and not merely in saturated values."""
    original = _first_failure(examined(graph, inputs))
    most_saturated = max(_saturated_share(original), 0.5)

    def keeps_failure(variant: Graph, arrays: Sequence[Array]) -> bool:
        try:
            report = examined(variant, arrays)
        except Error:
            return False
        return any(
            (finding.verdict, finding.operator.kind) == (original.verdict, original.operator.kind)
            and (finding.comparisons or finding.symptom == original.symptom)
            and bool(finding.comparisons) == bool(original.comparisons)
            and _saturated_share(finding) <= most_saturated
            for finding in report.differences
        )

    return keeps_failure


def _saturated_share(finding: Finding) -> float:
    quantized = [seen for seen in finding.comparisons if seen.tensor.is_quantized and seen.golden.size]
    return max((float(np.isin(seen.golden, seen.tensor.limits).mean()) for seen in quantized), default=0.0)


def _scrambled(
    graph: Graph, inputs: Sequence[Array], profile: Profile, seed: int, keeps_failure: Callable[..., bool]
) -> tuple[Graph, Sequence[Array]]:
    generator = np.random.default_rng(seed)
    for _ in range(_SCRAMBLES):
        if keeps_failure(*(candidate := scrambled(graph, inputs, profile, generator))):
            return candidate
    raise RunError(
        f"the failure did not survive any of {_SCRAMBLES} sets of random weights",
        fix="it may depend on the real ones: try another --seed, or leave out --shrink or --scramble",
    )


def expose(
    model: Model,
    inputs: Sequence[Array] | Array | None = None,
    tensors: Iterable[int | str] | None = None,
    *,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
) -> Reproducer:
    """The whole model, with these tensors, or all operators' results, as outputs after its own."""
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads)
    graph, replay = session.graph, Replay(session, listed(session, inputs, seed))
    chosen = [*replay.writers] if tensors is None else [tensor_named(graph, key) for key in tensors]
    if unwritten := [tensor for tensor in chosen if tensor not in replay.writers]:
        raise InputError(f"no operator computes {unwritten[0].label} from the inputs").at(graph.name)
    outputs = [*graph.outputs, *(tensor for tensor in dict.fromkeys(chosen) if tensor not in graph.outputs)]
    if isinstance(model, ModelFile):
        content = model.exposing([tensor.index for tensor in outputs if tensor.index is not None]).content
    else:
        content = ModelFile.of(replace(graph, outputs=outputs, signatures={})).content
    golden = [replay.golden[tensor] for tensor in outputs]
    return Reproducer(content, replay.inputs, golden, [step.origin for step in replay.steps], session.profile)
