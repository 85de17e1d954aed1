import pytest

from goldnn.backends import Device


@pytest.fixture(scope="session")
def litert_reference():
    pytest.importorskip("ai_edge_litert")
    with Device("litert-reference") as device:
        yield device
