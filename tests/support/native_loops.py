"""Any graph as the body of a loop, so that every kind of layer meets carried and invariant operands."""

import numpy as np

from goldnn import Session
from goldnn.graph import Builder, Graph, Tensor, int32


def like(tensor):
    return tensor.blank().shaped(tensor.shape)


def counted_loop(builder, trips, values, step):
    """`step(builder, count, *values)` gives the new leading values."""
    operands = [int32(0), trips, *values]
    test = Builder()
    tested = [*map(like, operands)]
    condition = test.graph(tested, [test.apply("less", *tested[:2], like=Tensor(bool))])
    inner = Builder()
    count, limit, *carried = arguments = [*map(like, operands)]
    changed = step(inner, count, *carried)
    body = inner.graph(arguments, [inner.apply("add", count, int32(1)), limit, *changed])
    results = [tensor.blank() for tensor in body.outputs]
    builder.node("while", operands, results, condition=condition, body=body)
    return results[2:]


def _rotated(builder, x):
    flat = builder.reshape(x, (x.size,))
    flat.dims = (x.size,)
    parts = [builder.slice(flat, 0, 1, x.size - 1), builder.slice(flat, 0, 0, 1)] if x.size > 1 else [flat]
    return builder.apply("reshape", builder.concat(parts, axis=0), int32(x.shape))


def looped(graph, inputs, trips=3):
    """The loop's first input changes on every trip. The graph runs on all trips but the second, in a branch."""
    arrays = Session(graph, engine="reference").run(*inputs)
    firsts = [tensor.blank().holding(np.ones_like(array)) for tensor, array in zip(graph.outputs, arrays, strict=True)]

    def step(builder, count, *values):
        spare = [*map(like, firsts)]
        then = Graph([*spare, *graph.inputs], graph.outputs, graph.nodes)
        otherwise = Graph([*spare, *map(like, graph.inputs)], spare, [])
        runs = builder.apply("not_equal", count, int32(1), like=Tensor(bool))
        results = builder.apply_many("if", runs, *values, like=firsts, then=then, otherwise=otherwise)
        return [*results, _rotated(builder, values[len(firsts)])]

    builder = Builder()
    fed = [Tensor(np.int32, ()), *map(like, graph.inputs)]
    results = counted_loop(builder, fed[0], [*firsts, *fed[1:]], step)
    return builder.graph(fed, results), [np.array(trips, np.int32), *inputs]
