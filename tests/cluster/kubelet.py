"""What a node would do for the stage's Deployment."""

from contextlib import contextmanager

import yaml

from examples.kafka_cluster import free_port
from tests.support.kafka_stage import Stage, merged


@contextmanager
def stage_of(api_server, namespace, directory):
    """A ready stage on the installed configuration. Only its listeners move, to free ports on loopback."""
    config = yaml.safe_load(api_server.get(namespace, "configmap")["data"]["config.yaml"])
    protocols = config["receivers"].get("otlp", {}).get("protocols", {})
    ports = {name: free_port() for name in protocols}
    protocols.update({name: protocols[name] | {"endpoint": f"127.0.0.1:{port}"} for name, port in ports.items()})
    with Stage(directory / "stage", merged(config, {"telemetry": {"endpoint": None}})) as stage:
        stage.grpc_port = ports.get("grpc")
        yield stage.wait_until_ready()
