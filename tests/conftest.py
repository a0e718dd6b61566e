import os

# Before Numba is imported: under test, an index out of bounds raises instead of corrupting memory.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its checks

from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.broker import NoBrokerError, any_broker, free_port
from tests.deployment import Deployment

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder_and_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("FILTER_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def brokers():
    port = free_port()
    try:
        with any_broker(port):
            yield f"127.0.0.1:{port}"
    except NoBrokerError as error:
        pytest.skip(str(error))


@pytest.fixture
def deployment(brokers):
    with closing(Deployment(brokers)) as deployment:
        yield deployment


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr[2]}"
    return report
