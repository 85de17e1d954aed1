"""Data or another model that does not fit gets one message, which names the one at fault."""

import numpy as np
import pytest
import tflite_files as files

from goldnn import InputError
from goldnn.evaluate import Evaluation


def absolute(path, shape):
    tensors = [files.tensor(shape), files.tensor(shape)]
    path.write_bytes(files.model(files.subgraph(tensors, [0], [1], files.operator("ABS", [0], [1]))))
    return path


def test_another_model_whose_input_differs_is_blamed_and_not_the_data(tmp_path):
    np.save(tmp_path / "data.npy", np.zeros((5, 4), np.float32))
    model, other = absolute(tmp_path / "model.tflite", [1, 4]), absolute(tmp_path / "other.tflite", [1, 6])
    with pytest.raises(InputError, match=r"other\.tflite: it takes .*\[1, 6\].* but the first model .*\[1, 4\]"):
        Evaluation(model, tmp_path / "data.npy", against=other)


@pytest.mark.parametrize(("shape", "fix"), [((3, 4), "stack the samples"), ((5, 4, 3), "nothing is reshaped")])
def test_stacking_is_advised_only_for_a_lone_sample(shape, fix, tmp_path):
    np.save(tmp_path / "data.npy", np.zeros(shape, np.float32))
    with pytest.raises(InputError, match=rf"data\.npy: its samples are .*; {fix}"):
        Evaluation(absolute(tmp_path / "model.tflite", [1, 3, 4]), tmp_path / "data.npy", against="xnnpack")
