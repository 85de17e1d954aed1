"""A model and the vx graph that stands for it give the same bytes."""

import re

import numpy as np

import goldnn
from goldnn.cases.generator import catalogue, generate
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.vx.delegate import delegate
from goldnn.vx.delegate.table import ROWS

TYPES = ("float32", "uint8", "int8", "bool")
LIMITS = "this operator|keeps state|nothing is left|batch_dims|at run time|backwards|_mask of|depend on data"


def test_generated_models_keep_their_results():
    taken = set()
    refusals = []
    for seed, (operator, type_) in enumerate(pair for pair in catalogue() if pair[1] in TYPES):
        case = generate(operator, type_, seed=seed)
        try:
            delegated = delegate(case.to_graph(), [array.shape for array in case.inputs])
        except goldnn.UnsupportedError as error:
            refusals.append(str(error))
            continue
        expected = goldnn.Session(case, arithmetic="vx", engine="reference").run(*case.inputs)
        actual = goldnn.Session(delegated.graph, engine="reference").run(*map(np.atleast_1d, case.inputs))
        for ours, shape, wanted in zip(actual, delegated.output_shapes, expected, strict=True):
            np.testing.assert_array_equal(ours.reshape(shape), wanted, case.name, strict=True)
        taken.update(node.op for node in case.to_graph().nodes)
    assert not [refusal for refusal in refusals if not re.search(LIMITS, refusal)]
    assert set(ROWS) - taken <= {"identity"}


def test_a_bias_that_is_an_input_gets_its_scales():
    x = Tensor(np.int8, (1, 3), Quantization(0.5))
    weights = Tensor.constant(np.ones((2, 3), np.int8), Quantization([0.25, 2], 0, axis=0))
    bias = Tensor(np.int32, (2,))
    b = Builder()
    graph = delegate(b.graph([x, bias], [b.apply("dense", x, weights, bias)]), [(1, 3), (2,)]).graph
    assert graph.InputsTensor()[1].GetQuantization().Scales() == [0.125, 1]
