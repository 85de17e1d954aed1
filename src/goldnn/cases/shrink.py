"""Making a failing model as small as it can be while it still fails."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, groupby
from typing import TypeAlias

from goldnn.arithmetic import Array, Profile
from goldnn.errors import Error, UnsupportedError
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import OPERATORS
from goldnn.session import Session

Runs: TypeAlias = Sequence[Sequence[Array]]
"""The inputs of each run."""
Example: TypeAlias = tuple[Graph, Runs]
Fails: TypeAlias = Callable[[Graph, Runs], bool]
Step: TypeAlias = Callable[[Graph, Runs], Iterator[Example]]
Axis: TypeAlias = tuple[Tensor, int]

DEFAULT_ATTEMPTS = 1000
# An operator ties at most so many axes together (inputs, weights, bias), unless it ties all that have one size.
_MAX_TIED_AXES = 3
_MAX_AXES_TO_COMBINE = 8


def shrink(
    graph: Graph,
    inputs: Sequence[Array],
    fails: Callable[[Graph, Sequence[Array]], bool],
    *,
    arithmetic: Profile | str | None = None,
    attempts: int = DEFAULT_ATTEMPTS,
) -> tuple[Graph, Sequence[Array]]:
    """`shrink_sequence`, for one run."""
    smallest, runs = shrink_sequence(
        graph, [inputs], lambda part, runs: fails(part, runs[0]), arithmetic=arithmetic, attempts=attempts
    )
    return smallest, runs[0]


def shrink_sequence(
    graph: Graph,
    runs: Runs,
    fails: Fails,
    *,
    arithmetic: Profile | str | None = None,
    attempts: int = DEFAULT_ATTEMPTS,
    deadline: float = math.inf,
    crops: bool = True,
) -> Example:
    """Drop runs, operators, options and slices of tensors for as long as `fails` holds.

    `fails` is asked at most `attempts` times, not after the `deadline` of `time.monotonic`, and only about models that
    goldnn can run. The last one for which it held is the result. Without `crops`, only runs and operators are dropped.
    """
    search = _Search((graph, runs), fails, arithmetic, attempts, deadline)
    steps: list[Step] = [_fewer_runs, partial(_fewer_operators, arithmetic)]
    if crops:
        steps += [_fewer_options, _in_rows]
    while any(map(search.improve, steps)) or (crops and search.crop()):
        pass
    return search.best


@dataclass
class _Search:
    best: Example
    fails: Fails
    arithmetic: Profile | str | None
    attempts: int
    deadline: float

    def improve(self, candidates: Step) -> bool:
        """Move to the first of the candidates that is valid and fails."""
        for graph, runs in candidates(*self.best):
            if self.attempts <= 0 or time.monotonic() >= self.deadline:
                break
            try:
                session = Session(graph, engine="reference", arithmetic=self.arithmetic)
                outputs, *_ = [session.run(*inputs) for inputs in runs]
            except Error:
                continue
            if all(output.size for output in outputs):
                self.attempts -= 1
                # A file states its outputs' shapes even where they depend on data, and some runtimes rely on that.
                shapes = zip(graph.outputs, outputs, strict=True)
                example = graph.rewired({t: replace(t, nominal_shape=array.shape) for t, array in shapes}), runs
                with suppress(UnsupportedError):  # a crop may leave something that a file cannot hold
                    if self.fails(*example):
                        self.best = example
                        return True
        return False

    def crop(self) -> bool:
        """One pass from the longest axes to the shortest, so that none is tried again after another's success."""
        before = self.best
        size = max(_axes_by_size(*self.best), default=0)
        while size > 1:
            if not self.improve(partial(_crops, size)):
                size = max((n for n in _axes_by_size(*self.best) if n < size), default=0)
        return self.best is not before


def _fewer_runs(graph: Graph, runs: Runs) -> Iterator[Example]:
    """The last few, or all but one."""
    count = len(runs)
    tails = [range(count - 2**power, count) for power in range((count - 1).bit_length())]
    gapped = [[run for run in range(count) if run != gap] for gap in range(count)]
    for kept in dict.fromkeys(map(tuple, [*tails, *gapped])):
        if kept:
            yield graph, [runs[run] for run in kept]


def _fewer_operators(arithmetic: Profile | str | None, graph: Graph, runs: Runs) -> Iterator[Example]:
    operators = [list(nodes) for _, nodes in groupby(graph.nodes, lambda node: node.origin)]
    if len(operators) < 2:
        return
    everything = replace(graph, outputs=graph.tensors)
    session = Session(everything, engine="reference", arithmetic=arithmetic)
    traces = [dict(zip(everything.outputs, session.run(*inputs), strict=True)) for inputs in runs]
    for kept in [*([operator] for operator in operators), operators[:-1], operators[1:]]:
        yield _part(graph, [node for operator in kept for node in operator], traces)


def _part(graph: Graph, nodes: Sequence[Node], traces: Sequence[Mapping[Tensor, Array]]) -> Example:
    """Some nodes as a graph, fed with the values that they had in the whole."""
    written = [tensor for node in nodes for tensor in node.outputs]
    read = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
    state = [entry for entry in graph.state if entry.read in read and entry.write in written]
    hidden = {tensor for entry in state for tensor in (entry.read, entry.write)}
    inputs = [tensor for tensor in read if tensor.value is None and tensor not in written and tensor not in hidden]
    outputs = [tensor for tensor in written if tensor in graph.outputs or not (tensor in read or tensor in hidden)]
    part = replace(graph, inputs=inputs, outputs=outputs, nodes=nodes, state=state)
    runs = [[values[tensor] for tensor in inputs] for values in traces]
    return part.resized(*(array.shape for array in runs[0])), runs


def _fewer_options(graph: Graph, runs: Runs) -> Iterator[Example]:
    for position, node in enumerate(graph.nodes):
        for plainer in _plainer(node):
            nodes = [*graph.nodes]
            nodes[position] = plainer
            yield _unshaped(replace(graph, nodes=nodes)), runs


def _in_rows(graph: Graph, runs: Runs) -> Iterator[Example]:
    """A dense layer's input as a matrix, since a depth that is spread over several axes cannot be cropped."""
    if [node.op for node in graph.nodes] == ["dense"] and graph.inputs[:1] == graph.nodes[0].operands[:1]:
        depth = _sources(graph, runs[0])[graph.nodes[0].operands[1]].shape[-1]
        in_rows = [[x.reshape(-1, depth), *others] for x, *others in runs]
        if in_rows[0][0].shape != runs[0][0].shape:
            yield _unshaped(graph.resized(in_rows[0][0].shape)), in_rows


def _plainer(node: Node) -> Iterator[Node]:
    """The node with one option back at its default."""
    if node.op == "transpose_conv" and len(node.inputs) > 3:  # a stated output shape would forbid every crop
        yield replace(node, inputs=node.inputs[:3])
    for name, default in OPERATORS[node.op].defaults.items():
        if node.attributes.get(name, default) not in (default, (default, default)):
            yield replace(node, attributes={**node.attributes, name: default})


def _sources(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    constants = {tensor: tensor.data for tensor in graph.tensors if tensor.value is not None}
    state = {entry.read: entry.initial for entry in graph.state}
    return {**dict(zip(graph.inputs, inputs, strict=True)), **state, **constants}


def _axes_by_size(graph: Graph, runs: Runs) -> dict[int, list[Axis]]:
    axes = defaultdict(list)
    for tensor, array in _sources(graph, runs[0]).items():
        for axis, size in enumerate(array.shape):
            axes[size].append((tensor, axis))
    return axes


def _crops(size: int, graph: Graph, runs: Runs) -> Iterator[Example]:
    """Axes of one size may have to be cropped together. Rather than know which, try them: validation tells."""
    by_size = _axes_by_size(graph, runs)
    axes = by_size.get(size, [])
    if not axes:
        return
    most_tied = _MAX_TIED_AXES if len(axes) <= _MAX_AXES_TO_COMBINE else 1
    counts = range(1, min(len(axes) - 1, most_tied) + 1)
    groups = [axes, *(group for count in counts for group in combinations(axes, count))]
    # Dropping a half, a quarter and so on finds one bad element; a divisor undoes a depth multiplier or groups.
    lengths = {
        1,
        *(size - (size >> shift) for shift in range(1, size.bit_length())),
        *(n for n in by_size if n and size % n == 0),
    }
    for length in sorted(lengths - {size}):
        for group in groups:
            for kept in (slice(length), slice(size - length, None)):
                yield _cropped(graph, runs, group, kept)


def _cropped(graph: Graph, runs: Runs, axes: Sequence[Axis], kept: slice) -> Example:
    sources = [_sources(graph, inputs) for inputs in runs]
    tensors: dict[Tensor, Tensor] = {}
    for tensor, axis in axes:
        shape = sources[0][tensor].shape
        for arrays in sources:
            arrays[tensor] = arrays[tensor][(slice(None),) * axis + (kept,)].copy()
        array = sources[0][tensor]
        cropped = tensors.get(tensor, tensor).shaped(array.shape, None if tensor.value is None else array)
        cropped.quantization = cropped.quantization and cropped.quantization.cropped(axis, kept, shape)
        tensors[tensor] = cropped
    state = [replace(entry, initial=sources[0][entry.read]) for entry in graph.state]
    cropped_runs = [[arrays[tensor] for tensor in graph.inputs] for arrays in sources]
    return _unshaped(replace(graph, state=state).rewired(tensors)), cropped_runs


def _unshaped(graph: Graph) -> Graph:
    """A copy that declares no shape for what its nodes write."""
    return graph.rewired({tensor: tensor.shaped(None) for node in graph.nodes for tensor in node.outputs})
