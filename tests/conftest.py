import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tests compile into a cache of their own, which their workers and child processes share."""
    if os.environ.get("CI") == "true" and not SHARED.is_dir():
        raise pytest.UsageError(f"{SHARED} is missing, and CI may not skip the tests that need it")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "GOLDNN_CACHE" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="goldnn-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["GOLDNN_CACHE"] = cache.name


def pytest_collection_finish():
    """Thousands of tests and their modules would otherwise be walked at each full collection of garbage."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of public models and conformance vectors."""
    if not SHARED.is_dir():
        pytest.skip("needs the public models and vectors in ../shared")
    return SHARED
