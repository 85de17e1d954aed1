"""A model and a data set, checked against each other and ready to be scored."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeAlias, Unpack

from goldnn import workers
from goldnn.arithmetic import Profile
from goldnn.arithmetic.profiles import PROFILES
from goldnn.backends import Device
from goldnn.cores import usable_cores
from goldnn.data import ImageOptions, read_labels
from goldnn.errors import InputError
from goldnn.evaluate.classes import Classes
from goldnn.evaluate.datasets import Arrays, open_dataset
from goldnn.evaluate.pairing import comparable_outputs
from goldnn.evaluate.readers import sample_reader
from goldnn.evaluate.results import Report, ResultFile
from goldnn.evaluate.scoring import Baseline, Contender, Scorer, Scores
from goldnn.files import PathLike
from goldnn.formats import Model, ModelFile, opened
from goldnn.ops import OPERATORS
from goldnn.ops.custom import custom_name
from goldnn.parallel import PerProcess, distribute
from goldnn.session import Engine, Port, Session

Against: TypeAlias = Model | Session | Profile | Device

_BOTH_PROFILE_AND_BACKEND = ("litert", "tflm", "onnxruntime")
_BACKENDS_WITH_PATHS = ("command", "litert", "native", "timvx")


class Evaluation:
    """Runs a model on `data`: a folder of images, a CSV of them, or a .npy or .npz file.

    `against` is another model, profile or device, which a model that is no classifier needs. `scores` is the output
    that has the classes' scores, by default the first. `labels` is a file of the model's class names, and `truth` a
    file of the samples' own labels. `offset` is added to labels that are numbers. `quantize` says that arrays of floats
    hold real numbers. `engine`, `arithmetic` and `signature` open a model that is no session yet. The other keywords
    are the `ImageOptions`.
    """

    def __init__(
        self,
        model: Model | Session,
        data: PathLike,
        *,
        labels: PathLike | None = None,
        truth: PathLike | None = None,
        offset: int = 0,
        against: Against | None = None,
        scores: int | None = None,
        quantize: bool = False,
        engine: Engine = "native",
        arithmetic: Profile | str | None = None,
        signature: str | None = None,
        **images: Unpack[ImageOptions],
    ) -> None:
        self._file: ModelFile | None = None
        if not isinstance(model, Session):
            source = opened(model)
            self._file = source if isinstance(source, ModelFile) and signature is None else None
            model = Session(source, engine=engine, threads=1, arithmetic=arithmetic, signature=signature)
        self.dataset = open_dataset(Path(data), model)
        self._reader_for = partial(sample_reader, self.dataset, first=model, quantize=quantize, **images)
        self.model = self._contender(model)
        self.session = self.model.session

        asks_for_classes = bool(labels or truth or offset) or scores is not None
        own_scores = self._scores(self.session, scores or 0, required=asks_for_classes or against is None)
        self.classes = _classes(own_scores.classes, labels, offset) if own_scores else None
        if self.classes:
            try:
                self.dataset.read_labels(self.classes, Path(truth) if truth else None)
            except InputError as error:
                if asks_for_classes or against is None:
                    raise
                self.dataset.note = f"none used, since {error.problem}"  # its row may be an embedding

        self.other: Contender | None = None
        self.other_name: str | None = None
        baseline = None
        if against is not None:
            self.other, self.other_name = self._other(_resolved(against, self.session.profile))
            baseline = self._baseline(self.other, own_scores)
        self.compared_outputs = baseline.pairs if baseline else {}
        """From the positions of the model's outputs to those of the other's."""
        self._scorer = PerProcess(partial(Scorer, self.model, own_scores, baseline))

    def _contender(self, session: Session) -> Contender:
        reader = self._reader_for(session)
        return Contender(reader.sized(session), reader)

    def _scores(self, session: Session, output: int, *, required: bool) -> Scores | None:
        if not 0 <= output < len(session.outputs):
            raise InputError(f"it has no output {output}, only {session.outputs}").at(session.graph.name)
        port = session.outputs[output]
        count = _row_length(port)
        if count is None and required:
            raise InputError(
                f"its output {port} is not one row of scores for two or more classes",
                fix="name another with `scores`, or leave out all labels and compare it with `against`",
            ).at(session.graph.name)
        follows_the_image = not isinstance(self.dataset, Arrays) and None in (port.tensor.dims or ())[1:]
        return None if count is None or (follows_the_image and not required) else Scores(output, count)

    def _other(self, against: Against) -> tuple[Contender, str]:
        own = self.session
        if isinstance(against, Device):
            return Contender(own, self.model.reader, against, self._file), str(against)
        if isinstance(against, Profile):
            session = Session(own.graph, engine=own.engine, threads=own.threads, arithmetic=against)
            return Contender(session, self.model.reader), f"profile {against.name}"
        if not isinstance(against, Session):
            graph = opened(against).to_graph()
            signature = own.signature if own.signature in graph.signatures else None
            against = Session(graph, engine=own.engine, threads=own.threads, signature=signature)
        return self._contender(against), f"model {against.graph.name}".strip()

    def _baseline(self, other: Contender, scores: Scores | None) -> Baseline:
        outputs = self.session.outputs
        other_outputs = other.session.outputs
        if other.reader is self.model.reader:  # it is the same model
            return Baseline(other, {position: position for position in range(len(outputs))}, scores)
        pairs = comparable_outputs(outputs, other_outputs)
        if scores is None:
            if len(pairs) < min(len(outputs), len(other_outputs)):
                raise InputError(f"it gives {other_outputs}, but the first model {outputs}").at(
                    other.session.graph.name
                )
            return Baseline(other, pairs, None)
        other_scores = self._scores(other.session, pairs.get(scores.output, scores.output), required=True)
        assert other_scores is not None
        if other_scores.classes != scores.classes:
            problem = f"it has {other_scores.classes} classes, and the first model {scores.classes}"
            raise InputError(problem).at(other.session.graph.name)
        return Baseline(other, dict(sorted({**pairs, scores.output: other_scores.output}.items())), other_scores)

    def run(
        self,
        *,
        csv: PathLike | None = None,
        jobs: int | None = None,
        executor: Executor | None = None,
        scheduler: str | None = None,
        advance: Callable[[int], object] = lambda done: None,
    ) -> Report:
        """Score every sample, on the local cores unless there is an `executor` or a Dask `scheduler`.

        Each sample's result goes to `csv` as it comes, and `advance` is told how many more are done.
        """
        report = Report()
        started = time.perf_counter()
        scorer = self._scorer
        results = ResultFile(csv, self.classes, self.compared_outputs) if csv else None
        batches = self.dataset.batches()
        with ExitStack() as stack:
            if self.other and self.other.device:
                stack.enter_context(self.other.device)
                jobs = jobs or (1 if self.other.device.is_exclusive else None)
            if not (executor or scheduler) and self._suits_threads() and (jobs := jobs or usable_cores()) > 1:
                executor = stack.enter_context(ThreadPoolExecutor(jobs))
            work = distribute(lambda: scorer.value, batches, jobs=jobs, executor=executor, scheduler=scheduler)
            for samples in stack.enter_context(closing(work)):
                if results:
                    results.append(samples)
                for sample in samples:
                    report.add(sample)
                advance(len(samples))
        report.seconds = time.perf_counter() - started
        return report

    def _suits_threads(self) -> bool:
        """Machine code runs without the GIL, and threads spare the arrays a trip through a pipe."""
        if not workers.FORKS and any(map(custom_name, OPERATORS)):
            return True  # a new process would lack the operators that the user registered
        contenders = filter(None, (self.model, self.other))
        return isinstance(self.dataset, Arrays) and all(
            each.session.engine == "native" and not each.needs_lock for each in contenders
        )


def _row_length(port: Port) -> int | None:
    """If the output is one row of two or more numbers."""
    sizes = [size or 1 for size in port.shape or ()]
    return math.prod(sizes) if sum(size > 1 for size in sizes) == 1 and port.dtype.kind in "iuf" else None


def _classes(count: int, labels: PathLike | None, offset: int) -> Classes:
    names = read_labels(labels) if labels else None
    if names and len(names) != count:
        raise InputError(
            f"it has {len(names)} names, but the model has {count} classes",
            fix="give one line for each class; the samples' own labels go to `truth`",
        ).at(labels)
    return Classes(count, names, offset)


def _resolved(against: Against, own: Profile) -> Against:
    """A word that names both a profile and a back end is the profile, unless the model already runs under that."""
    if not isinstance(against, str):
        return against
    kind, colon, rest = against.partition(":")
    if colon and kind in ("profile", "backend"):
        return Profile.of(rest) if kind == "profile" else Device(rest)
    if against in PROFILES and not (against == own.name and against in _BOTH_PROFILE_AND_BACKEND):
        return Profile.of(against)
    if kind not in _BACKENDS_WITH_PATHS and (Path(against).suffix or Path(against).is_file()):
        return Profile.of(against) if against.lower().endswith(".toml") else against
    try:
        return Device(against)
    except InputError as error:
        raise InputError(error.problem, f"{error.fix}; or a profile ({', '.join(PROFILES)}); or a model") from error
