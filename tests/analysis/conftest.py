import numpy as np
import pytest
from dense_networks import DenseNetwork


@pytest.fixture
def network(tmp_path, monkeypatch):
    """Its inputs are in samples.npy."""
    monkeypatch.chdir(tmp_path)
    made = DenseNetwork()
    np.save("samples.npy", made.inputs)
    return made
