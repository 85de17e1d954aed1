"""A model's tensors and operators, with their costs and hazards."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from goldnn.arithmetic import Profile
from goldnn.data.open_shapes import chosen_shapes
from goldnn.diagnose.replay import rounding_key
from goldnn.diagnose.user_operators import UserOperator, numbered, user_operators
from goldnn.errors import Error, located
from goldnn.formats import Model, ModelFile, opened
from goldnn.graph import Graph, Node, Origin, Tensor
from goldnn.inspection.costs import Count, multiply_adds, peak_activation_bytes
from goldnn.inspection.hazards import Hazard, hazards_of
from goldnn.inspection.sums import Layer
from goldnn.ops import OPERATORS, attributes_of
from goldnn.passes import bind, is_unfolded, missing_operators, rule_for, specialize, validate
from goldnn.session import Engine, Port

Place = Literal["natively", "by definition", "when loaded", "unsupported"]

_FOLDING_PROFILE = "litert"
"""Under it every QDQ group is one integer node, as on an NPU."""


@dataclass(frozen=True)
class OperatorFacts:
    origin: Origin
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    rules: Mapping[str, str]
    """By their keys in the profile."""
    runs: Place | None
    multiply_adds: Count
    accumulator_bits: int | None
    """Of an integer layer, in the worst case."""


@dataclass(frozen=True)
class Inspection:
    file: ModelFile | None
    """What it was read from, unless it is one signature of that."""
    graph: Graph
    """With the shapes that were chosen for its inputs."""
    profile: Profile
    tensors: Mapping[int, Tensor]
    """By index, with the shapes that follow from the inputs' where those are known."""
    assumed: Sequence[Tensor]
    """The inputs with open sizes that nobody chose, in the shapes that the figures are for."""
    operators: Sequence[OperatorFacts]
    unsupported: Mapping[str, int]
    unusable_signatures: Mapping[str, str]
    constant_bytes: int
    multiply_adds: Count
    peak_activation_bytes: Count
    warnings: Sequence[Hazard]


def inspect_model(
    model: Model,
    *,
    shapes: Sequence[str] = (),
    signature: str | None = None,
    arithmetic: Profile | str | None = None,
    engine: Engine = "native",
) -> Inspection:
    """It needs no data, and goes on past operators that goldnn lacks. `shapes` are as `--shape` takes them."""
    source = opened(model)
    whole = numbered(source.to_graph())
    graph = whole if signature is None else whole.signature(signature).to_graph()
    profile = Profile.of(arithmetic or graph.profile)
    missing = missing_operators(graph)
    if not missing:
        validate(graph)
    if shapes:
        graph = graph.resized(*chosen_shapes(_ports(whole, graph, signature), shapes))

    specialized = None if missing else _specialized(graph, profile)
    has_unfolded = not missing and any(is_unfolded(node, profile) for node in graph.nodes)
    integer_view = _specialized(graph, Profile.of(_FOLDING_PROFILE)) if has_unfolded else specialized
    view = integer_view or _as_declared(graph, profile)
    places = _places(graph, specialized, engine) if specialized else {}
    nodes_by_origin = defaultdict(list)
    for node in view.nodes:
        nodes_by_origin[node.origin].append(node)

    operators = []
    warnings = []
    for operator in user_operators(graph):
        nodes = nodes_by_origin[operator.origin]
        bits, hazards = _examined(operator.origin, nodes, graph.format)
        operators.append(_facts(operator, profile, places, multiply_adds(nodes), bits))
        warnings += hazards
    is_assumed = specialized is not None and any(None in (tensor.usual_dims or ()) for tensor in graph.inputs)
    shown = graph.tensors if is_assumed or not specialized else [*graph.tensors, *specialized.tensors]
    return Inspection(
        source if isinstance(source, ModelFile) and signature is None else None,
        graph,
        profile,
        tensors={tensor.index: tensor for tensor in shown if tensor.index is not None},
        assumed=[shaped for own, shaped in zip(graph.inputs, view.inputs, strict=True) if own.dims != shaped.dims],
        operators=operators,
        unsupported=missing,
        unusable_signatures=_unusable_signatures(whole),
        constant_bytes=_constant_bytes(graph),
        multiply_adds=multiply_adds(view.nodes),
        peak_activation_bytes=peak_activation_bytes(view),
        warnings=warnings,
    )


def _ports(whole: Graph, graph: Graph, signature: str | None) -> list[Port]:
    named = whole.signature(signature).inputs if signature else {}
    names = {tensor: name for name, tensor in named.items()}
    return [Port(names.get(tensor, tensor.name), tensor.usual_dims, tensor) for tensor in graph.inputs]


def _specialized(graph: Graph, profile: Profile) -> Graph | None:
    """For the usual shapes, with 1 for any other open size. None if the model cannot take that."""
    usual = [tensor.usual_dims for tensor in graph.inputs]
    if None in usual:
        return None
    shapes = [tuple(1 if size is None else size for size in dims or ()) for dims in usual]
    try:
        with located(graph.name):
            return specialize(bind(graph, profile), [*shapes, *(entry.initial.shape for entry in graph.state)])
    except Error:
        if shapes == usual:
            raise
        return None


def _as_declared(graph: Graph, profile: Profile) -> Graph:
    """With the shapes that the file suggests, for a graph whose shapes goldnn cannot work out."""

    def bound(node: Node) -> Node:
        if node.op not in OPERATORS:
            return node
        return replace(node, attributes=attributes_of(node), rule=rule_for(node, profile))

    shaped = graph.rewired({tensor: replace(tensor, dims=tensor.usual_dims) for tensor in graph.tensors})
    return replace(shaped, nodes=[*map(bound, shaped.nodes)])


def _places(graph: Graph, specialized: Graph, engine: Engine) -> dict[Origin | None, Place]:
    from goldnn.native import native_nodes  # LLVM is slow to import

    native = native_nodes(specialized) if engine == "native" else set()
    places: dict[Origin | None, Place] = {node.origin: "when loaded" for node in graph.nodes}
    for node in specialized.nodes:
        places[node.origin] = "natively" if node in native else "by definition"
    return places


def _examined(origin: Origin, nodes: Sequence[Node], file_format: str) -> tuple[int | None, list[Hazard]]:
    """An operator's widest accumulator and its hazards, with those of the subgraphs that it calls."""
    widths = []
    hazards = []
    for node in _with_inner_nodes(nodes):
        if node.op not in OPERATORS:
            continue
        layer = Layer.of(node)
        if layer:
            widths.append(layer.accumulator_bits)
        where = "" if node in nodes else f"in a subgraph, {node}: "
        hazards += [Hazard(origin, kind, where + message) for kind, message in hazards_of(node, layer, file_format)]
    return max(widths, default=None), list(dict.fromkeys(hazards))


def _with_inner_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in node.regions.values():
            yield from _with_inner_nodes(region.nodes)


def _facts(
    operator: UserOperator, profile: Profile, places: Mapping[Origin | None, Place], work: Count, bits: int | None
) -> OperatorFacts:
    is_supported = all(node.op in OPERATORS for node in operator.nodes)
    rules = {}
    for node in operator.nodes if is_supported else ():
        if key := rounding_key(node):
            rules[key] = "in floats" if is_unfolded(node, profile) else str(profile.rule(key))
    runs = places.get(operator.origin) if is_supported else "unsupported"
    return OperatorFacts(operator.origin, operator.inputs, operator.outputs, rules, runs, work, bits)


def _constant_bytes(graph: Graph) -> int:
    return sum(tensor.value.nbytes for part in graph.walk() for tensor in part.tensors if tensor.value is not None)


def _unusable_signatures(graph: Graph) -> dict[str, str]:
    reasons = {}
    for key, entry in graph.signatures.items():
        if isinstance(entry, Error):
            reasons[key] = str(entry)
        elif missing := missing_operators(entry.to_graph()):
            reasons[key] = f"goldnn lacks {', '.join(missing)}"
    return reasons
