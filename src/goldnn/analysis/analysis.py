"""A model and a data set, checked against each other, and the two passes that analyze them."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar, Unpack

from goldnn.analysis.baseline import Baseline, Subject
from goldnn.analysis.checking import Checker
from goldnn.analysis.conclusions import Conclusions
from goldnn.analysis.dynamic_layers import quantizes_at_run_time
from goldnn.analysis.measuring import Measurer
from goldnn.analysis.network import Network, is_real, rounds_values, with_keys
from goldnn.analysis.pairing import FloatModel
from goldnn.analysis.ranges import is_lossy
from goldnn.analysis.report import Report
from goldnn.analysis.samples import Entry, Sample, Samples, tasks
from goldnn.analysis.totals import added, output_sqnr
from goldnn.analysis.workers import Observer, Tally, Worker, baselines
from goldnn.data import ImageOptions
from goldnn.errors import InputError
from goldnn.evaluate.datasets import open_dataset
from goldnn.evaluate.readers import sample_reader
from goldnn.files import PathLike
from goldnn.formats import Model, as_graph
from goldnn.graph import Graph
from goldnn.parallel import PerProcess, distribute
from goldnn.session import Session

T = TypeVar("T")

DEFAULT_TOP = 10


class Analysis:
    """Finds where quantization loses accuracy on `data`: a folder of images, a CSV of them, or a .npy or .npz file.

    `float_model` is the model that it was quantized from. `quantize` says that arrays hold real numbers, and the
    other keywords apply to images. A `Session` brings its engine, arithmetic and signature.
    """

    def __init__(
        self,
        model: Model | Session,
        data: PathLike,
        *,
        float_model: Model | Session | None = None,
        quantize: bool = False,
        **images: Unpack[ImageOptions],
    ) -> None:
        self.session = session = model if isinstance(model, Session) else Session(model, threads=1)
        graph = with_keys(session.graph)
        if not any(quantizes_at_run_time(part) or any(map(is_lossy, part.tensors)) for part in graph.walk()):
            fix = "give the quantized model first, and this one as `float_model`"
            raise InputError("it is not quantized, so it has no error to analyze", fix).at(graph.name)
        self.dataset = open_dataset(Path(data), session)
        self._reader = sample_reader(self.dataset, session, quantize=quantize, **images)
        self._samples = Samples(self._reader)
        first = self._first_sample(data)
        self._shapes = first.shapes
        network = Network(graph, session.profile, first.shapes, session.engine)
        _check_measurable(network, has_float_model=float_model is not None)
        paired = None if float_model is None else FloatModel.of(_graph(float_model, session), network, first)
        self._subject = Subject(graph, session.profile, session.engine, paired)

    def _first_sample(self, data: PathLike) -> Sample:
        first_problem = ""
        for entry in (entry for entries in tasks(self.dataset) for entry in entries):
            try:
                return self._samples.read(entry)
            except InputError as error:
                first_problem = first_problem or f"{entry}: {error.problem}"
        raise InputError(f"none of its samples can be read ({first_problem})").at(data)

    def run(
        self,
        *,
        top: int = DEFAULT_TOP,
        jobs: int | None = None,
        executor: Executor | None = None,
        scheduler: str | None = None,
        advance: Callable[[int], object] = lambda done: None,
    ) -> Report:
        """Measure every operator, then try the advice for the worst `top`.

        The work goes to the local cores unless there is an `executor` or a Dask `scheduler`. `advance` is told how
        many more samples are done, and each is done twice.
        """
        if top < 0:
            raise InputError(f"`top` is {top}", fix="give 0 or more")
        started = time.perf_counter()
        compiled = PerProcess(partial(baselines, self._subject))

        def one_pass(make_observer: Callable[[Baseline], Observer[T]]) -> Tally[T]:
            worker = PerProcess(partial(Worker, self._samples, compiled, make_observer, self._shapes))
            total = Tally[T]()

            def start() -> Callable[[list[Entry]], Tally[T]]:
                return lambda entries: worker.value(entries)  # it holds on to `worker`, so that other threads find it

            work = distribute(start, tasks(self.dataset), jobs=jobs, executor=executor, scheduler=scheduler)
            with closing(work):
                for tally in work:
                    total = added(total, tally)
                    advance(tally.samples + len(tally.unreadable))
            return total

        measured = one_pass(Measurer)
        baseline = compiled.value(self._shapes)
        assert measured.totals is not None and measured.totals.baseline_errors is not None
        conclusions = Conclusions(baseline, measured.totals, top)
        checks = one_pass(partial(Checker, conclusions.plan)).totals
        assert checks is not None
        other = self._subject.float_model
        return Report(
            model=self._subject.graph.name,
            float_model=other.graph.name if other else None,
            arithmetic=self._subject.profile.name,
            preprocessing=str(self._reader),
            samples=measured.samples,
            sqnr=conclusions.sqnr,
            baseline_sqnr=output_sqnr(measured.totals.baseline_errors) if other else None,
            input_sensitivity=output_sqnr(measured.totals.input_errors or ()),
            inputs=[*map(conclusions.tensor, filter(is_real, baseline.network.graph.inputs))],
            outputs=[*map(conclusions.tensor, baseline.network.scored)],
            operators=conclusions.operators(checks),
            ranking=[operator.origin.index for operator in conclusions.ranked],
            left_in_float=conclusions.mixtures(checks),
            unreadable=measured.unreadable,
            seconds=time.perf_counter() - started,
        )


def _graph(float_model: Model | Session, session: Session) -> Graph:
    """At the same entry point as the quantized model, if it has one of that name."""
    if isinstance(float_model, Session):
        return float_model.graph
    graph = as_graph(float_model)
    signature = session.signature
    return graph.signature(signature).to_graph() if signature and signature in graph.signatures else graph


def _check_measurable(network: Network, has_float_model: bool) -> None:
    name = network.source.name
    if not network.scored:
        raise InputError("none of its outputs is computed from real numbers").at(name)
    if not has_float_model and not any(map(rounds_values, network.operators)):
        problem = "only its weights are quantized, so it is the same as its own graph in floats"
        raise InputError(problem, fix="give the model that it was made from as `float_model`").at(name)


def analyze(
    model: Model | Session,
    data: PathLike,
    *,
    float_model: Model | Session | None = None,
    quantize: bool = False,
    top: int = DEFAULT_TOP,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    **images: Unpack[ImageOptions],
) -> Report:
    """Rank a quantized model's operators by what each costs its outputs on `data`, and say what would help.

    The arguments are those of `Analysis` and of its `run`.
    """
    analysis = Analysis(model, data, float_model=float_model, quantize=quantize, **images)
    return analysis.run(top=top, jobs=jobs, executor=executor, scheduler=scheduler)
