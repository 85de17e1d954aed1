import numpy as np
import pytest
from classifiers import COLORS, saved_image
from tflite_files import model, operator, subgraph, tensor

import goldnn
from goldnn import workers
from goldnn.evaluate import Evaluation
from goldnn.ops import OPERATORS


@pytest.mark.parametrize("forks", {False, workers.FORKS})
def test_workers_know_a_registered_operator(tmp_path, monkeypatch, request, forks):
    monkeypatch.setattr("goldnn.workers.FORKS", forks)
    request.addfinalizer(lambda: OPERATORS.pop("custom Flatten"))
    goldnn.register("Flatten", lambda x: np.reshape(x, (1, 3)), shape=lambda shape: (1, 3))
    flatten = model(subgraph([tensor([1, 1, 1, 3]), tensor([1, 3])], [0], [1], operator("Flatten", [0], [1])))
    for label, color in enumerate(COLORS):
        saved_image(tmp_path / str(label) / "1.png", color)
    assert Evaluation(flatten, tmp_path, std=1).run(jobs=2).top1_hits == 3
