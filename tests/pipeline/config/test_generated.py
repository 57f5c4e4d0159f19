"""The shipped examples, the JSON Schema and the reference of keys agree with the code."""

import json
import re

import jsonschema
import pytest
import yaml

from pipeline.config.load import load_config
from pipeline.config.root import Config
from tests.pipeline.config import generated
from tests.support.tools import ROOT

STALE = "run `python -m tests.pipeline.config.generated`"
EXAMPLES = [path for path in sorted((ROOT / "configs").rglob("*.yaml")) if "config.schema.json" in path.read_text()]


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(generated.SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_is_current():
    assert json.loads(generated.SCHEMA.read_text()) == json.loads(generated.schema_text()), STALE


def test_the_reference_is_current_and_has_every_key():
    page = generated.PAGE.read_text()
    assert page == generated.page_text(), STALE
    keys = {key for section in generated.all_sections(Config) for key in section.model_fields}
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", page)] == []


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_example_loads_and_fits_the_schema(path, editor, monkeypatch):
    for name, value in {"KAFKA_PASSWORD": "x", "KAFKA_BROKERS": "a:1", "SYMBOL_STORE": "s3://a"}.items():
        monkeypatch.setenv(name, value)
    assert load_config(path, must_run=path.name != "distribution-libraries.yaml").symbolizer.sources
    editor.validate(yaml.safe_load(path.read_text()))
    assert (path.parent / re.search(r"\$schema=(\S+)", path.read_text())[1]).samefile(generated.SCHEMA)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("receivers: {otlp/in: {protocols: {grpc: }}}", True),
        ("exporters: {kafka: {brokers: 'a,b', client_id: 12, tls: {min_version: 1.3}}}", True),
        ("symbolizer: {placeholders: '${env:A:-true}', max_wait: 1s, cache: {max_bytes: 1GiB}}", True),
        ("symbolizer: {placeholders: maybe}", False),
        ("symbolizer: {max_wait: }", False),
        ("receivers: {kafka: {brokres: [a]}}", False),
        ("exporters: {otlp_grpc: {compression: gzip}}", False),
        ("exporters: {otlp_http: {endpoint: 'http://a', encoding: xml}}", False),
    ],
)
def test_an_editor_judges_as_the_stage_does(text, is_valid, editor, load, mistake):
    assert editor.is_valid(yaml.safe_load(text)) == is_valid
    assert load(text) if is_valid else mistake(text)
