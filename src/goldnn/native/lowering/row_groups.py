"""Lowering a row group (`rewrites/row_groups.py`) to one kernel, which passes over each batch of rows a few times.

A value's *pass* is the first in which it can be known: one later than its operand's for a reduction, and otherwise
that of its latest operand. A layer norm takes three:

    pass 0   x = a + b              stored, since the next layer reads it     the mean of x
    pass 1   d = x - mean           cheap, so not stored                      the mean of d * d
    pass 2   d * rsqrt(variance)    d is computed again
"""

from collections.abc import Mapping, Sequence
from typing import Any

from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels.rows import BatchMemory, Piece, RowBatch, State
from goldnn.native.lowering.pooling import knows_count, reduction
from goldnn.native.lowering.rows import RowWork, add_rows
from goldnn.native.lowering.softmax import FLOAT_CYCLES_PER_VECTOR, float_softmax
from goldnn.native.lowering.tracing import compute
from goldnn.native.plan import KernelPlan
from goldnn.native.rewrites.groups import originals, variables
from goldnn.native.rewrites.row_groups import Extent
from goldnn.passes.matching import decline_unless

_CHEAP = ("add", "sub", "mul", "square", "squared_difference")
_MAX_REPEATED_STEPS = 2
"""A value of more steps, or of any that is not cheap, is stored for the later passes."""
_CYCLES_PER_NODE = 2


def _sources(node: Node) -> list[Tensor]:
    return node.operands[:1] if node.op in ("reduce", "softmax") else variables(node)


class _Passes:
    """In which pass each value of a group is computed, and which ones are stored."""

    def __init__(self, group: Node) -> None:
        self.extents: Mapping[Tensor, Extent] = group.attributes["extents"]
        self.producers = {node.outputs[0]: node for node in originals(group)}
        self.read = [x for x in self.extents if x not in self.producers]
        self.pass_of = dict.fromkeys(self.read, 0)
        read_later: set[Tensor] = set()
        for out, node in self.producers.items():
            latest = max(self.pass_of[x] for x in _sources(node))
            self.pass_of[out] = latest + (node.op in ("reduce", "softmax"))
            read_later.update(x for x in _sources(node) if self.pass_of[x] < latest)

        self.stored: list[Tensor] = []
        steps: dict[Tensor, int] = {}
        for out, node in self.producers.items():
            own = 1 if node.op in _CHEAP else _MAX_REPEATED_STEPS + 1
            count = own + sum(steps.get(x, 0) for x in _sources(node))
            is_whole = self.extents[out] is Extent.WHOLE
            is_dear = is_whole and out in read_later and count > _MAX_REPEATED_STEPS
            if out in group.outputs or node.op == "softmax" or is_dear:
                self.stored.append(out)
            elif is_whole:
                steps[out] = count


class _Emitter:
    """Writes a group's passes over one batch."""

    def __init__(self, passes: _Passes, batch: RowBatch, memory: Mapping[Tensor, BatchMemory]) -> None:
        self._passes = passes
        self._batch = batch
        self._memory = memory
        by_row = (x for x in passes.read if passes.extents[x] in (Extent.ROW, Extent.SINGLE))
        self._by_row = {x: memory[x].load() for x in by_row}
        self._spread = {x: batch.spread(value) for x, value in self._by_row.items()}
        self._in_memory = {*passes.read}

    def emit(self) -> None:
        passes = self._passes
        for number in range(max(passes.pass_of.values()) + 1):
            due = [node for out, node in passes.producers.items() if passes.pass_of[out] == number]
            following = [node for out, node in passes.producers.items() if passes.pass_of[out] == number + 1]
            for node in due:
                if node.op != "reduce" and passes.extents[node.outputs[0]] is Extent.ROW:
                    self._set_by_row(node.outputs[0], self._computed(node, self._by_row))
            results = [x for x in passes.stored if passes.pass_of[x] == number and x not in self._in_memory]
            self._sweep([node for node in following if node.op == "reduce"], results)
            for node in following:
                if node.op == "softmax":
                    self._softmax(node)

    def _computed(self, node: Node, known: Mapping[Tensor, Any]) -> Value:
        value = compute(node, {x: known[x] for x in variables(node)}, self._batch.k)
        decline_unless(isinstance(value, Value), "its result does not depend on its operands")
        assert isinstance(value, Value)
        return value

    def _set_by_row(self, tensor: Tensor, value: Value) -> None:
        self._by_row[tensor] = value
        self._spread[tensor] = self._batch.spread(value)
        if tensor in self._memory:
            self._memory[tensor].store(value)
            self._in_memory.add(tensor)

    def _value(self, tensor: Tensor, piece: Piece, known: dict[Tensor, Any]) -> Any:
        """`known` gathers the values of this piece."""
        if tensor in known:
            return known[tensor]
        if tensor in self._in_memory:
            known[tensor] = self._memory[tensor].load(piece)
        else:
            node = self._passes.producers[tensor]
            known[tensor] = self._computed(node, {x: self._value(x, piece, known) for x in variables(node)})
        return known[tensor]

    def _sweep(self, reductions: Sequence[Node], results: Sequence[Tensor]) -> None:
        """Store these results and make these reductions, whose states are one value each."""
        if not (reductions or results):
            return
        folds = [reduction(node) for node in reductions]

        def step(states: State, piece: Piece) -> State:
            known = dict(self._spread)
            for out in results:
                self._memory[out].store(self._value(out, piece, known), piece)
            return [
                fold.step([state], self._value(node.operands[0], piece, known), piece.positions)[0]
                for node, (fold, _), state in zip(reductions, folds, states, strict=True)
            ]

        def merge(first: State, second: State) -> State:
            return [join([a], [b])[0] for (_, join), a, b in zip(folds, first, second, strict=True)]

        states = self._batch.fold([fold.start[0] for fold, _ in folds], step, merge)
        self._in_memory.update(results)
        for node, (fold, _), state in zip(reductions, folds, states, strict=True):
            self._set_by_row(node.outputs[0], fold.epilogue([state], None))

    def _softmax(self, node: Node) -> None:
        def read(piece: Piece) -> Any:
            values = self._value(node.operands[0], piece, dict(self._spread))
            self._batch.k.may_approximate = True  # the formulas before it may have needed every bit
            return values

        out = node.outputs[0]
        float_softmax(self._batch, read, self._memory[out], node.attributes["beta"])
        self._in_memory.add(out)


def row_group(plan: KernelPlan, group: Node) -> None:
    passes = _Passes(group)
    members = originals(group)
    work = RowWork(
        group,
        lambda batch, memory: _Emitter(passes, batch, memory).emit(),
        sum(FLOAT_CYCLES_PER_VECTOR if node.op == "softmax" else _CYCLES_PER_NODE for node in members),
        knows_length=any(node.op == "reduce" and knows_count(node) for node in members),
    )
    read, written = ({x: passes.extents[x] for x in tensors} for tensors in (passes.read, passes.stored))
    add_rows(plan, work, group.attributes["length"], read, written)
