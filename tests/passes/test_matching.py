"""The pattern matcher, and the rewrites that both engines share."""

import logging

import numpy as np
import pytest
from native_layers import specialized

import goldnn
from goldnn.graph import Builder, Node, Tensor, int32
from goldnn.passes import simplify
from goldnn.passes.matching import apply_rewrites, decline_unless, only_use, op, rewrite


@rewrite(op("neg")(only_use(op("neg"))))
def cancel_negations(outer, inner):
    decline_unless(inner.operands[0].is_float, "an integer's negation may saturate")
    return [Node("identity", inner.inputs, outer.outputs, proven=True)]


def negations(dtype, count, kept=()):
    builder = Builder()
    tensors = [Tensor(dtype, (3,))]
    for _ in range(count):
        tensors.append(builder.apply("neg", tensors[-1]))
    graph = specialized(builder.graph(tensors[:1], [tensors[n] for n in (*kept, -1)]))
    return apply_rewrites(graph, cancel_negations).nodes


def test_a_replacement_stands_for_all_the_operators_that_it_absorbed():
    nodes = negations(np.float32, 3)
    assert [(node.op, [origin.index for origin in node.origins]) for node in nodes] == [
        ("identity", [0, 1]),
        ("neg", [2]),
    ]


def test_a_result_of_the_graph_is_a_second_use():
    assert [node.op for node in negations(np.float32, 2, kept=[1])] == ["neg", "neg"]


def test_a_rewrite_says_why_it_declined(caplog):
    with caplog.at_level(logging.DEBUG, "goldnn.rewrites"):
        assert len(negations(np.int32, 2)) == 2
    assert caplog.messages == ["cancel_negations declined operator 1 (neg): an integer's negation may saturate"]


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_pad_moves_into_the_convolution_and_still_shows_in_a_trace(engine):
    builder = Builder()
    x = Tensor(np.float32, (1, 1, 2, 1), index=0)
    padded = builder.apply("pad", x, int32([[0, 0], [0, 0], [2, 1], [0, 0]]), out=Tensor(np.float32, index=1))
    weights = Tensor.constant(np.float32([1, 10]).reshape(1, 1, 2, 1))
    graph = builder.graph([x], [builder.apply("conv", padded, weights)])
    assert [node.op for node in simplify(specialized(graph)).nodes] == ["conv"]
    session = goldnn.Session(graph, engine=engine)
    image = np.float32([3, 4]).reshape(x.dims)
    assert session.run(image)[0].ravel().tolist() == [0, 30, 43, 4]
    assert session.trace(image)[1].ravel().tolist() == [0, 0, 3, 4, 0]
