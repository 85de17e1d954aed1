import numpy as np
import pytest

from goldnn import InputError
from goldnn.cases.generator import GRAPH, catalogue, generate
from goldnn.tflite import to_bytes

LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"]


def test_a_seed_gives_the_same_model_under_every_profile():
    first, again = (generate(GRAPH, "int8", 7, arithmetic=profile) for profile in ("litert", "xnnpack"))
    assert to_bytes(first) == to_bytes(again) != to_bytes(generate(GRAPH, "int8", 8))
    assert all(map(np.array_equal, first.inputs, again.inputs))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("operator", [*LAYERS, "ADD", "MUL", "MEAN", "QUANTIZE", GRAPH])
def test_outputs_are_seldom_constant_or_saturated(operator):
    outputs = [generate(operator, "int8", seed).expected[-1] for seed in range(100)]
    large = [output for output in outputs if output.size >= 16]
    assert np.mean([np.ptp(output.astype(int)) == 0 for output in large]) < 0.03
    assert np.median([np.isin(output, (-128, 127)).mean() for output in large]) < 0.3


@pytest.mark.sampled(2)
@pytest.mark.parametrize("operator", LAYERS)
def test_layers_reach_every_tail_and_multipliers_far_apart(operator):
    tails = set()
    multipliers = []
    for seed in range(200):
        case = generate(operator, "int8", seed)
        (node,) = case.to_graph().nodes
        tails.add(case.expected[0].shape[-1] % 16)
        multipliers += [*node.inputs[0].scale * node.inputs[1].quantization.scales / node.outputs[0].scale]
    assert tails == set(range(16))
    assert min(multipliers) < 2**-31 and max(multipliers) > 1


@pytest.mark.parametrize("operator", [*LAYERS, "MUL"])
def test_ties_tell_profiles_apart(operator):
    pairs = [
        [generate(operator, "int8", seed, arithmetic=name) for name in ("litert", "xnnpack")] for seed in range(40)
    ]
    assert sum(bool(ours.mismatches(theirs.expected)) for ours, theirs in pairs) >= 10


def test_a_graph_keeps_to_the_named_operators():
    graphs = [generate(GRAPH, "uint8", seed, among=["conv_2d", "ADD"]).to_graph() for seed in range(20)]
    assert {node.origin.kind for graph in graphs for node in graph.nodes} == {"CONV_2D", "ADD"}
    assert min(len(graph.nodes) for graph in graphs) >= 2


@pytest.mark.parametrize(
    ("operators", "types", "message"),
    [(["CONV2D"], [], "did you mean CONV_2D"), ([], ["i8"], "no type 'i8'"), (["SIN"], ["int8"], "no SIN in int8")],
)
def test_what_does_not_exist_is_named(operators, types, message):
    with pytest.raises(InputError, match=message):
        catalogue(operators, types)
