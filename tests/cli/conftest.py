from pathlib import Path

import numpy as np
import pytest
from planted_faults import small_network


@pytest.fixture
def network(tmp_path, monkeypatch):
    """Works in a folder with model.tflite and input.npy, and gives the model's bytes and that input."""
    monkeypatch.chdir(tmp_path)
    model, x = small_network()
    Path("model.tflite").write_bytes(model)
    np.save("input.npy", x)
    return model, x
