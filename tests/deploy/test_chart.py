"""What the Helm chart renders, judged by the stage and by Kubernetes' schemas. `make cluster` installs it."""

import json
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from pipeline.config.load import load_config
from pipeline.terminal import UsageError
from tests.support.helm import CHART, SWITCHES, helm, rendered
from tests.support.tools import ROOT

NAME = "otlp-symbolizer"
KAFKA = {"kafka": {"brokers": ["a:1", "b:2"]}}
HTTP, GRPC = ({"exporter": {"endpoint": endpoint}} for endpoint in ("http://pyroscope:4040", "parca:7070"))
SYMBOLS = {"store": {"url": "s3://symbols/prod"}, "registries": ["registry.example.com"], "registrySecret": "pull"}


@pytest.fixture
def config_of(tmp_path):
    def config_of(objects):
        (tmp_path / "config.yaml").write_text(objects["ConfigMap", NAME]["data"]["config.yaml"])
        return load_config(tmp_path / "config.yaml")

    return config_of


@pytest.mark.parametrize(
    ("values", "ends", "topics", "ports"),
    [
        (HTTP, ["otlp", "otlp_http"], [], {4317, 4318, 8888}),
        (GRPC, ["otlp", "otlp_grpc"], [], {4317, 4318, 8888}),
        (KAFKA, ["kafka", "kafka"], ["defer", "dead_letter"], {8888}),
        (KAFKA | HTTP, ["kafka", "otlp_http"], ["defer", "dead_letter", "overflow"], {8888}),
        (KAFKA | {"config": {"defer": None}}, ["kafka", "kafka"], ["dead_letter"], {8888}),
        (
            KAFKA | {"config": {"exporters": {"otlp_grpc": {"endpoint": "a:1"}}}},
            ["kafka", "otlp_grpc"],
            ["defer", "dead_letter"],
            {8888},
        ),
        (
            KAFKA | GRPC | {"config": {"receivers": {"otlp": {"protocols": {"http": None}}}}},
            ["otlp", "otlp_grpc"],
            ["defer", "dead_letter", "overflow"],
            {4317, 8888},
        ),
    ],
)
def test_each_set_up(config_of, values, ends, topics, ports):
    objects = rendered(values)
    config = config_of(objects)
    assert config.receivers.chosen + config.exporters.chosen == ends
    assert [name for name in ("defer", "dead_letter", "overflow") if getattr(config, name)] == topics
    assert all(config.writer_of(getattr(config, name).kafka).brokers == ["a:1", "b:2"] for name in topics)
    assert {port["port"] for port in objects["Service", NAME]["spec"]["ports"]} == ports
    assert {kind for kind, _ in objects} == {
        "ConfigMap",
        "Deployment",
        "PodDisruptionBudget",
        "Service",
        "ServiceAccount",
    }


def test_with_every_switch_on_the_objects_agree(config_of):
    objects = rendered(KAFKA | SYMBOLS | SWITCHES | {"topics": {"create": True}})
    config = config_of(objects)
    for (kind, _), each in objects.items():
        if kind not in ("ScaledObject", "PodMonitor", "PrometheusRule"):  # not among Kubernetes' own schemas
            kubernetes_validate.validate(each, "1.33", strict=True)
    deployment = objects["Deployment", NAME]["spec"]
    pod = deployment["template"]["spec"]
    [container], volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {Path(mount["mountPath"]): volumes[mount["name"]] for mount in container["volumeMounts"]}
    variables = {variable["name"]: Path(variable["value"]) for variable in container["env"]}
    assert mounted[Path(container["args"][-1]).parent]["configMap"] == {"name": NAME}
    assert mounted[variables["DOCKER_CONFIG"]]["secret"]["secretName"] == "pull"
    store, image = config.symbolizer.sources
    assert store.store.url == image.image.copy_to.url == "s3://symbols/prod"
    room = int(mounted[variables["XDG_CACHE_HOME"] / NAME]["emptyDir"]["sizeLimit"].removesuffix("Gi")) << 30
    assert room > config.symbolizer.cache.max_bytes + image.image.max_disk_bytes
    assert pod["terminationGracePeriodSeconds"] > config.limits.drain_timeout and "replicas" not in deployment
    [lag], kafka = (
        (each["metadata"] for each in objects["ScaledObject", NAME]["spec"]["triggers"]),
        config.receivers.kafka,
    )
    assert (lag["bootstrapServers"], lag["consumerGroup"]) == ("a:1,b:2", kafka.group_id)
    assert [lag["topic"]] == kafka.profiles.topics
    assert objects["PrometheusRule", NAME]["spec"] == yaml.safe_load((ROOT / "configs" / "alerts.yaml").read_text())
    [dashboard] = objects["ConfigMap", f"{NAME}-dashboard"]["data"].values()
    assert json.loads(dashboard) == json.loads((ROOT / "configs" / "grafana-dashboard.json").read_text())


@pytest.mark.parametrize("tls", [None, {}])
@pytest.mark.parametrize("own", [{}, {"receivers": {"otlp": {}}}])
def test_tls_and_credentials_reach_every_topic(config_of, tls, own, monkeypatch):
    monkeypatch.setenv("PASSWORD", "s3cret")
    auth = {"sasl": {"mechanism": "PLAIN", "username": "me", "password": "${env:PASSWORD}"}}
    config = config_of(rendered(HTTP | {"kafka": {"brokers": "a:1", "tls": tls, "auth": auth}, "config": own}))
    for section in (config.defer, config.overflow, config.dead_letter):
        connection = config.writer_of(section.kafka)
        assert connection.tls.enabled and connection.auth.sasl.password.get_secret_value() == "s3cret"


def test_config_is_merged_at_every_depth_and_the_stage_judges_its_empty_keys(config_of):
    own = {"symbolizer": {"kernel_frames": False}, "exporters": {"otlp_grpc": {"include_metadata_keys": []}}}
    config = config_of(rendered(GRPC | SYMBOLS | {"config": own}))
    assert (config.symbolizer.kernel_frames, len(config.symbolizer.sources)) == (False, 2)
    assert (config.exporter.endpoint, config.exporter.include_metadata_keys) == ("parca:7070", [])
    assert config.exporter.uses_tls
    with pytest.raises(UsageError, match=r"grpc\.auth"):
        config_of(rendered(GRPC | {"config": {"receivers": {"otlp": {"protocols": {"grpc": {"auth": None}}}}}}))


@pytest.mark.parametrize(
    ("values", "says"),
    [
        (None, "set exporter.endpoint, kafka.brokers or both"),
        ({"exporter": {"endpoint": "parca"}}, "endpoint"),
        ({"kafka": {"broker": "a:1"}}, "broker"),
        (HTTP | {"keda": {"enabled": True}}, "set kafka.brokers"),
        ({"kafka": {"brokers": "a:1", "tls": {}}, "keda": {"enabled": True}}, "keda.authenticationRef"),
        ({"kafka": {"brokers": "a:1", "auth": {"sasl": {"password": "hunter2"}}}}, "sasl.password holds a secret"),
        ({"exporter": {"endpoint": "https://me:hunter2@backend"}}, "otlp_http.endpoint holds a secret"),
        ({"exporter": {"endpoint": "https://hunter2@backend"}}, "otlp_http.endpoint holds a secret"),
        (HTTP | {"config": {"exporters": {"otlp_http": {"headers": {"X-Auth": "hunter2"}}}}}, "X-Auth holds a secret"),
        (
            HTTP | {"config": {"exporters": {"otlp_http": {"headers": {"Authorization": "Bearer hunter2"}}}}},
            "headers.Authorization holds a secret",
        ),
    ],
)
def test_a_mistake_is_named(values, says):
    done = helm("template", NAME, CHART, values=values)
    assert done.returncode == 1 and says in done.stderr and "hunter2" not in done.stderr


def test_a_tag_of_digits_stays_as_it_was_written():
    assert (
        'otlp-symbolizer:20261231"' in helm("template", NAME, CHART, values=HTTP | {"image": {"tag": 20261231}}).stdout
    )
