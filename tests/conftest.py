import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from examples import demo_capture, kafka_cluster

pytest_plugins = [f"tests.support.{name}_fixtures" for name in ("index", "kafka", "pool", "store")]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Neither the tests nor the tools that they run may ask a public symbol server.
os.environ.pop("DEBUGINFOD_URLS", None)

# Each worker has ports of its own, since one that is free may have been promised to another worker's server.
_WORKER, _WORKERS = (
    int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]),
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)),
)
kafka_cluster.PORTS[:] = [port for port in kafka_cluster.PORTS if port % _WORKERS == _WORKER % _WORKERS]


@pytest.fixture(scope="session")
def demo_symbols():
    """A directory with the three symbol files of the example capture. Copy them before changing them."""
    with tempfile.TemporaryDirectory() as directory:
        yield demo_capture.unpack_symbols(directory)


@pytest.fixture(scope="session")
def demo_batches():
    return demo_capture.batches()
