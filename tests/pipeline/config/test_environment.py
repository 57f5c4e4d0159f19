import pytest


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name, value in {"SET": "value", "EMPTY": "", "ODD": "p$$w ${env:SET}: #x", "DIGITS": "007"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)


@pytest.mark.parametrize(
    ("written", "meaning"),
    [
        ("${env:SET}", "value"),
        ("${SET}", "value"),
        ("a-${env:SET}-${env:SET}", "a-value-value"),
        ("${env:SET:-other}", "value"),
        ("${env:UNSET:-a:-b}", "a:-b"),
        ("${env:UNSET:-two words}", "two words"),
        ("a${env:UNSET:-}", "a"),
        ("a${env:EMPTY:-other}", "a"),
        ("${env:UNSET:-${env:SET}}", "value"),
        ("${env:SET:-${env:UNSET}}", "value"),
        ("$SET", "$SET"),
        ("$${env:SET}", "${env:SET}"),
        ("$$${env:SET}", "$value"),
        ("${env:ODD}", "p$$w ${env:SET}: #x"),
        ("${env:DIGITS}", "007"),
    ],
)
def test_references(load, written, meaning):
    assert load(f"receivers:\n  kafka:\n    client_id: {written}").receivers.kafka.client_id == meaning


@pytest.mark.parametrize("value", ["a:1,[::1]:2", "a:1, [::1]:2\n", '["a:1", "[::1]:2"]', "[::1]:2,a:1"])
def test_a_variable_may_hold_a_list(load, monkeypatch, value):
    monkeypatch.setenv("BROKERS", value)
    assert set(load("receivers:\n  kafka:\n    brokers: ${env:BROKERS}").receivers.kafka.brokers) == {"a:1", "[::1]:2"}


def test_references_work_inside_brackets_and_take_their_keys_type(load, monkeypatch):
    monkeypatch.setenv("POOL", "{max_handles: 7}")
    config = load("""
        receivers: {kafka: {brokers: [${env:UNSET:-a:1}, b:2]}}
        symbolizer: {pool: ${env:POOL}, placeholders: ${env:UNSET:-true}}
    """)
    assert config.receivers.kafka.brokers == ["a:1", "b:2"]
    assert (config.symbolizer.pool.max_handles, config.symbolizer.placeholders) == (7, True)


def test_an_unset_variable_is_named_once(mistake):
    assert mistake("exporters:\n  otlp_grpc:\n    endpoint: ${env:UNSET}") == (
        "c.yaml:3: exporters.otlp_grpc.endpoint: the environment variable UNSET is not set; "
        "set it, or write ${env:UNSET:-default}"
    )


@pytest.mark.parametrize("written", ["${UNSET:-x}", "${env:1X}", "${file:/x}", "${}"])
def test_other_references_are_refused(mistake, written):
    assert "expected ${env:NAME}" in mistake(f"receivers:\n  kafka:\n    client_id: {written}")


def test_a_comment_is_not_expanded(load):
    assert load("# ${env:UNSET}\nsymbolizer: {max_wait: 1s} # ${env:UNSET}").symbolizer.max_wait == 1


def test_an_empty_host_is_refused_when_its_port_is_a_variable_too(mistake, monkeypatch):
    monkeypatch.setenv("HOST", "")
    assert "its host is empty" in mistake("telemetry:\n  endpoint: ${env:HOST}:${env:NO_SUCH_PORT:-8888}\n")
