"""Generating a case: from an operator, a type and a seed to a graph with its inputs and expected outputs."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.cases.case import Case
from goldnn.cases.generator.case_builder import TYPES, CaseBuilder
from goldnn.cases.generator.golden import golden_case
from goldnn.cases.generator.onnx_forms import in_random_form
from goldnn.cases.generator.recipes import RECIPES
from goldnn.cases.generator.sampler import MAX_CHANNELS, MAX_ELEMENTS
from goldnn.errors import InputError
from goldnn.formats import DEFAULT_FORMAT
from goldnn.graph import Tensor
from goldnn.session import Engine

GRAPH = "GRAPH"
"""In place of an operator's name: a small graph of several operators."""

# Dynamic-range layers are left out: one flips a rounding of its input on the last bit of the layer before.
_GRAPH_TYPES = ("uint8", "int8", "int16", "float32", "u8s8", "uint16")
_TITLES = {"tflite": "TFLite", "onnx": "ONNX"}
_MAX_CHAINED = 6
_ATTEMPTS = 3
_RUNS_WITH_STATE = 12  # more than the longest memory of an SVDF recipe
# Most of what a compiler fuses follows one of these.
_COMMON = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD")


def operator_named(name: str) -> str:
    """The format's spelling of an operator's name, given in any letter case."""
    known = {operator.upper(): operator for operator in (*RECIPES, GRAPH)}
    if name.upper() not in known:
        near = " or ".join(known[key] for key in get_close_matches(name.upper(), known))
        fix = f"did you mean {near}?" if near else "`catalogue()` shows them all"
        raise InputError(f"there is no operator {name!r}", fix)
    return known[name.upper()]


def case_name(operator: str, type_: str, seed: int) -> str:
    return f"{operator.lower()}_{type_}_{seed}"


def catalogue(
    operators: Collection[str] = (), types: Collection[str] = (), format: str = DEFAULT_FORMAT
) -> list[tuple[str, str]]:
    """Each pair of operator and type that can be generated, among those named. Naming none means all."""
    operators = [*map(operator_named, operators)]
    if unknown := [type_ for type_ in types if type_ not in TYPES]:
        raise InputError(f"there is no type {unknown[0]!r}", fix=f"use one of {', '.join(TYPES)}")
    pairs = [(name, type_) for name in sorted(RECIPES) for type_ in RECIPES[name].types[format]]
    pairs += [(GRAPH, type_) for type_ in TYPES if _chainable(type_, operators, format)]
    chosen = [(name, type_) for name, type_ in pairs if _is_wanted(name, operators) and _is_wanted(type_, types)]
    if not chosen:
        raise InputError(
            f"{_TITLES[format]} has no {' or '.join(operators) or 'operator'} in {' or '.join(types) or 'any type'}"
        )
    return chosen


def _is_wanted(name: str, named: Collection[str]) -> bool:
    return not named or name in named


def generate(
    operator: str,
    type_: str,
    seed: int,
    *,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    among: Collection[str] = (),
    format: str = DEFAULT_FORMAT,
) -> Case:
    """The case that these three and the file `format` determine, with the outputs that `arithmetic` gives.

    `operator` is a TFLite operator's name, or GRAPH for a graph of the operators `among` (by default, of any).
    A model with state gets a sequence of runs. One that the format cannot hold is an UnsupportedError.
    """
    operator = operator_named(operator)
    chainable = _chainable(type_, among, format)
    is_known = chainable if operator == GRAPH else type_ in RECIPES[operator].types[format]
    if not is_known:
        raise InputError(f"no {operator} can be generated in {type_}", fix="`catalogue()` shows what can")
    for attempt in range(_ATTEMPTS):
        builder = CaseBuilder(type_, seed, operator, attempt, format)
        result = _chain(builder, chainable) if operator == GRAPH else RECIPES[operator].start(builder)
        outputs = [result] if isinstance(result, Tensor) else result
        is_cut_short = operator == GRAPH and len(builder.nodes) < 2
        if not (is_cut_short or all(_is_nearly_constant(builder.values[tensor]) for tensor in outputs)):
            break
    graph = builder.finished(outputs)
    inputs: Sequence[Array] = [builder.values[tensor] for tensor in builder.inputs]
    if builder.is_for_onnx:
        graph, inputs = in_random_form(builder, graph, inputs)
    runs = [inputs]
    if graph.state:
        # Later inputs are drawn from the first one's values, which the scales were fitted to.
        for _ in range(1, _RUNS_WITH_STATE):
            runs.append([np.asarray(builder.rng.choice(array.ravel(), array.shape)) for array in runs[0]])
    return golden_case(case_name(operator, type_, seed), graph, runs, arithmetic, engine, format)


def _is_nearly_constant(values: Array) -> bool:
    """Whether an activation, say, has left one value in nearly every place, which would hide most faults."""
    return values.size > 4 and np.unique(values, return_counts=True)[1].max() > 0.95 * values.size


def _chainable(type_: str, among: Collection[str], format: str) -> list[str]:
    """The operators of which a graph of this type can be made."""
    named = {*map(operator_named, among)} - {GRAPH} or RECIPES
    operators = sorted(name for name in named if RECIPES[name].chainable and type_ in RECIPES[name].types[format])
    return operators if type_ in _GRAPH_TYPES else []


def _chain(builder: CaseBuilder, operators: Sequence[str]) -> list[Tensor]:
    """Each operator takes the last one's result, and may take an earlier one's too."""
    results = [builder.input(builder.shape(4, large=builder.chance(0.05)))]
    for _ in range(builder.between(2, _MAX_CHAINED)):
        fitting = [name for name in operators if results[-1].rank in (RECIPES[name].ranks or ())]
        channels = max(results[-1].shape[-1:], default=0)
        if not fitting or results[-1].size > MAX_ELEMENTS or channels > MAX_CHANNELS:
            break
        common = [name for name in _COMMON if name in fitting]
        builder.kind = builder.pick(*common) if common and builder.chance(0.4) else builder.pick(*fitting)
        result = RECIPES[builder.kind].body(builder, results[-1])
        assert isinstance(result, Tensor)
        results.append(result)
    return [*(tensor for tensor in results[1:-1] if builder.chance(0.15)), results[-1]]
