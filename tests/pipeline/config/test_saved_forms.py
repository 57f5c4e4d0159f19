"""One configuration, as editors save it and people type it."""

import json
import re
from pathlib import Path

import pytest
import yaml

TEXT = """\
# Réglages de la préproduction
receivers:
  kafka:
    brokers: [a:9092, b:9092]
    group_id: team  # the group
    profiles:
      topics:
        - raw

symbolizer:
  max_wait: 1m30s
  sources:
    - directory:
        path: /srv/données
exporters:
  otlp_http:
    endpoint: http://127.0.0.1:4318
"""


def indented_with(unit, text=TEXT):
    return re.sub(r"(?m)^(  )+", lambda indent: unit * (len(indent[0]) // 2), text)


FORMS = {
    "as it is": TEXT,
    "byte-order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "CRLF converted twice": TEXT.replace("\n", "\r\r\n"),
    "no last newline": TEXT.rstrip(),
    "a tab after each colon": TEXT.replace(": ", ":\t"),
    "indented by four": indented_with("    "),
    "all indented": re.sub(r"(?m)^", "  ", TEXT),
    "document marks": f"%YAML 1.2\n---\n{TEXT}...\n",
    "an empty document after it": f"---\n{TEXT}---\n",
    "JSON": json.dumps(yaml.safe_load(TEXT), indent="\t"),
    "JSON on one line": json.dumps(yaml.safe_load(TEXT), separators=(",", ":")),
    "all quoted": yaml.safe_dump(yaml.safe_load(TEXT), default_style='"'),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16BE with its mark": ("\ufeff" + TEXT).encode("utf-16-be"),
}
UNREADABLE = {
    "two files joined, each with its mark": (
        TEXT.replace("symbolizer:", "\ufeffsymbolizer:"),
        ":10: this is not valid",
    ),
    "Ctrl-Z at the end": (TEXT + "\x1a", f"at character {len(TEXT) + 1}"),
    "indented with tabs": (indented_with("\t"), ":3: this is not valid YAML: indent with spaces"),
    "no-break spaces": (indented_with("\xa0\xa0").replace(": ", ":\xa0"), "no-break spaces"),
    "Windows-1252": (TEXT.encode("cp1252"), "at byte 4 (invalid continuation byte); save it as UTF-8"),
    **{name: (TEXT.encode(name), "save it as UTF-8") for name in ("utf-16-le", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("form", UNREADABLE)
def test_what_yaml_cannot_read_is_refused_with_its_cause(mistake, form):
    content, message = UNREADABLE[form]
    assert message in mistake(content)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_means_the_same(load, form):
    config = load(FORMS[form], must_run=True)
    kafka = config.receivers.kafka
    assert (kafka.brokers, kafka.group_id, kafka.profiles.topics) == (["a:9092", "b:9092"], "team", ["raw"])
    assert (config.symbolizer.max_wait, config.symbolizer.sources[0].directory.path) == (90, Path("/srv/données"))
    assert config == load(TEXT)


@pytest.mark.parametrize(
    "text", ["0123", "no", "1.10", "1e3", "0x1F", "2026-01-02", "12:30", "true", "a#b", "=", "1_0"]
)
def test_text_is_what_was_typed(load, text):
    assert load(f"receivers:\n  kafka:\n    group_id: {text}").receivers.kafka.group_id == text


@pytest.mark.parametrize(("text", "meaning"), [("true", True), ("'true'", True), ("Yes", True), ("off", False)])
def test_booleans(load, text, meaning):
    assert load(f"symbolizer: {{placeholders: {text}}}").symbolizer.placeholders is meaning


def test_numbers_and_choices(load):
    config = load("""
        symbolizer: {pool: {max_handles: 010, max_mapped_bytes: 1.5 GiB}, max_wait: 0}
        exporters: {kafka: {tls: {min_version: 1.3}, producer: {required_acks: -1, compression: GZIP}}}
    """)
    assert (config.symbolizer.pool.max_handles, config.symbolizer.pool.max_mapped_bytes) == (10, 3 << 29)
    assert (config.symbolizer.max_wait, config.exporters.kafka.tls.min_version) == (0, "1.3")
    assert config.exporters.kafka.producer.compression == "gzip"


def test_merged_keys_yield_to_a_mappings_own(load):
    config = load("""
        receivers: {kafka: &shared {brokers: [a:1], client_id: in}}
        exporters: {kafka: {client_id: out, <<: *shared}}
    """)
    assert (config.exporters.kafka.brokers, config.exporters.kafka.client_id) == (["a:1"], "out")


def test_a_pem_block_keeps_its_lines_in_a_windows_file(load):
    config = load("exporters:\r\n  kafka:\r\n    tls:\r\n      ca_pem: |\r\n        one\r\n        two\r\n")
    assert config.exporters.kafka.tls.ca_pem.get_secret_value() == "one\ntwo\n"
