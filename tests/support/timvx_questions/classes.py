"""Each op class in each type."""

from timvx_answers import Question
from vx_examples import EXAMPLES


def questions():
    for name, example in EXAMPLES.items():
        for dtype, graph in example.graphs().items():
            yield Question(f"{name}.{dtype}", graph, [tensor.load() for tensor in graph.InputsTensor()])
