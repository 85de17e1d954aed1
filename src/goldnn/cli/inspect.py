"""goldnn inspect: a model's tensors and operators, its costs and hazards, and what a device takes of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from goldnn.cli import options
from goldnn.cli.describing import counted, tensor_facts
from goldnn.cli.printing import print_json, progress, say, table

if TYPE_CHECKING:
    from goldnn.graph import Origin, Tensor
    from goldnn.inspection import Inspection, OperatorFacts, Support

_LONGEST_RULE = 32


def command(
    model: options.Model,
    operators: Annotated[bool, Option("--operators", help="List every operator.")] = False,
    tensors: Annotated[bool, Option("--tensors", help="List every tensor.")] = False,
    backend: options.Backend = None,
    timeout: options.Timeout = 60.0,
    shapes: options.Shapes = None,
    signature: options.Signature = None,
    engine: options.Engine = "native",
    threads: options.Threads = None,
    arithmetic: options.Arithmetic = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, operators and costs, and what runtimes would refuse or get wrong.

    With --backend, try each operator alone on that device, and list all that it refuses.
    """
    from goldnn.formats import ModelFile
    from goldnn.inspection import device_support, inspect_model

    file = ModelFile.of(model)
    found = inspect_model(file, shapes=shapes or (), signature=signature, arithmetic=arithmetic, engine=engine)
    support = None
    if backend is not None:
        with progress("operators", len(found.operators)) as advance:
            support = device_support(found, backend, timeout=timeout, seed=seed, advance=advance)
    signatures = [*file.graph.signatures]
    if as_json:
        facts = {
            "model": model,
            "signatures": signatures,
            **_facts(found),
            "backend": support and _support_facts(support),
        }
        print_json(facts | ({"tensors": [*map(tensor_facts, _every_tensor(found))]} if tensors else {}))
        return
    size = f"{counted(len(found.operators), 'operator')}, {found.constant_bytes:,} bytes of constants"
    say(f"{model}: {size}, {found.profile.name} arithmetic")
    _show_costs(found)
    _show_signatures(signatures, found)
    say()
    _show_tensors([(role, tensor) for role, ends in _ends(found).items() for tensor in ends])
    say()
    (_list_operators if operators else _count_operators)(found.operators)
    if tensors:
        say()
        _show_tensors([("" if tensor.value is None else "constant", tensor) for tensor in _every_tensor(found)])
    if found.warnings:
        say()
    for hazard in found.warnings:
        say(f"warning: {hazard.operator}: {hazard.message}", "yellow")
    if support:
        _show_support(support)
    if found.unsupported:
        say(f"\nunsupported: {', '.join(found.unsupported)}", "red")


def _ends(found: "Inspection") -> dict[str, list["Tensor"]]:
    graph = found.graph
    inputs, outputs = ([found.tensors[tensor.index or 0] for tensor in ends] for ends in (graph.inputs, graph.outputs))
    return {"input": inputs, "output": outputs, "state": [state.read for state in graph.state]}


def _every_tensor(found: "Inspection") -> list["Tensor"]:
    return [found.tensors[index] for index in sorted(found.tensors)]


def _facts(found: "Inspection") -> dict[str, Any]:
    ends = _ends(found)
    return {
        "format": found.graph.format,
        "arithmetic": found.profile.name,
        "inputs": [*map(tensor_facts, ends["input"])],
        "outputs": [*map(tensor_facts, ends["output"])],
        "state": [{**tensor_facts(state.read), "name": state.name} for state in found.graph.state],
        "unusable_signatures": found.unusable_signatures,
        "unsupported": found.unsupported,
        "constant_bytes": found.constant_bytes,
        "multiply_adds": found.multiply_adds.value,
        "peak_activation_bytes": found.peak_activation_bytes.value,
        "costs_are_exact": found.multiply_adds.is_exact and found.peak_activation_bytes.is_exact,
        "assumed_shapes": {tensor.name: tensor.dims for tensor in found.assumed},
        "operators": [*map(_operator_facts, found.operators)],
        "warnings": [
            {"operator": hazard.operator.index, "kind": hazard.kind, "message": hazard.message}
            for hazard in found.warnings
        ],
    }


def _operator_facts(operator: "OperatorFacts") -> dict[str, Any]:
    return {
        **asdict(operator.origin),
        "inputs": [tensor.index for tensor in operator.inputs],
        "outputs": [tensor.index for tensor in operator.outputs],
        "rules": operator.rules,
        "runs": operator.runs,
        "multiply_adds": operator.multiply_adds.value if operator.multiply_adds.is_exact else None,
        "accumulator_bits": operator.accumulator_bits,
    }


def _support_facts(support: "Support") -> dict[str, Any]:
    trials = [
        (trial, {**asdict(origin), **trial._asdict(), "like": trial.like and trial.like.index})
        for origin, trial in support.trials.items()
    ]
    return {
        "name": support.backend,
        "whole": {"outcome": support.whole.outcome, "reason": support.whole.reason},
        "refused": [facts for trial, facts in trials if trial.is_refused],
        "untried": [facts for trial, facts in trials if trial.outcome == "untried"],
        "partitions": [
            {"on_device": partition.on_device, "operators": [origin.index for origin in partition.operators]}
            for partition in support.partitions
        ],
    }


def _show_costs(found: "Inspection") -> None:
    assumed = ", ".join(f"{tensor.name!r} as {list(tensor.shape)}" for tensor in found.assumed)
    costs = f"{found.multiply_adds} multiply-adds, {found.peak_activation_bytes} bytes of activations at the peak"
    say(f"{costs}, with {assumed} (see --shape)" if assumed else costs)


def _show_signatures(signatures: Sequence[str], found: "Inspection") -> None:
    if signatures:
        say(f"signatures: {', '.join(signatures)}")
    for key, reason in found.unusable_signatures.items():
        say(f"signature {key!r} cannot run: {reason}", "red")


def _show_tensors(tensors: list[tuple[str, "Tensor"]]) -> None:
    from goldnn.graph.tensor import format_dims

    rows = [(role, t.index, t.type_name, format_dims(t.dims), t.quantization, t.name) for role, t in tensors]
    table(["", "tensor", "type", "shape", "quantization", "name"], rows)


def _joined(items: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(items)))


def _figures(operators: Sequence["OperatorFacts"]) -> tuple[object, ...]:
    """Their multiply-adds in all, and their widest accumulator."""
    work = sum(operator.multiply_adds.value for operator in operators)
    return f"{work:,}" if work else None, max(operator.accumulator_bits or 0 for operator in operators) or None


def _list_operators(operators: Sequence["OperatorFacts"]) -> None:
    rows = [
        (
            *(each.origin.index, each.origin.kind, each.origin.version),
            *(_joined(tensor.index for tensor in tensors) for tensors in (each.inputs, each.outputs)),
            *(*_figures([each]), _joined(each.rules.values()), each.runs),
        )
        for each in operators
    ]
    table(["index", "operator", "version", "reads", "writes", "multiply-adds", "sum bits", "rule", "runs"], rows)


def _brief(rule: str) -> str:
    method, _, modifiers = rule.partition("/")
    return f"{method}/..." if modifiers and len(rule) > _LONGEST_RULE else rule


def _count_operators(operators: Sequence["OperatorFacts"]) -> None:
    groups = defaultdict(list)
    for each in operators:
        groups[each.origin.kind, each.origin.version, _joined(map(_brief, each.rules.values())), each.runs].append(each)
    rows = [
        (len(group), kind, version, *_figures(group), rule, runs)
        for (kind, version, rule, runs), group in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]
    table(["count", "operator", "version", "multiply-adds", "sum bits", "rule", "runs"], rows)


def _show_support(support: "Support") -> None:
    outcomes = Counter("refused" if trial.is_refused else trial.outcome for trial in support.trials.values())
    counts = f"{outcomes['taken']:,} of {counted(outcomes.total(), 'operator')}"
    rest = "".join(f", {outcomes[each]:,} {each}" for each in ("refused", "untried") if outcomes[each])
    say(f"\nback end {support.backend} takes {counts}{rest}", "red" if outcomes["refused"] else None, bold=True)
    say(f"the whole model: {': '.join(filter(None, support.whole[:2]))}")
    positions = {origin: position for position, origin in enumerate(sorted(support.trials, key=attrgetter("index")))}
    groups = defaultdict(list)
    for origin, trial in support.trials.items():
        if trial.outcome != "taken":
            groups[origin.kind, trial.outcome, trial.reason].append(origin)
    for (kind, outcome, reason), origins in groups.items():
        say(f"\n{kind}, {outcome}: {_spans(origins, positions)}", "yellow" if outcome == "untried" else "red")
        say(f"  {reason}")
    on_device = sum(partition.on_device for partition in support.partitions)
    say(f"\n{counted(len(support.partitions), 'partition')}, {on_device:,} of them on the device")
    rows = [
        ("device" if partition.on_device else "host", len(partition.operators), _spans(partition.operators, positions))
        for partition in support.partitions
    ]
    table(["runs on", "count", "operators"], rows)


def _spans(origins: Iterable["Origin"], positions: Mapping["Origin", int]) -> str:
    """Their indexes, as in 0-4, 7. A span passes over indexes that no operator has, such as a QDQ group's others."""
    ordered = enumerate(sorted(origins, key=positions.__getitem__))
    runs = (
        [origin.index for _, origin in run]
        for _, run in groupby(ordered, key=lambda pair: positions[pair[1]] - pair[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
