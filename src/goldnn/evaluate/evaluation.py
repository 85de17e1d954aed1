"""A model and a data set, checked against each other and ready to be scored."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeAlias, Unpack

from goldnn import workers
from goldnn.arithmetic import Profile
from goldnn.arithmetic.profiles import PROFILES
from goldnn.backends import Device
from goldnn.cores import usable_cores
from goldnn.data import ImageOptions, Preprocessing, read_labels
from goldnn.data.images import refuse_image_options
from goldnn.errors import InputError
from goldnn.evaluate.classes import Classes
from goldnn.evaluate.datasets import Arrays, open_dataset
from goldnn.evaluate.results import Report, ResultFile
from goldnn.evaluate.scoring import Classifier, RowReader, Scorer, class_count
from goldnn.files import PathLike
from goldnn.formats import Model
from goldnn.ops import OPERATORS
from goldnn.ops.custom import custom_name
from goldnn.parallel import distribute
from goldnn.session import Session

Baseline: TypeAlias = Model | Session | Profile | Device


class Evaluation:
    """Scores a classifier with one input on `data`: a folder of images, a CSV of them, or a .npy or .npz file.

    `labels` is a file of the model's class names, and `truth` a file of the samples' own labels. `offset` is added to
    labels that are numbers. `against` is another model, profile or device. `scores` is the output that has the
    scores. `quantize` says that arrays hold real numbers. The other keywords are the `ImageOptions`.
    """

    def __init__(
        self,
        model: Model | Session,
        data: PathLike,
        *,
        labels: PathLike | None = None,
        truth: PathLike | None = None,
        offset: int = 0,
        against: Baseline | None = None,
        scores: int = 0,
        quantize: bool = False,
        **images: Unpack[ImageOptions],
    ) -> None:
        self.session = model if isinstance(model, Session) else Session(model, threads=1)
        self.classes = Classes(class_count(self.session, scores), read_labels(labels) if labels else None, offset)
        if self.classes.names and len(self.classes.names) != self.classes.count:
            raise InputError(
                f"it has {len(self.classes.names)} names, but the model has {self.classes.count} classes",
                fix="give one line for each class; the samples' own labels go to `truth`",
            ).at(labels)
        self.dataset = open_dataset(Path(data), Path(truth) if truth else None, self.classes)
        if isinstance(self.dataset, Arrays):
            refuse_image_options(images, "the samples are arrays")
        elif quantize:
            raise InputError("`quantize` applies only to arrays, and the samples are images")
        self._images = images
        self._quantize = quantize

        self.model = Classifier(self.session, self._reader(self.session), scores)
        self.other: Classifier | None = None
        self.other_name: str | None = None
        if against is not None:
            self.other, self.other_name = self._baseline(_resolved(against, self.session.profile), scores)
        self._scorer = Scorer(self.model, self.other, self.classes.count)

    def _reader(self, session: Session) -> Preprocessing | RowReader:
        if isinstance(self.dataset, Arrays):
            return RowReader.of(self.dataset, session, None if self._quantize else self.session.inputs[0])
        return Preprocessing.of(session.graph, session.inputs[0], **self._images)

    def _baseline(self, against: Baseline, scores: int) -> tuple[Classifier, str]:
        own = self.session
        reader = self.model.reader
        if isinstance(against, Device):
            return Classifier(own, reader, scores, against), str(against)
        if isinstance(against, Profile):
            session = Session(own.graph, engine=own.engine, threads=own.threads, arithmetic=against)
            return Classifier(session, reader, scores), f"profile {against.name}"
        session = against if isinstance(against, Session) else Session(against, engine=own.engine, threads=own.threads)
        if (count := class_count(session, scores)) != self.classes.count:
            raise InputError(f"it has {count} classes, and the first model {self.classes.count}").at(session.graph.name)
        return Classifier(session, self._reader(session), scores), f"model {session.graph.name}".strip()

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
        results = ResultFile(csv, self.classes.names) if csv else None
        with ExitStack() as stack:
            if self.other and self.other.device:
                stack.enter_context(self.other.device)
                jobs = jobs or (1 if self.other.device.is_exclusive else None)
            if not (executor or scheduler) and self._suits_threads() and (jobs := jobs or usable_cores()) > 1:
                executor = stack.enter_context(ThreadPoolExecutor(jobs))
            work = distribute(lambda: scorer, self.dataset.batches(), jobs=jobs, executor=executor, scheduler=scheduler)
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
        classifiers = filter(None, (self.model, self.other))
        return isinstance(self.dataset, Arrays) and all(
            each.session.engine == "native" and not each.needs_lock for each in classifiers
        )


def _resolved(against: Baseline, own: Profile) -> Baseline:
    """A word that names both a profile and a back end is the profile, unless the model already runs under that."""
    if not isinstance(against, str):
        return against
    kind, colon, rest = against.partition(":")
    if colon and kind in ("profile", "backend"):
        return Profile.of(rest) if kind == "profile" else Device(rest)
    if against in PROFILES and not (against == own.name and against in ("litert", "tflm")):
        return Profile.of(against)
    if kind not in ("command", "litert", "native") and (Path(against).suffix or Path(against).is_file()):
        return Profile.of(against) if against.lower().endswith(".toml") else against
    try:
        return Device(against)
    except InputError as error:
        raise InputError(error.problem, f"{error.fix}; or a profile ({', '.join(PROFILES)}); or a model") from error
