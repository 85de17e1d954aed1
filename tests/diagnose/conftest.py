import pytest
from planted_faults import small_network

import goldnn


@pytest.fixture(scope="session")
def network():
    model, x = small_network()
    return goldnn.load(model), x
