import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.config.load import load_config
from pipeline.terminal import UsageError
from tests.support.tools import ROOT

ENDS = "receivers: {kafka: {}}\nexporters: {kafka: {}}\nsymbolizer: {sources: []}\n"


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            "receivers:\n  kafka:\n    brokres: [a]",
            "c.yaml:3: receivers.kafka.brokres: unknown key; the nearest valid key is brokers",
        ),
        ("Recievers: {}", "c.yaml:1: Recievers: unknown key; the nearest valid key is receivers"),
        (
            "symbolizer:\n  sources:\n    - directory: {path: a}\n    - directory: {pth: b}",
            "c.yaml:4: symbolizer.sources[1].directory.pth: unknown key; the nearest valid key is path",
        ),
        (
            "symbolizer:\n  max_wait: 30",
            "c.yaml:2: symbolizer.max_wait: expected a duration with its unit, such as 250ms, 30s or 1h30m",
        ),
        ("exporters:\n  otlp_grpc:\n", "c.yaml:2: exporters.otlp_grpc.endpoint: this key is required"),
        (
            "exporters:\n  otlphttp: {}",
            "c.yaml:2: exporters.otlphttp: this key is not supported: its name is now otlp_http",
        ),
        ("limits: {}\n\nlimits: {}", "c.yaml:3: limits: it is given twice, first on line 1"),
    ],
)
def test_a_mistake_is_one_line_with_the_file_and_key(mistake, text, told):
    assert mistake(text) == told


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("symbolizer:\n  cache:\n    max_wait: 1s", "max_wait belongs under symbolizer"),
        ("receivers:\n  kafka:\n  exporters:", "exporters belongs at the top level"),
        ("symbolizer:\n  sources:\n    directory: {path: a}", "symbolizer.sources: expected a list"),
        ("symbolizer:\n  sources:\n    - ./symbols", "symbolizer.sources[0]: expected keys under it"),
        ("symbolizer: {placeholders: maybe}", "expected true or false"),
        ("symbolizer: {pool: {max_handles: 0}}", "expected greater than 0"),
        ("telemetry: {logs: {encoding: xml}}", "expected 'console' or 'json'"),
        (
            "receivers:\n  kafka:\n    group_id: \u201cteam\u201d",
            "c.yaml:3: receivers.kafka.group_id: it starts with a curly",
        ),
        ("receivers:\n  kafka:\n    brokers: {{ brokers }}", "template"),
        ("receivers: {kafka: {}, otlp: {protocols: {http: {}}}}", "keep only one of kafka and otlp"),
        ("receivers: {kafka/a: {}, kafka/b: {}}", "given twice"),
        ("receivers: {otlp: {protocols: {}}}", "name grpc, http or both"),
        ("receivers: {otlp: {protocols: {grpc: {endpoint: 4317}}}}", "expected host:port"),
        ("receivers: {otlp: {protocols: {grpc: {tls: {}}}}}", "needs cert_file and key_file"),
        ("receivers: {otlp: {protocols: {http: {auth: {bearer_token: ''}}}}}", "bearer_token: it has no value"),
        ("receivers: {otlp: {protocols: {http: {auth: {authenticator: x}}}}}", "there are no extensions"),
        ("exporters: {otlp_http: {endpoint: 'backend:4318'}}", "starts with http://"),
        ("exporters: {otlp_grpc: {endpoint: 'a:1', headers: {Content-Type: x}}}", "the protocol sets Content-Type"),
        ("exporters: {otlp_grpc: {endpoint: 'a:1', retry_on_failure: {enabled: false}}}", "never dropped"),
        ("exporters: {otlp_grpc: {endpoint: 'a:1', retry_on_failure: {max_elapsed_time: 5m}}}", "never dropped"),
        ("exporters: {otlp_grpc: {endpoint: 'a:1', sending_queue: {enabled: true}}}", "there is no queue"),
        ("exporters: {kafka: {tls: {cipher_suites: [x]}}}", "tls.cipher_suites: this key is not supported"),
        ("exporters: {kafka: {tls: {cert_file: a}}}", "go together"),
        ("service: {pipelines: {}}", "service: this key is not supported"),
        ("limits: [1\nsymbolizer: {}", "c.yaml:2: this is not valid YAML"),
        ("limits: {}\n---\nsymbolizer: {}", "c.yaml:3: a second YAML document"),
        ("symbolizer:\n    cache:\n\tpool:", "c.yaml:3: this is not valid YAML: indent with spaces, not tabs"),
        ("symbolizer:\n  max_wait:\xa01s\n  placeholders: true", "retype its no-break spaces"),
        ("```yaml\nlimits: {}\n```", "c.yaml:1: this is not valid YAML: remove the ```"),
        ("- a\n- b", "expected a YAML mapping"),
        ("limits: &a {<<: *a}", "an alias refers"),
        ("limits: " + "[" * 5000, "not valid YAML"),
        (b"\x7fELF\x02\x01\x01\x00\xff", "not UTF-8 or UTF-16 text at byte 9"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_the_cause_is_named(mistake, text, says):
    assert says in mistake(text)


def test_all_mistakes_are_listed_in_the_files_order(mistake):
    told = mistake("telemetry: {endpont: a}\nlimits: {drain_timeout: 3}\nreceivers: {kafak: {}}")
    assert [line.split()[0] for line in told.splitlines()] == ["c.yaml:1:", "c.yaml:2:", "c.yaml:3:"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "receivers: one of these is required: kafka, otlp"),
        ("# nothing yet", "exporters: one of these is required"),
        (ENDS.replace("sources: []", ""), "symbolizer.sources: say where symbols are"),
        (
            ENDS.replace("exporters: {kafka: {", "exporters: {kafka: {profiles: {topic: otlp_profiles}"),
            "round for ever",
        ),
        (ENDS + "dead_letter: {kafka: {topic: otlp_profiles}}", "round for ever"),
        (ENDS + "dead_letter: {kafka: {topic: otlp_profiles_symbolized}}", "the output topic too"),
        (ENDS + "defer: {kafka: {topic: otlp_profiles}}", "defer.kafka.topic: the receiver reads this topic"),
        (ENDS + "overflow: {kafka: {topic: otlp_profiles_symbolized}}", "overflow.kafka.topic: this is the output"),
        (ENDS + "defer: {kafka: {topic: t}}\noverflow: {kafka: {topic: t}}", "the defer topic too"),
        (ENDS + "defer: {kafka: {topic: t}}\ndead_letter: {kafka: {topic: t}}", "the dead_letter topic too"),
        (
            "receivers: {otlp: {protocols: {http: }}}\nexporters: {otlp_grpc: {endpoint: 'a:1'}}\n"
            "dead_letter: {kafka: }",
            "dead_letter.kafka.brokers: this key is required",
        ),
    ],
)
def test_what_only_run_needs(load, mistake, text, says):
    load(text)
    assert says in mistake(text, must_run=True)


def test_one_topic_name_on_two_clusters_is_no_loop(load):
    text = ENDS.replace("exporters: {kafka: {", "exporters: {kafka: {brokers: b, profiles: {topic: otlp_profiles}")
    assert load(text, must_run=True).exporter.profiles.topic == "otlp_profiles"


@pytest.mark.parametrize(("name", "says"), [("absent.yaml", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_read(tmp_path, name, says):
    with pytest.raises(UsageError, match=f"cannot read it: {says}"):
        load_config(tmp_path / name)


SASL = "exporters:\n  kafka:\n    auth:\n      sasl:\n        mechanism: PLAIN\n        username: u\n        "


@pytest.mark.parametrize(
    "text",
    [
        SASL + "pasword: hunter2",
        SASL + "password: [hunter2]",
        SASL + "password: {hunter2}",
        SASL + "password: *hunter2",
        SASL + "password: !hunter2",
        SASL + "password: @hunter2",
        SASL + 'password: "hunter2',
        SASL + "password:hunter2",
        SASL + "password: hunter2: x",
        SASL + "password: a${hunter2!}",
        SASL + "password: hunter2\n        password: hunter2",
        SASL.replace("PLAIN", "hunter2") + "password: hunter2",
        "exporters: {kafka: {auth: {sasl: {password:hunter2}}}}",
        "exporters: {kafka: {auth: {sasl: {password: a,hunter2}}}}",
        "exporters: {kafka: {brokers: 'sasl://u:hunter2@a:9092'}}",
        "exporters: {otlp_http: {endpoint: 'http://u:hunter2'}}",
        "exporters: {otlp_http: {endpoint: 'http://a', headers: 'Authorization: hunter2'}}",
        "exporters: {otlp_http: {endpoint: 'http://a', headers: {'Authorization: Bearer hunter2': x}}}",
        'exporters: {otlp_http: {endpoint: "http://a", headers: {Authorization: "hunter2\\nx"}}}',
        "hunter2",
    ],
)
def test_no_error_shows_a_secret(mistake, text):
    assert "hunter2" not in mistake(text)


def test_a_loaded_configuration_prints_no_secret(load):
    http = "exporters: {otlp_http: {endpoint: 'http://u:hunter2@a?k=hunter2', headers: {X-Key: hunter2}}}"
    assert "hunter2" not in repr(load(http)) + repr(load(SASL + "password: hunter2"))


def test_aliases_that_multiply_are_refused(mistake):
    levels = "".join(f", &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))
    assert "too many values" in mistake(f"symbolizer: {{sources: [&a0 [x]{levels}]}}")


EXAMPLES = [path.read_text() for path in sorted((ROOT / "configs").glob("[kop]*.yaml"))]
EDITS = st.sampled_from([*"\t\n :-[]{}&*!|>'\"%#$,~?\x00\xa0", "", "<<: ", "${env:", "1e999", "9" * 400, "null", "- "])


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(EXAMPLES), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), EDITS), max_size=3))
def test_a_damaged_file_loads_or_is_explained(load, text, edits):
    text = "\n".join(filter(None, (line.partition("#")[0] for line in text.splitlines())))
    for at, cut, insertion in edits:
        text = text[: at % len(text)] + insertion + text[at % len(text) + cut :]
    with contextlib.suppress(UsageError):
        assert load(text, must_run=True).exporter
