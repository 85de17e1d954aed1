"""One pass over a data set, spread over workers. Each compiles once, and gives back only sums."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from goldnn.analysis.baseline import Baseline, Subject
from goldnn.analysis.samples import Entry, Sample, Samples
from goldnn.analysis.totals import added
from goldnn.errors import InputError, located
from goldnn.evaluate import Unreadable
from goldnn.graph import Shape
from goldnn.parallel import PerProcess

T = TypeVar("T")
Shapes: TypeAlias = tuple[Shape, ...]
Observer: TypeAlias = Callable[[Sample], Iterable[T]]
"""Gives what is to be added up, for each run of a sample."""

_KEPT_SHAPES = 2
"""Images may each have a size of their own, and each size has its own copies of the weights."""


def baselines(subject: Subject) -> Callable[[Shapes], Baseline]:
    return lru_cache(_KEPT_SHAPES)(partial(Baseline, subject))


@dataclass
class Tally(Generic[T]):
    totals: T | None = None
    samples: int = 0
    unreadable: list[Unreadable] = field(default_factory=list)


class Worker(Generic[T]):
    """It compiles at once for the `usual` shapes, so that the processes which are forked from here need not."""

    def __init__(
        self,
        samples: Samples,
        baselines: PerProcess[Callable[[Shapes], Baseline]],
        make_observer: Callable[[Baseline], Observer[T]],
        usual: Shapes,
    ) -> None:
        self._samples = samples
        self._observer = lru_cache(_KEPT_SHAPES)(lambda shapes: make_observer(baselines.value(shapes)))
        self._observer(usual)

    def __call__(self, entries: Iterable[Entry]) -> Tally[T]:
        tally = Tally[T]()
        for entry in entries:
            try:
                sample = self._samples.read(entry)
            except InputError as error:
                tally.unreadable.append(Unreadable(entry.number, entry.name, error.problem))
                continue
            with located(str(entry)), np.errstate(all="ignore"):
                for totals in self._observer(sample.shapes)(sample):
                    tally.totals = added(tally.totals, totals)
            tally.samples += 1
        return tally
