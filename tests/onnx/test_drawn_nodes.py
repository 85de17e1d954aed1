import pytest
from onnx_draws import DRAWS, compare


@pytest.mark.parametrize(("engine", "count"), [("reference", 15), ("native", 3)])
@pytest.mark.parametrize("name", DRAWS)
def test_drawn_nodes_give_the_results_of_onnxruntime(name, engine, count):
    outcomes = [compare(name, seed, engine) for seed in range(count)]
    assert outcomes.count("same") > count / 2
