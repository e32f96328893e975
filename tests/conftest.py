"""Loads the support plugins, and isolates each test from the environment."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "tests.support.suites",
    "tests.support.databases",
    "tests.support.web",
    "tests.support.browser",
    "tests.support.serving",
]

# The default threshold makes a worker with every library loaded spend much of its time collecting garbage.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Return the directory of public data. Only tests in `public_data` may read it."""
    from tests.support.suites import SHARED_DIRECTORY

    return SHARED_DIRECTORY


@pytest.fixture(autouse=True)
def _clear_goldset_environment(monkeypatch):
    for name in os.environ:
        if name.startswith("GOLDSET_") and not name.startswith(("GOLDSET_TEST_", "GOLDSET_INTEROP")):
            monkeypatch.delenv(name)
