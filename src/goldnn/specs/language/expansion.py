"""From a file's declarations to its records: each feed, under each combination of alternatives."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from goldnn.errors import ModelError, UnsupportedError
from goldnn.graph.limits import checked_shape
from goldnn.specs import record
from goldnn.specs.language.examples import Example
from goldnn.specs.language.lifetimes import AllInputsAsInternalCoverter, AllTensorsAsInputsConverter
from goldnn.specs.language.models import subgraphs
from goldnn.specs.language.operands import IgnoredOutput, Input, Operand, Output
from goldnn.specs.language.scope import Names, Scope, blaming
from goldnn.specs.language.variations import Variation
from goldnn.specs.record import VERSIONS, Record, Subgraph

MAX_EXAMPLES_PER_FILE = 200_000
# Recording has no Python function, so the command is the way out for every caller.
_HOW_TO_GET_OUTPUTS = "give them, or compute them with `goldnn spec export --record`"


def expand(scope: Scope, path: Path, *, needs_outputs: bool) -> list[Record]:
    folder = path.absolute().parent.name
    names = Names("_", first=2)
    records: list[Record] = []
    for example in _merged(scope.examples):
        with blaming(example.place):
            groups = [*example.groups, *_implicit_groups(example)]
            if len(records) + len(example.feeds) * math.prod(map(len, groups)) > MAX_EXAMPLES_PER_FILE:
                raise UnsupportedError(f"its variations pass the limit of {MAX_EXAMPLES_PER_FILE:,} examples in a file")
            declared = Record(
                spec=path.name,
                name="",
                relaxed=example.model.relaxed,
                expect_failure=example.must_fail,
                min_version=example.model.version or (folder if folder in VERSIONS else None),
                multinomial_tolerance=example.multinomial_tolerance,
                subgraphs=subgraphs(example.model, must_fill=not example.must_fail),
            )
            for feed in example.feeds:
                fed = declared.with_main(_fed(declared.main, example, feed, needs_outputs))
                for labels, varied in _combinations(fed, groups):
                    parts = (path.name.split(".")[0], example.model.name, example.name, *labels)
                    records.append(_finished(varied, names.take("_".join(str(part) for part in parts if part)), scope))
    if unknown := sorted(scope.versions.keys() - {finished.name for finished in records}):
        raise ModelError(f"there is no example {unknown[0]!r} to set the version of").at(scope.versions[unknown[0]][1])
    return records


def _merged(examples: Sequence[Example]) -> list[Example]:
    """Examples that differ only in their feeds, and have no variations of their own, join the first of them."""
    firsts: dict[Hashable, Example] = {}
    for example in examples:
        traits = (example.model, example.name, example.must_fail, example.multinomial_tolerance)
        first = firsts.setdefault(example if example.groups else traits, example)
        if first is not example:
            first.feeds += example.feeds
    return list(firsts.values())


def _implicit_groups(example: Example) -> list[list[Variation]]:
    if len(example.model.calls) != 1 or not example.varies_lifetimes or example.multinomial_tolerance:
        return []
    return [[Variation(), AllTensorsAsInputsConverter()], [Variation(), AllInputsAsInternalCoverter()]]


def _fed(main: Subgraph, example: Example, feed: Sequence[Mapping[Operand, Any]], needs_outputs: bool) -> Subgraph:
    values = {operand: given for part in feed for operand, given in part.items()}
    members = list(main.operands)
    for operand, number in example.model.numbers.items():
        if isinstance(operand, IgnoredOutput):
            members[number] = operand.holding(np.zeros(checked_shape(operand.dims), np.uint8))
        elif isinstance(operand, Input) or (isinstance(operand, Output) and needs_outputs):
            if values.get(operand) is None:
                fix = "" if isinstance(operand, Input) else _HOW_TO_GET_OUTPUTS
                raise ModelError(f"the feed has no values for {operand.name!r}", fix)
            members[number] = operand.holding(values[operand], must_fill=not example.must_fail)
    return main._replace(operands=tuple(members))


def _combinations(fed: Record, groups: Sequence[Sequence[Variation]]) -> Iterator[tuple[list[str | None], Record]]:
    """The first group changes slowest. Combinations that start alike share that work, unless it takes new names."""
    shared: dict[tuple[Variation, ...], Record | None] = {}
    for combination in product(*groups):
        varied: Record | None = fed
        repeatable = True
        for depth, variation in enumerate(combination, 1):
            repeatable = repeatable and not variation.takes_names
            if combination[:depth] in shared:
                varied = shared[combination[:depth]]
            elif varied:
                with blaming(variation.place):
                    varied = variation.apply(varied)
                if repeatable:
                    shared[combination[:depth]] = varied
        if varied:
            yield [variation.label for variation in combination], varied


def _finished(varied: Record, name: str, scope: Scope) -> Record:
    version = scope.versions[name][0] if name in scope.versions else varied.min_version
    return varied._replace(name=name, min_version=None if varied.relaxed else version).mapped(_narrowed)


def _narrowed(operand: record.Operand) -> record.Operand:
    if operand.data is None or not operand.type.endswith("FLOAT16"):
        return operand
    with np.errstate(over="ignore"):
        return operand._replace(data=operand.data.astype(np.float16))
