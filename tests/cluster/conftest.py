import uuid

import pytest

from tests.cluster.kubernetes import running_api_server


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    with running_api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


@pytest.fixture
def namespace(api_server):
    """It admits only pods that meet the strictest of Kubernetes' Pod Security Standards."""
    name = f"n-{uuid.uuid4().hex[:12]}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api_server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    return name
