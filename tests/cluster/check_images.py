"""A profile that has only `container.id` comes out named from its pod's image, by way of a real k8sattributes."""

import asyncio
import json
import secrets
from pathlib import Path

import pytest
import yaml
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples import demo_capture
from examples.kafka_cluster import free_port
from examples.registry import PROGRAM, Registry
from examples.run_image_demo import drop_unprovable_hashes, layer_of
from tests.cluster.kubelet import stage_of
from tests.collector.checks import assert_names_intact
from tests.pipeline.otlp.peers import http_backend, send_grpc
from tests.support.collector import running_collector
from tests.support.helm import CHARTS
from tests.support.kafka_stage import merged
from tests.support.tools import need

NODE, ACCOUNT = "node-1", "otel-collector"


@pytest.fixture(scope="module")
def image(demo_symbols):
    """Its repository and digest. Only the tag 1.0 holds the programs."""
    need(PROGRAM)
    with Registry() as registry:
        registry.push("shop/demo", "latest", layer_of(Path(__file__)))
        digest = registry.push("shop/demo", "1.0", layer_of(*sorted(demo_symbols.iterdir())))["digest"]
        yield f"{registry.host}/shop/demo", digest


def shipped(name, namespace):
    """A Collector's configuration and its rights, from our files of that kind."""
    role, binding = yaml.safe_load_all((CHARTS / "collector-rights.yaml").read_text())
    role["metadata"]["name"] = binding["metadata"]["name"] = binding["roleRef"]["name"] = namespace
    binding["subjects"][0]["namespace"] = namespace
    config = yaml.safe_load((CHARTS / name).read_text())
    if "alternateConfig" in config:
        role["rules"] = config["clusterRole"]["rules"]
        config = merged(config["alternateConfig"], {"extensions": None, "service": {"extensions": None}})
    return config, (role, binding)


def start_pod(api_server, namespace, image, image_id):
    """The id of its container."""
    container_id, container = secrets.token_hex(32), {"name": "app", "image": image}
    metadata = {"name": "checkout", "namespace": namespace}
    api_server.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce-")
    spec = {"nodeName": NODE, "serviceAccountName": ACCOUNT, "containers": [container]}
    api_server.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    state = {"containerID": f"containerd://{container_id}", "imageID": image_id, "ready": True, "restartCount": 0}
    api_server.set_status(namespace, "pod", "checkout", {"phase": "Running", "containerStatuses": [container | state]})
    return container_id


def in_container(container_id, message):
    batch = ProfilesData.FromString(message)
    drop_unprovable_hashes(batch)
    for profiles in batch.resource_profiles:
        attributes, strings = profiles.resource.attributes, batch.dictionary.string_table
        others = [pair for pair in attributes if not (pair.key or strings[pair.key_strindex]).startswith("container.")]
        del attributes[:]
        attributes.extend(others)
        attributes.add(key="container.id", value={"string_value": container_id})
    return batch.SerializeToString()


@pytest.mark.parametrize("known_by", ["digest", "tag"])
@pytest.mark.parametrize("file", ["collector-images.yaml", "opentelemetry-collector-values.yaml"])
async def test_a_container_id_is_enough(file, known_by, api_server, namespace, image, tmp_path):
    (repository, digest), entrance = image, free_port()
    config, rights = shipped(file, namespace)
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": namespace}}
    api_server.apply(account, *rights)
    kubeconfig = api_server.kubeconfig(
        namespace, api_server.kubectl("create", "token", "-n", namespace, ACCOUNT).strip()
    )
    # The first pod's tag has moved on since it started. The second's image was side-loaded, and has no digest.
    tag, image_id = ("latest", f"{repository}@{digest}") if known_by == "digest" else ("1.0", f"sha256:{'0' * 64}")
    container_id = start_pod(api_server, namespace, f"{repository}:{tag}", image_id)
    for processor in config["processors"].values():
        processor["auth_type"] = "kubeConfig"  # the token is not where a pod would have it
    config["service"]["pipelines"]["profiles"] |= {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}
    (tmp_path / "base.yaml").write_text(json.dumps(config))
    receivers = {"otlp": {"protocols": {"grpc": {"endpoint": f"127.0.0.1:{entrance}"}}}}
    environment = {"KUBECONFIG": str(kubeconfig), "PROFILED_NODE": NODE}

    async with http_backend() as backend:
        values = {"exporter": {"endpoint": f"http://127.0.0.1:{backend.port}"}}
        api_server.install(namespace, values | {"registries": [repository.partition("/")[0]]})
        with stage_of(api_server, namespace, tmp_path) as stage:
            exporter = {"endpoint": f"http://127.0.0.1:{stage.grpc_port}", "tls": {"insecure": True}, "timeout": "2m"}
            exporters = {"otlp_grpc": exporter | {"sending_queue": {"enabled": False}}}
            options = {"base": tmp_path / "base.yaml", "environment": environment}
            with running_collector(
                tmp_path, receivers, exporters, source=Path(__file__).with_name("otelcol"), **options
            ):
                for batch in demo_capture.batches():
                    assert (await send_grpc(entrance, in_container(container_id, batch))).ok
            assert await asyncio.to_thread(stage.stop) == 0
    assert_names_intact([request.body for request in backend.requests])
    assert namespace.encode() in backend.requests[0].body
    assert "forbidden" not in (tmp_path / "collector.log").read_text()
