"""Recipes for branches, loops and variables."""

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import NUMERIC, recipe
from goldnn.graph import Builder, Graph, State, Tensor


def _step(builder: CaseBuilder, subgraph: Builder, x: Tensor) -> Tensor:
    """Something for a subgraph to do that keeps the type and shape of `x`."""
    return subgraph.apply(
        builder.pick("add", "sub", "maximum"), x, builder.random(builder.broadcastable(x.shape), like=x)
    )


def _branch(builder: CaseBuilder, x: Tensor) -> Graph:
    subgraph = Builder()
    argument = x.blank().shaped(x.shape)
    return subgraph.graph([argument], [_step(builder, subgraph, argument)])


@recipe("IF", NUMERIC)
def if_(builder: CaseBuilder, x: Tensor) -> Tensor:
    condition = builder.as_input(Tensor.constant([builder.chance()]))
    return builder.apply("if", condition, x, like=x, then=_branch(builder, x), otherwise=_branch(builder, x))


@recipe("WHILE", NUMERIC)
def while_(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    values = [builder.as_input(builder.ints([builder.between(0, 5)])), x]
    test = Builder()
    tested = [value.blank().shaped(value.shape) for value in values]
    is_left = test.apply("greater", tested[0], builder.ints([0]), out=Tensor(bool))
    loop = Builder()
    looped = [value.blank().shaped(value.shape) for value in values]
    body = loop.graph(looped, [loop.apply("sub", looped[0], builder.ints([1])), _step(builder, loop, looped[1])])
    results = [value.blank() for value in values]
    builder.node("while", values, results, condition=test.graph(tested, [is_left]), body=body)
    return results


@recipe("READ_VARIABLE", NUMERIC)
def variable(builder: CaseBuilder, x: Tensor) -> Tensor:
    """A running sum. Its file also has ASSIGN_VARIABLE, VAR_HANDLE and the CALL_ONCE that gives the first value."""
    first = builder.random(x.shape, like=x)
    total = first.shaped(x.shape)
    builder.values[total] = first.data
    builder.state.append(State("total", total, builder.apply("add", total, x), first.data))
    return builder.state[-1].write
