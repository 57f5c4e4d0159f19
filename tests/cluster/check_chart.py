"""The chart is installed and upgraded, and the stage runs on the configuration that the API server then holds."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from examples import demo_capture
from examples.kafka_cluster import eventually
from tests.cluster.kubelet import stage_of
from tests.cluster.kubernetes import RELEASE
from tests.collector.checks import assert_names_intact, is_drained
from tests.pipeline.otlp.peers import BACKENDS, send_grpc
from tests.support.helm import SWITCHES
from tests.support.tools import cli

BATCHES = demo_capture.batches()


def definition_of(group, version, kind):
    """It stands in for an operator's own, and takes any spec."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    versions = [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


def test_it_installs_without_any_operator_and_upgrades_to_every_switch(api_server, namespace):
    def pod():
        template = api_server.get(namespace, "deployment")["spec"]["template"]
        template["metadata"] |= {"name": "replica", "namespace": namespace}
        whole = json.dumps(template | {"apiVersion": "v1", "kind": "Pod"})
        api_server.kubectl("create", "--dry-run=server", "--filename", "-", stdin=whole)
        return template

    notes = api_server.install(namespace, {"exporter": {"endpoint": "parca:7070"}})
    assert f"{RELEASE}.{namespace}.svc:4317" in notes and "No symbol source is set" in notes
    first = pod()
    api_server.apply(
        definition_of("keda.sh", "v1alpha1", "ScaledObject"),
        *(definition_of("monitoring.coreos.com", "v1", kind) for kind in ("PodMonitor", "PrometheusRule")),
    )
    api_server.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
    symbols = {"registries": ["registry.example.com"], "registrySecret": "pull"}
    api_server.install(namespace, {"kafka": {"brokers": ["kafka:9092"]}} | symbols | SWITCHES)
    assert pod()["metadata"]["annotations"]["checksum/config"] != first["metadata"]["annotations"]["checksum/config"]
    assert all(api_server.get(namespace, kind) for kind in ("scaledobject", "podmonitor", "prometheusrule"))
    assert [port["port"] for port in api_server.get(namespace, "service")["spec"]["ports"]] == [8888]
    api_server.install(namespace, {"exporter": {"endpoint": "parca:7070"}})
    assert pod() == first and not api_server.get(namespace, "scaledobject")
    assert api_server.get(namespace, "deployment")["spec"]["replicas"] == 2


@pytest.mark.parametrize(("transport", "scheme"), [("http", "http://"), ("grpc", "")])
async def test_otlp_to_otlp(transport, scheme, api_server, namespace, demo_symbols, tmp_path):
    store = (tmp_path / "store").as_uri()
    assert cli("upload", demo_symbols, "--store", store).returncode == 0
    async with BACKENDS[transport]() as backend:
        exporter = {"endpoint": f"{scheme}127.0.0.1:{backend.port}", "insecure": True}
        api_server.install(namespace, {"exporter": exporter, "store": {"url": store}})
        with stage_of(api_server, namespace, tmp_path) as stage:
            for batch in BATCHES:
                assert (await send_grpc(stage.grpc_port, batch)).ok
            assert await asyncio.to_thread(stage.stop) == 0
    assert_names_intact([request.body for request in backend.requests])


def test_the_hook_makes_the_topics_and_then_kafka_to_kafka(api_server, namespace, kafka, demo_symbols, tmp_path):
    values = {
        "kafka": {"brokers": kafka.bootstrap},
        "topics": {"create": True, "partitions": 2},
        "extraSources": [{"directory": {"path": str(demo_symbols)}}],
        "config": {"defer": {"max_delay": "20s"}},  # libc's symbols never come
    }
    with ThreadPoolExecutor() as threads:
        installing = threads.submit(api_server.install, namespace, values)
        job = eventually(lambda: api_server.get(namespace, "job", f"{RELEASE}-topics"), "the hook", interval=1)
        assert not api_server.get(namespace, "deployment")
        pod = job["spec"]["template"]["spec"]
        assert api_server.get(namespace, "serviceaccount", pod["serviceAccountName"])
        mounted = api_server.get(namespace, "configmap", pod["volumes"][0]["configMap"]["name"])
        (tmp_path / "config.yaml").write_text(mounted["data"]["config.yaml"])
        done = cli(*(word.replace("/etc/otlp-symbolizer", str(tmp_path)) for word in pod["containers"][0]["args"]))
        assert (done.returncode, done.stdout.count("created")) == (0, 4), done.stderr
        now = job["metadata"]["creationTimestamp"]
        conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        status = {"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions}
        api_server.set_status(namespace, "job", f"{RELEASE}-topics", status)
        installing.result()
    kafka.produce("otlp_profiles", [{"value": batch} for batch in BATCHES])
    with stage_of(api_server, namespace, tmp_path) as stage:
        for topic in ("otlp_profiles", "otlp_profiles_deferred"):
            stage.wait_for(partial(is_drained, kafka, RELEASE, topic), f"the commits on {topic}")
        assert stage.stop() == 0
    assert_names_intact([record.value for record in kafka.read("otlp_profiles_symbolized")])
