"""A key that is null, or whose variable is empty, turns its section on or is an error. It never means the default."""

import json

import pytest

from pipeline.config.document import item_of, section_of
from pipeline.config.kafka_client import AuthConfig
from pipeline.config.load import dotted
from pipeline.config.root import Config
from pipeline.terminal import UsageError


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("BLANK", " \n")


def every_key(section=Config, path=()):
    """Each key's path, and the section that it holds, if any."""
    for name, field in section.model_fields.items():
        yield (*path, name), (inner := section_of(field.annotation))
        if inner:
            yield from every_key(inner, (*path, name))
        elif item := section_of(item_of(field.annotation)):
            yield from every_key(item, (*path, name, 0))


@pytest.mark.parametrize("nothing", [None, "${env:EMPTY}", "${env:BLANK}"])
def test_every_key_of_the_schema(load, nothing):
    def outcome(path, value):
        for part in reversed(path):
            value = [value] if part == 0 else {part: value}
        try:
            return load(json.dumps(value))
        except UsageError as error:
            return str(error)

    keys = list(every_key())
    assert len(keys) > 400
    for path, section in keys:
        if section and section is not AuthConfig:
            assert outcome(path, nothing) == outcome(path, {}), path
        elif nothing is None or path != ("telemetry", "endpoint"):
            assert f"{dotted(path)}: it has no value" in outcome(path, nothing), path


def test_a_bare_section_is_on(load):
    config = load("receivers:\n  otlp/in:\n    protocols:\n      grpc:\nexporters:\n  kafka:\n    tls:\n")
    assert config.receivers.otlp.protocols.grpc and config.exporters.kafka.tls.enabled


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("receivers: {otlp: {protocols: {grpc: {auth: }}}}", "grpc.auth: give either bearer_token"),
        ("receivers: {otlp: {protocols: {grpc: {tls: }}}}", "grpc.tls: a server needs"),
        ("receivers: {otlp: {protocols: {grpc: {tls: {client_ca_file: ''}}}}}", "client_ca_file: it has no value"),
        ("receivers: {otlp: {protocols: {grpc: {endpoint: '${env:EMPTY}:4317'}}}}", "grpc.endpoint: the variable"),
        ("receivers: {kafka: {brokers: ['${env:EMPTY}']}}", "brokers[0]: it has no value"),
        ("exporters: {otlp_grpc: {endpoint: 'a:1', headers: {Token: '${env:EMPTY}'}}}", "Token: it has no value"),
        ("symbolizer: {sources: [debuginfod: {urls: 'http://a', match: }]}", "match.file_names: this key is required"),
        ("dead_letter:", "dead_letter.kafka: this key is required"),
    ],
)
def test_what_would_be_unprotected_is_named(mistake, text, says):
    assert says in mistake(text)


@pytest.mark.parametrize("endpoint", ["''", "'${env:EMPTY}'"])
def test_what_is_empty_on_purpose_keeps_its_meaning(load, endpoint):
    config = load(f"""
        exporters: {{kafka: {{include_metadata_keys: [], auth: {{}}, rack_id: ''}}}}
        telemetry: {{endpoint: {endpoint}}}
    """)
    kafka = config.exporters.kafka
    assert (kafka.include_metadata_keys, kafka.auth.sasl, kafka.rack_id) == ([], None, "")
    assert config.telemetry.endpoint == ""
