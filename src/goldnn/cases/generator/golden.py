"""What a generated model is expected to give, and how closely."""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.arithmetic import Array, Profile
from goldnn.cases.case import Case
from goldnn.cases.generator.inexact import cut_behind_floats, inexact_outputs
from goldnn.comparison import FLOAT_FLOOR, Tolerance, for_any_summation_order, magnitude
from goldnn.formats import DEFAULT_FORMAT, ModelFile, format_among
from goldnn.graph import Graph, HasGraph
from goldnn.ops.values import dequantize
from goldnn.passes import validate
from goldnn.session import Engine, Session


def golden_case(
    name: str,
    graph: Graph,
    runs: Sequence[Sequence[Array]],
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    format: str = DEFAULT_FORMAT,
) -> Case:
    """A case that expects what goldnn gives for the inputs of each run.

    The recipes are TFLite's own operators. Any other format may spell one in ways that round differently, so there the
    model is the file, and what is expected comes from reading that back.
    """
    if format == DEFAULT_FORMAT:
        return _expecting(name, graph, runs, arithmetic, engine)
    file = ModelFile.of(graph, [format])
    validate(file.graph)
    profile = Profile.of(arithmetic or format_among([format]).profile)
    (inputs,) = runs
    if parts := cut_behind_floats(file.graph, inputs, profile):
        file = ModelFile.of(parts.graph)
        inputs = parts.inputs
    case = _expecting(name, file, [inputs], profile, engine)
    inexact = inexact_outputs(file.graph, inputs, profile)
    criteria = [inexact.get(position, usual) for position, usual in enumerate(case.criteria)]
    return replace(case, tolerance=criteria, generated=graph)


def _expecting(
    name: str, model: HasGraph, runs: Sequence[Sequence[Array]], arithmetic: Profile | str | None, engine: Engine
) -> Case:
    session = Session(model, engine=engine, threads=1, arithmetic=arithmetic)
    cases = []
    for inputs in runs:
        expected = session.run(*inputs)
        cases.append(Case(name, model, inputs, expected, tolerances(model.to_graph(), inputs, expected)))
    return Case.of_runs(cases)


def tolerances(graph: Graph, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Tolerance]:
    """Integers are exact, and floats good to 1e-4 of their range."""
    # Where terms cancel, the error follows their size and not the sum's.
    fed = max(map(magnitude, inputs), default=0)
    floor = 1e-5 * fed + FLOAT_FLOOR
    # A dynamic-range layer rounds its input to 8 bits, and which way a tie goes depends on the CPU's instructions.
    # ONNX has no such layer: it spells that rounding out, or else dequantizes the weights.
    if graph.format != "onnx":
        weights = [dequantize(tensor) for tensor in graph.tensors if tensor.is_quantized and tensor.value is not None]
        floor += fed / 127 * max(map(magnitude, weights), default=0)
    return [for_any_summation_order(output, floor) for output in outputs]
