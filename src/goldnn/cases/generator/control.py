"""Recipes for branches, loops and variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import NUMERIC, recipe
from goldnn.graph import Builder, Graph, State, Tensor, int32

_MAX_DEPTH = 3
_MAX_TRIPS = 5


def _like(tensor: Tensor) -> Tensor:
    return tensor.blank().shaped(tensor.shape)


@dataclass(frozen=True)
class _Program:
    """Adds random statements to a graph or subgraph. Each changes a list of values, all of one type and shape."""

    case: CaseBuilder
    net: Builder
    depth: int = 0

    def _inner(self) -> "_Program":
        return _Program(self.case, Builder(), self.depth + 1)

    def _apply(self, op: str, x: Tensor, *others: Tensor) -> Tensor:
        return self.net.apply(op, x, *others, out=_like(x))

    def statements(self, values: list[Tensor], number: Tensor) -> list[Tensor]:
        """`number` is a small integer that arrives at run time, such as the count of a loop's trips so far."""
        case = self.case
        for _ in range(case.between(1, 2)):
            match case.between(0, 4 if self.depth < _MAX_DEPTH else 2):
                case 0 | 1:
                    first, *others = values
                    constant = case.random(case.broadcastable(first.shape), like=first)
                    values = [self._apply(case.pick("add", "sub", "maximum"), first, constant), *others]
                case 2:
                    values = [self._apply("minimum", values[-1], values[0]), *values[:-1]]
                case 3:
                    values = self.loop(values, case.pick(number, int32(case.between(0, 2))))
                case _:
                    is_above = self.net.apply("greater", number, int32(case.between(0, 2)), out=Tensor(bool, ()))
                    values = self.branch(values, is_above, number)
        return values

    def _arm(self, operands: Sequence[Tensor]) -> Graph:
        inner = self._inner()
        *values, number = arguments = [*map(_like, operands)]
        return inner.net.graph(arguments, inner.statements(values, number))

    def branch(self, values: list[Tensor], condition: Tensor, number: Tensor) -> list[Tensor]:
        operands = [*values, number]
        results = [*map(_like, values)]
        self.net.node("if", [condition, *operands], results, then=self._arm(operands), otherwise=self._arm(operands))
        return results

    def loop(self, values: list[Tensor], trips: Tensor, sequence: Tensor | None = None) -> list[Tensor]:
        """With a `sequence`, each trip also exchanges its own item for a value. The new sequence is the last result."""
        operands = [int32(0), trips, *values, *filter(None, [sequence])]
        test = Builder()
        tested = [*map(_like, operands)]
        condition = test.graph(tested, [test.apply("less", *tested[:2], out=Tensor(bool, ()))])

        inner = self._inner()
        count, limit, *carried = arguments = [*map(_like, operands)]
        next_count = inner._apply("add", count, int32(1))
        changed = inner.statements(carried[: len(values)], count)
        if sequence:
            item = inner.net.apply("gather", carried[-1], count, out=_like(changed[0]))
            stored = inner._with_item(carried[-1], changed[0], count, next_count)
            changed = [inner._apply("maximum", item, changed[0]), *changed[1:], stored]
        results = [*map(_like, operands)]
        body = inner.net.graph(arguments, [next_count, limit, *changed])
        self.net.node("while", operands, results, condition=condition, body=body)
        return results[2:]

    def _with_item(self, items: Tensor, item: Tensor, index: Tensor, next_index: Tensor) -> Tensor:
        """As TensorFlow's converter spells it."""
        net = self.net

        def vector(first: Tensor, rest: int) -> Tensor:
            return net.concat([net.reshape(first, [1]), int32([rest] * item.rank)], axis=0)

        cut = partial(net.apply, "slice", items)
        head = cut(int32([0] * items.rank), vector(index, -1))
        tail = cut(vector(next_index, 0), int32([-1] * items.rank))
        return net.apply("concat", head, net.reshape(item, (1, *item.shape)), tail, axis=0, out=_like(items))


def _values(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    return [x, *(builder.input(x.shape, like=x) for _ in range(builder.between(0, 2)))]


def _number(builder: CaseBuilder) -> Tensor:
    return builder.as_input(int32(builder.between(0, _MAX_TRIPS)))


@recipe("IF", NUMERIC)
def if_(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    condition = builder.as_input(Tensor.constant(np.array([builder.chance()])))
    return _Program(builder, builder).branch(_values(builder, x), condition, _number(builder))


@recipe("WHILE", NUMERIC, ranks=(1, 3))
def while_(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    sequence = builder.input((_MAX_TRIPS, *x.shape), like=x) if builder.chance() else None
    return _Program(builder, builder).loop(_values(builder, x), _number(builder), sequence)


@recipe("READ_VARIABLE", NUMERIC)
def variable(builder: CaseBuilder, x: Tensor) -> Tensor:
    """A running sum. Its file also has ASSIGN_VARIABLE, VAR_HANDLE and the CALL_ONCE that gives the first value."""
    first = builder.random(x.shape, like=x)
    total = first.shaped(x.shape)
    builder.values[total] = first.data
    builder.state.append(State("total", total, builder.apply("add", total, x), first.data))
    return builder.state[-1].write
