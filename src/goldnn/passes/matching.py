"""Rewriting a graph by patterns.

A rewrite is a pattern and a function. The function gets the nodes that matched, outermost first. It returns the nodes
that take the outermost one's place, or raises `Declined` with its reason:

    @rewrite(op("neg")(only_use(op("neg"))))
    def cancel_negations(outer, inner):
        decline_unless(inner.operands[0].is_float, "an integer's negation may saturate")
        return [Node("identity", inner.inputs, outer.outputs, proven=True)]

Only proven nodes match. The logger `goldnn.rewrites` gives each reason, at the level DEBUG.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from goldnn.graph import Graph, Node, Tensor

_log = logging.getLogger("goldnn.rewrites")


class Declined(Exception):
    """Says why a rewrite or a kernel does not apply to a node."""


def decline_unless(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Pattern:
    """A node and, optionally, the nodes that write its operands."""

    accepts: Callable[[Node], object]
    producers: tuple["Pattern", ...] = ()
    places: Literal["leading", "any", "every"] = "leading"
    """Which operands the `producers` speak of."""
    is_only_use: bool = False

    def __call__(self, *producers: "Pattern") -> "Pattern":
        """With its first operands written by these."""
        return replace(self, producers=producers)

    def with_any_operand(self, producer: "Pattern") -> "Pattern":
        return replace(self, producers=(producer,), places="any")

    def with_every_variable(self, producer: "Pattern") -> "Pattern":
        """With all its operands but constants and single numbers written by such nodes."""
        return replace(self, producers=(producer,), places="every")


def op(*names: str) -> Pattern:
    return Pattern(lambda node: node.op in names)


def only_use(pattern: Pattern) -> Pattern:
    """Its result is no result of the graph, and no other node reads it."""
    return replace(pattern, is_only_use=True)


Replace = Callable[..., Sequence[Node]]


class Rewrite(NamedTuple):
    pattern: Pattern
    replace: Replace


def rewrite(pattern: Pattern) -> Callable[[Replace], Rewrite]:
    return lambda function: Rewrite(pattern, function)


class _Rewriter:
    """Takes a graph's nodes in order, so that all before the current one are final but for being merged into it."""

    def __init__(self, graph: Graph, rewrites: Sequence[Rewrite]) -> None:
        self._rewrites = rewrites
        self.nodes: dict[Node, None] = {}
        self._producers: dict[Tensor, Node] = {}
        self._uses = Counter(graph.results)
        self._uses.update(tensor for node in graph.nodes for tensor in {*node.operands})

    def visit(self, node: Node) -> None:
        while replacement := self._rewritten(node):
            *earlier, node = replacement
            for each in earlier:
                self._keep(each)
        self._keep(node)

    def _keep(self, node: Node) -> None:
        self.nodes[node] = None
        self._producers.update(dict.fromkeys(node.outputs, node))

    def _rewritten(self, node: Node) -> list[Node] | None:
        for pattern, function in self._rewrites:
            if not pattern.accepts(node):  # as most do not, which is quicker to see here
                continue
            for matched in self._matches(pattern, node):
                try:
                    return self._substitute(matched, function(*matched))
                except Declined as reason:
                    _log.debug("%s declined %s: %s", function.__name__, node, reason)
        return None

    def _matches(self, pattern: Pattern, node: Node | None) -> Iterator[tuple[Node, ...]]:
        if node is None or not node.proven or not pattern.accepts(node):
            return
        if pattern.is_only_use and sum(self._uses[tensor] for tensor in node.outputs) > 1:
            return
        for pairs in _pairings(pattern, node):
            choices = [self._matches(inner, self._producers.get(tensor)) for inner, tensor in pairs]
            for chosen in product(*choices):
                yield node, *(inner for match in chosen for inner in match)

    def _substitute(self, matched: Sequence[Node], replacement: Sequence[Node]) -> list[Node]:
        """Drop the matched nodes that nothing reads any more. Their origins pass to the last new node."""
        root, *inner = dict.fromkeys(matched)
        self._uses.update(tensor for node in replacement for tensor in {*node.operands})
        self._uses.subtract({*root.operands})
        absorbed = [*root.absorbed]
        for node in inner:
            if not any(self._uses[tensor] for tensor in node.outputs):
                del self.nodes[node]
                self._uses.subtract({*node.operands})
                absorbed += node.origins
        *earlier, last = (replace(node, origin=root.origin) for node in replacement)
        last.absorbed = tuple(origin for origin in dict.fromkeys(absorbed) if origin != root.origin)
        return [*earlier, last]


def _pairings(pattern: Pattern, node: Node) -> list[list[tuple[Pattern, Tensor]]]:
    """Each way to give the pattern's producers their operands."""
    operands = [*dict.fromkeys(node.operands)]
    if pattern.places == "any":
        return [[(pattern.producers[0], tensor)] for tensor in operands]
    if pattern.places == "every":
        return [[(pattern.producers[0], tensor) for tensor in operands if tensor.value is None and tensor.size != 1]]
    if len(node.operands) < len(pattern.producers):
        return []
    return [[*zip(pattern.producers, node.operands, strict=False)]]


def apply_rewrites(graph: Graph, *rewrites: Rewrite) -> Graph:
    """One pass. At each node, the first rewrite that applies is made, until none does to what stands there."""
    rewriter = _Rewriter(graph, rewrites)
    for node in graph.nodes:
        rewriter.visit(node)
    return replace(graph, nodes=[*rewriter.nodes])
