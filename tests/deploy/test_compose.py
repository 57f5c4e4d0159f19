"""No container engine is needed: the file is judged by Compose itself, and against the files that it uses."""

import json
import subprocess
from pathlib import Path

from pipeline.config.load import load_config
from tests.support.tools import ROOT, from_conda_forge


def test_the_compose_file_is_valid_and_its_services_find_each_other(monkeypatch):
    compose = next(path for path in from_conda_forge("docker-compose").rglob("docker-compose") if path.is_file())
    command = [compose, "--file", ROOT / "configs" / "compose.yaml", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command))["services"]
    mounts = [mount["source"] for service in services.values() for mount in service.get("volumes", [])]
    files = [Path(source) for source in mounts if source.endswith(".yaml")]
    assert len(files) == 4 and all(file.is_file() for file in files)
    for name, value in services["symbolizer"]["environment"].items():
        monkeypatch.setenv(name, value)
    config = load_config(services["symbolizer"]["volumes"][0]["source"])
    (broker,) = config.receivers.kafka.brokers
    assert services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"] == f"PLAINTEXT://{broker}"
    assert services["collector"]["environment"]["KAFKA_BROKERS"] == broker
    assert config.exporter.url == "http://pyroscope:4040/v1development/profiles" and "pyroscope" in services
    topics = services["topics"]
    assert (
        topics["volumes"][0] == services["symbolizer"]["volumes"][0]
        and topics["volumes"][0]["target"] in topics["command"]
    )
    assert topics["environment"]["KAFKA_BROKERS"] == broker
