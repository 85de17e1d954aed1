"""goldnn inspect: a model's tensors and operators."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, tensor_facts
from goldnn.cli.printing import print_json, say, table

if TYPE_CHECKING:
    from goldnn.arithmetic import Profile
    from goldnn.graph import Graph, Origin, Tensor
    from goldnn.session import Session


def command(
    model: options.Model,
    operators: Annotated[bool, Option("--operators", help="List every operator.")] = False,
    tensors: Annotated[bool, Option("--tensors", help="List every tensor.")] = False,
    signature: options.Signature = None,
    engine: options.Engine = "native",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs and operators: what runs natively, and what is unsupported."""
    from goldnn import Profile, Session, load
    from goldnn.passes import missing_operators

    whole = load(model)
    graph = whole if signature is None else whole.signature(signature).to_graph()
    profile = Profile.of(arithmetic or graph.profile)
    missing = missing_operators(graph)
    shaped: dict[int | None, Tensor] = {}
    places: dict[Origin | None, str] = {}
    if not missing:
        session = Session(graph, engine="reference", arithmetic=profile)
        graph = session.graph
        shaped, places = _specialized(session, engine)
    indexed = {tensor.index: shaped.get(tensor.index, tensor) for tensor in graph.tensors if tensor.index is not None}
    inputs, outputs = ([indexed[tensor.index or 0] for tensor in ends] for ends in (graph.inputs, graph.outputs))
    every_tensor = [indexed[index] for index in sorted(indexed)]
    rows = _operator_facts(graph, profile, places)
    unusable = _unusable_signatures(whole)
    if as_json:
        facts = {
            "model": model,
            "arithmetic": profile.name,
            "inputs": [*map(tensor_facts, inputs)],
            "outputs": [*map(tensor_facts, outputs)],
            "state": [{**tensor_facts(state.read), "name": state.name} for state in graph.state],
            "signatures": [*whole.signatures],
            "unusable_signatures": unusable,
            "unsupported": missing,
            "operators": rows,
        }
        if tensors:
            facts["tensors"] = [*map(tensor_facts, every_tensor)]
        print_json(facts)
        return
    constants = sum(tensor.value.nbytes for part in graph.walk() for tensor in part.tensors if tensor.value is not None)
    say(f"{model}: {counted(len(rows), 'operator')}, {constants:,} bytes of constants, {profile.name} arithmetic")
    _show_signatures(whole, unusable)
    say()
    roles = {"input": inputs, "output": outputs, "state": [state.read for state in graph.state]}
    _show_tensors([(role, tensor) for role in roles for tensor in roles[role]])
    say()
    _show_operators(rows, operators)
    if tensors:
        say()
        _show_tensors([("" if tensor.value is None else "constant", tensor) for tensor in every_tensor])
    if missing:
        say(f"\nunsupported: {', '.join(missing)}", "red")


def _unusable_signatures(graph: "Graph") -> dict[str, str]:
    from goldnn.errors import Error
    from goldnn.passes import missing_operators

    reasons = {}
    for key, entry in graph.signatures.items():
        if isinstance(entry, Error):
            reasons[key] = str(entry)
        elif missing := missing_operators(entry.to_graph()):
            reasons[key] = f"goldnn lacks {', '.join(missing)}"
    return reasons


def _specialized(session: "Session", engine: str) -> tuple[dict[int | None, "Tensor"], dict["Origin | None", str]]:
    """The tensors with their shapes, and where each operator runs. Both wait for a run if the inputs' shapes do."""
    from goldnn.native import native_nodes

    if any(port.shape is None or None in port.shape for port in session.inputs):
        return {}, {}
    graph = session.program().graph
    native = native_nodes(graph) if engine == "native" else set()
    places = dict.fromkeys((node.origin for node in session.graph.nodes), "when loaded")
    places.update({node.origin: "natively" if node in native else "by definition" for node in graph.nodes})
    return {tensor.index: tensor for tensor in graph.tensors}, places


def _operator_facts(graph: "Graph", profile: "Profile", places: dict["Origin | None", str]) -> list[dict[str, Any]]:
    from goldnn.diagnose.replay import rounding_key
    from goldnn.diagnose.user_operators import user_operators
    from goldnn.ops import OPERATORS

    rows = []
    for step in user_operators(graph):
        is_supported = all(node.op in OPERATORS for node in step.nodes)
        keys = filter(None, map(rounding_key, step.nodes if is_supported else ()))
        rows.append(
            {
                **asdict(step.origin),
                "inputs": [tensor.index for tensor in step.inputs],
                "outputs": [tensor.index for tensor in step.outputs],
                "rules": {key: str(profile.rule(key)) for key in keys},
                "runs": places.get(step.origin) if is_supported else "unsupported",
            }
        )
    return rows


def _show_signatures(graph: "Graph", unusable: dict[str, str]) -> None:
    if graph.signatures:
        say(f"signatures: {', '.join(graph.signatures)}")
    for key, reason in unusable.items():
        say(f"signature {key!r} cannot run: {reason}", "red")


def _show_tensors(tensors: list[tuple[str, "Tensor"]]) -> None:
    from goldnn.graph.tensor import format_dims

    rows = [(role, t.index, t.type_name, format_dims(t.dims), t.quantization, t.name) for role, t in tensors]
    table(["", "tensor", "type", "shape", "quantization", "name"], rows)


def _show_operators(rows: list[dict[str, Any]], each: bool) -> None:
    def joined(items: Iterable[object]) -> str:
        return ", ".join(map(str, dict.fromkeys(items)))

    if each:
        cells = [
            (r["index"], r["kind"], joined(r["inputs"]), joined(r["outputs"]), joined(r["rules"].values()), r["runs"])
            for r in rows
        ]
        table(["index", "operator", "reads", "writes", "rule", "runs"], cells)
    else:
        counts = Counter((row["kind"], joined(row["rules"].values()), row["runs"]) for row in rows)
        table(["count", "operator", "rule", "runs"], [(count, *what) for what, count in counts.most_common()])
