"""Recipes for branches, loops and variables."""

import numpy as np

from goldnn.cases.generator.draft import Draft, like
from goldnn.cases.generator.recipes import NUMERIC, recipe
from goldnn.graph import Builder, Graph, State, Tensor


def _step(d: Draft, builder: Builder, x: Tensor) -> Tensor:
    """Something for a subgraph to do that keeps the type and shape of `x`."""
    return builder.apply(d.pick("add", "sub", "maximum"), x, d.random(d.narrowed(x.shape), like=x))


def _branch(d: Draft, x: Tensor) -> Graph:
    builder, argument = Builder(), like(x).shaped(x.shape)
    return builder.graph([argument], [_step(d, builder, argument)])


@recipe("IF", NUMERIC)
def if_(d: Draft, x: Tensor) -> Tensor:
    condition = d.fed(Tensor.constant([d.chance()]))
    return d.apply("if", condition, x, out=like(x), then=_branch(d, x), otherwise=_branch(d, x))


@recipe("WHILE", NUMERIC)
def while_(d: Draft, x: Tensor) -> list[Tensor]:
    values = [d.fed(d.ints([d.between(0, 5)])), x]
    test, tested = Builder(), [like(value).shaped(value.shape) for value in values]
    is_left = test.apply("greater", tested[0], d.ints([0]), out=Tensor(np.dtype(bool)))
    loop, looped = Builder(), [like(value).shaped(value.shape) for value in values]
    body = loop.graph(looped, [loop.apply("sub", looped[0], d.ints([1])), _step(d, loop, looped[1])])
    results = [*map(like, values)]
    d.node("while", values, results, condition=test.graph(tested, [is_left]), body=body)
    return results


@recipe("READ_VARIABLE", NUMERIC)
def variable(d: Draft, x: Tensor) -> Tensor:
    """A running sum. Its file also has ASSIGN_VARIABLE, VAR_HANDLE and the CALL_ONCE that gives the first value."""
    first = d.random(x.shape, like=x)
    total = first.shaped(x.shape)
    d.values[total] = first.data
    d.state.append(State("total", total, d.apply("add", total, x), first.data))
    return d.state[-1].write
