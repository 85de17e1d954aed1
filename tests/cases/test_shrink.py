import numpy as np

import goldnn
from goldnn.cases.generator import GRAPH, generate
from goldnn.cases.shrink import shrink
from goldnn.tflite import to_bytes


def has(kind):
    return lambda graph, inputs: any(node.origin.kind == kind for node in graph.nodes)


def test_a_graph_shrinks_to_one_element_of_its_culprit():
    for seed in range(12):
        case = generate(GRAPH, "int8", seed, among=["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "ADD", "MUL"])
        kind = case.to_graph().nodes[1].origin.kind
        graph, inputs = shrink(case.to_graph(), case.inputs, has(kind))
        assert [node.origin.kind for node in graph.nodes] == [kind]
        assert {array.size for array in [*inputs, *goldnn.Session(graph, engine="reference").run(*inputs)]} == {1}


def test_the_element_that_matters_is_kept():
    case = generate("RELU", "float32", 1)
    x = np.zeros_like(case.inputs[0])
    x.flat[x.size // 3] = 42
    _, (smallest,) = shrink(case.to_graph(), [x], lambda graph, inputs: (inputs[0] == 42).any())
    assert x.size > 10 and smallest.ravel().tolist() == [42]


def test_a_fault_between_two_operators_keeps_both():
    case = next(
        case
        for seed in range(50)
        if len((case := generate(GRAPH, "int8", seed, among=["CONV_2D", "RELU"])).to_graph().nodes) > 4
    )
    graph, _ = shrink(case.to_graph(), case.inputs, lambda graph, inputs: len(graph.nodes) >= 2)
    assert len(graph.nodes) == 2


def test_a_real_layer_shrinks(shared):
    graph = goldnn.load(shared / "models/vww_int8.tflite")
    graph, inputs = shrink(graph, [np.zeros((1, 96, 96, 3), np.int8)], has("DEPTHWISE_CONV_2D"))
    assert len(graph.nodes) == 1 and inputs[0].shape == (1, 1, 1, 1)


def test_what_cannot_be_written_is_passed_over():
    for seed in range(10):
        case = generate("TRANSPOSE_CONV", "int8", seed)
        graph, _ = shrink(case.to_graph(), case.inputs, lambda graph, _: to_bytes(graph) and graph.inputs[0].size > 3)
        assert to_bytes(graph) and graph.inputs[0].size <= case.inputs[0].size


def test_attempts_are_limited():
    case = generate("CONV_2D", "int8", 0)
    asked = []
    graph, _ = shrink(case.to_graph(), case.inputs, lambda *example: asked.append(example), attempts=3)
    assert len(asked) == 3 and graph is case.to_graph()
