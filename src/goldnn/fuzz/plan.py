"""Which cases a campaign consists of. They depend on the plan alone, never on how the work is divided."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.cases import Case, Tolerance
from goldnn.cases.generator import GRAPH, case_name, catalogue, generate, operator_named
from goldnn.errors import InputError, require_among
from goldnn.formats import DEFAULT_FORMAT, all_formats
from goldnn.session import Engine

# Devices have their own arithmetic and tiling for these, so each comes up this many times as often as the others.
_FAVOUR = 6
_FAVOURED_OPERATORS = (GRAPH, "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "MUL", "MEAN")
_FAVOURED_TYPES = ("uint8", "int8", "int16", "u8s8")
_FAVOURED_IN_ANY_TYPE = ("QuantizeLinear", "MatMulNBits", "MatMulInteger", "ConvInteger")
TRIALS_PER_BATCH = 25


class Trial(NamedTuple):
    """What determines a case, and what its name says."""

    operator: str
    type: str
    seed: int

    @property
    def name(self) -> str:
        return case_name(*self)

    @staticmethod
    def named(name: str) -> "Trial":
        if not (match := re.fullmatch(r"(\w+)_(\w+)_(\d{1,30})", name)):
            raise InputError(f"{name!r} is not the name of a case", fix="names look like conv_2d_int8_12345")
        return Trial(operator_named(match[1]), match[2], int(match[3]))


@dataclass(kw_only=True)
class Plan:
    count: int = 1000
    seed: int = 0
    operators: Sequence[str] = ()
    """As `catalogue` names them: by default, all. GRAPH alone means nothing but graphs."""
    types: Sequence[str] = ()
    tolerance: int = 0
    """How many steps a quantized result may be off. That holds for one operator, so graphs must then be asked for."""
    names: Sequence[str] = ()
    """If given, these cases take the place of the random ones."""
    shrink_time: float = 120.0
    """The seconds after which no smaller model is tried for a failure."""
    format: str = DEFAULT_FORMAT
    """Of the models' files. A back end that does not take it gets one that it does."""
    arithmetic: Profile | str | None = None
    """By default that of the format's own runtime."""
    engine: Engine = "reference"
    """What computes the golden outputs. Cases are so small that compiling them does not pay."""
    profile: Profile = field(init=False)
    """Resolved at once, since a worker on another machine cannot read a profile's file."""

    def __post_init__(self) -> None:
        if min(self.count, self.seed, self.tolerance) < 0:
            raise InputError("a count, seed or tolerance cannot be negative")
        if not self.shrink_time >= 0:
            raise InputError(f"there are no {self.shrink_time:g} s to shrink in", fix="give 0 or more")
        require_among(self.format, all_formats(), "format")
        self.count = len(self.names) or self.count
        self.profile = Profile.of(self.arithmetic or all_formats()[self.format].profile)
        self.operators = [*map(operator_named, self.operators)]
        catalogue(self.operators, self.types, self.format)
        for trial in map(Trial.named, self.names):
            catalogue([trial.operator], [trial.type], self.format)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The operators and types that come up."""
        pairs = catalogue([*self.operators, GRAPH] if self.operators else (), self.types, self.format)
        if self.tolerance and GRAPH not in self.operators:
            return [(name, type_) for name, type_ in pairs if name != GRAPH]
        return pairs

    def __iter__(self) -> Iterator[Trial]:
        """Rounds through every pair, in a shuffled order."""
        if self.names:
            return map(Trial.named, self.names)
        pairs = self.pairs
        rng = np.random.default_rng(self.seed)
        favoured = [(name, type_) for name, type_ in pairs if name in _FAVOURED_OPERATORS and type_ in _FAVOURED_TYPES]
        favoured += [(name, type_) for name, type_ in pairs if name in _FAVOURED_IN_ANY_TYPE]
        pairs += favoured * (_FAVOUR - 1)
        first_seed = int(rng.integers(2**32))
        order = islice(cycle(pairs[position] for position in rng.permutation(len(pairs))), self.count)
        return (Trial(name, type_, seed) for seed, (name, type_) in enumerate(order, first_seed))

    def batches(self, size: Callable[[], int] = lambda: TRIALS_PER_BATCH) -> Iterator[list[Trial]]:
        trials = iter(self)
        while batch := list(islice(trials, size())):
            yield batch

    def case(self, trial: Trial) -> Case:
        case = generate(*trial, arithmetic=self.profile, engine=self.engine, among=self.operators, format=self.format)
        return tolerant(case, self.tolerance)


def tolerant(case: Case, steps: int) -> Case:
    """A copy whose quantized results may be so many steps off. An index or a count is still right or wrong."""
    if not steps:
        return case
    runs = []
    for run in case.runs:
        pairs = zip(case.to_graph().outputs, run.criteria, strict=True)
        runs.append(replace(run, tolerance=[Tolerance(steps) if out.is_quantized else usual for out, usual in pairs]))
    return Case.of_runs(runs)
