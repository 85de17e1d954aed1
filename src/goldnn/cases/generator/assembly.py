"""From recipes to cases."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.cases.case import Case
from goldnn.cases.comparison import Tolerance
from goldnn.cases.generator.dice import MAX_ELEMENTS
from goldnn.cases.generator.draft import TYPES, Draft
from goldnn.cases.generator.recipes import RECIPES
from goldnn.errors import InputError
from goldnn.graph import Graph, Tensor
from goldnn.session import Engine, Session

GRAPH = "GRAPH"
"""In place of an operator's name: a small graph of several operators."""

# Dynamic-range layers are left out: one flips a rounding of its input on the last bit of the layer before.
_GRAPH_TYPES = ("uint8", "int8", "int16", "float32")
_MAX_LINKS = 6
# Most of what a compiler fuses follows one of these.
_COMMON = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD")


def catalogue(operators: Collection[str] = (), types: Collection[str] = ()) -> list[tuple[str, str]]:
    """Each pair of operator and type that can be generated, among those named. Naming none means all."""
    for kind, names, known in (("operator", operators, [*RECIPES, GRAPH]), ("type", types, [*TYPES])):
        if unknown := [name for name in names if name not in known]:
            near = get_close_matches(unknown[0], known) if kind == "operator" else known
            raise InputError(f"there is no {kind} {unknown[0]!r}", fix=f"use one of {', '.join(near or sorted(known))}")
    pairs = [(name, type_) for name in sorted(RECIPES) for type_ in RECIPES[name].types]
    pairs += [(GRAPH, type_) for type_ in _GRAPH_TYPES if _links(type_, operators)]
    chosen = [(name, type_) for name, type_ in pairs if name in (operators or [name]) and type_ in (types or [type_])]
    if not chosen:
        raise InputError(f"TFLite has no {' or '.join(operators)} in {' or '.join(types) or 'any type'}")
    return chosen


def generate(
    operator: str,
    type_: str,
    seed: int,
    *,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    among: Collection[str] = (),
) -> Case:
    """The case that these three determine, with the outputs that `arithmetic` gives.

    `operator` is a TFLite operator's name, or GRAPH for a graph of the operators `among` (by default, of any).
    """
    if operator not in RECIPES or type_ not in RECIPES[operator].types:
        catalogue([operator], [type_])  # refuses all but a graph
    draft = Draft(type_, seed, operator)
    result = _chain(draft, _links(type_, among)) if operator == GRAPH else RECIPES[operator].start(draft)
    graph = draft.finished([result] if isinstance(result, Tensor) else result)
    inputs = [draft.values[tensor] for tensor in draft.inputs]
    return golden_case(f"{operator.lower()}-{type_}-{seed}", graph, inputs, arithmetic, engine)


def golden_case(
    name: str,
    graph: Graph,
    inputs: Sequence[Array],
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
) -> Case:
    """A case that expects what goldnn gives: integers exactly, and floats to 1e-4 of their range."""
    expected = Session(graph, engine=engine, threads=1, arithmetic=arithmetic).run(*inputs)
    # Where terms cancel, the error follows their size and not the sum's.
    floor = 1e-5 * max(map(_reach, inputs), default=0) + 1e-6
    return Case(name, graph, inputs, expected, [Tolerance(atol=1e-4 * _reach(output) + floor) for output in expected])


def _reach(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) if values.dtype.kind == "f" else 0.0


def _links(type_: str, among: Collection[str]) -> list[str]:
    named = set(among) - {GRAPH} or RECIPES
    return sorted(name for name in named if RECIPES[name].links and type_ in RECIPES[name].types)


def _chain(d: Draft, links: Sequence[str]) -> list[Tensor]:
    """Each operator takes the last one's result, and may take an earlier one's too."""
    results = [d.input(d.shape(4))]
    for _ in range(d.between(2, _MAX_LINKS)):
        fitting = [name for name in links if results[-1].rank in (RECIPES[name].ranks or ())]
        if not fitting or results[-1].size > 4 * MAX_ELEMENTS:
            break
        common = [name for name in _COMMON if name in fitting]
        d.kind = d.pick(*common) if common and d.chance(0.4) else d.pick(*fitting)
        result = RECIPES[d.kind].body(d, results[-1])
        assert isinstance(result, Tensor)
        results.append(result)
    return [*(tensor for tensor in results[1:-1] if d.chance(0.15)), results[-1]]
