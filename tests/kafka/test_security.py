"""TLS and SASL, against one real broker that has a listener for each."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
import trustme

from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.errors import Failure
from pipeline.kafka.cluster import Cluster as Client
from pipeline.kafka.cluster import Unreachable
from tests.support.kafka import Cluster
from tests.support.kafka_fixtures import need_kafka
from tests.support.kafka_stage import Stage
from tests.support.tools import cli

PASSWORD = "correct-horse-battery"
MODULES = "org.apache.kafka.common.security"
AUTHORITY, STRANGER = trustme.CA(), trustme.CA()


def pem(blob):
    return blob.bytes().decode()


def identity(authority):
    certificate = authority.issue_cert("stage.example")
    return {"cert_pem": pem(certificate.cert_chain_pems[0]), "key_pem": pem(certificate.private_key_pem)}


def token(lifetime=3600):
    """An unsigned JWT, which the broker's built-in validator checks for its claims."""
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": "alice", "iat": now - 7200, "exp": now + lifetime}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def login(mechanism, password=PASSWORD):
    return {"auth": {"sasl": {"mechanism": mechanism, "username": "alice", "password": password}}}


def bearer(**source):
    return {"auth": {"sasl": {"mechanism": "OAUTHBEARER", "oauthbearer_token_source": source}}}


TRUST = {"tls": {"ca_pem": pem(AUTHORITY.cert_pem)}}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    need_kafka()
    from cryptography.hazmat.primitives import serialization as forms

    directory, certificate = tmp_path_factory.mktemp("broker"), AUTHORITY.issue_cert("127.0.0.1", "kafka.example")
    key = forms.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (directory / "broker.pem").write_bytes(pkcs8 + certificate.cert_chain_pems[0].bytes())
    AUTHORITY.cert_pem.write_to_path(directory / "ca.pem")
    plain = f'{MODULES}.plain.PlainLoginModule required user_alice="{PASSWORD}";'
    scram = f"{MODULES}.scram.ScramLoginModule required;"
    oauth = f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl.plain.sasl.jaas.config": plain,
        "listener.name.both.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.both.plain.sasl.jaas.config": plain,
        "listener.name.both.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.both.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.both.oauthbearer.sasl.jaas.config": oauth,
    }
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_PLAINTEXT", "BOTH": "SASL_SSL"}
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name=alice,password={PASSWORD}]" for bits in (256, 512)]
    with Cluster(1, properties, listeners, users) as cluster:
        yield cluster


@pytest.fixture
def token_url():
    """An OAuth 2.0 endpoint that knows one client."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            known = self.headers["Authorization"] == f"Basic {base64.b64encode(f'stage:{PASSWORD}'.encode()).decode()}"
            self.send_response(
                200 if known and form == {"grant_type": ["client_credentials"], "scope": ["a b"]} else 401
            )
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": token(), "expires_in": 3600}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


def at(kafka, listener, settings):
    return {"brokers": [f"127.0.0.1:{kafka.ports[listener]}"]} | settings


def both_ends(client):
    return {"receivers": {"kafka": client}, "exporters": {"kafka": client}}


def assert_records_pass(path, client):
    path.produce([b"sound", {"key": b"null"}])
    with path.pipeline(**both_ends(client)) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 2, "both records")
    assert (len(path.outputs()), len(path.dead_letters())) == (1, 1)


WAYS_IN = {
    "TLS": ("TLS", TRUST),
    "TLS by another name": ("TLS", {"tls": TRUST["tls"] | {"server_name_override": "kafka.example"}}),
    "TLS unverified": ("TLS", {"tls": {"insecure_skip_verify": True}}),
    "mutual TLS": ("MUTUAL", {"tls": TRUST["tls"] | identity(AUTHORITY)}),
    "PLAIN without TLS": ("SASL", login("PLAIN")),
} | {mechanism: ("BOTH", TRUST | login(mechanism)) for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")}

MISTAKES = {
    "an unknown authority": ("TLS", {"tls": {"ca_pem": pem(STRANGER.cert_pem)}}, "certificate is not trusted"),
    "another host": ("TLS", {"tls": TRUST["tls"] | {"server_name_override": "x.example"}}, "Hostname mismatch"),
    "no client certificate": ("MUTUAL", TRUST, "refused the TLS handshake"),
    "a stranger's certificate": ("MUTUAL", {"tls": TRUST["tls"] | identity(STRANGER)}, "refused the TLS handshake"),
    "a wrong PLAIN password": ("SASL", login("PLAIN", "wrong"), "refused the password of user alice"),
    "a wrong SCRAM password": ("BOTH", TRUST | login("SCRAM-SHA-512", "wrong"), "refused the password of user alice"),
    "a mechanism not offered": ("SASL", login("SCRAM-SHA-256"), "does not offer SASL SCRAM-SHA-256"),
    "a login where none is taken": ("TLS", TRUST | login("PLAIN"), "does not offer SASL PLAIN"),
    "no login": ("SASL", {}, "auth.sasl"),
    "no token file": ("BOTH", TRUST | bearer(token_file="/nonexistent"), "token_file cannot be read"),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_records_pass(kafka, topics, way):
    assert_records_pass(topics(), at(kafka, *WAYS_IN[way]))


def test_records_pass_with_a_token_from_an_endpoint(kafka, topics, token_url):
    source = bearer(token_url=token_url, client_id="stage", client_secret=PASSWORD, scopes=["a", "b"])
    assert_records_pass(topics(), at(kafka, "BOTH", TRUST | source))


def client_at(kafka, listener, settings):
    return Client(KafkaClientConfig(**at(kafka, listener, settings)))


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_a_mistake_is_named_and_not_waited_out(kafka, mistake):
    listener, settings, words = MISTAKES[mistake]
    with pytest.raises(Failure, match=words):
        await client_at(kafka, listener, settings).find_topics([])


async def test_a_wrong_client_secret_is_named(kafka, token_url):
    source = bearer(token_url=token_url, client_id="stage", client_secret="wrong")
    with pytest.raises(Failure, match="token_url answered 401"):
        await client_at(kafka, "BOTH", TRUST | source).find_topics([])


async def test_plain_text_to_a_tls_listener_points_at_tls(kafka):
    with pytest.raises(Unreachable, match="check that tls and auth fit"):
        await client_at(kafka, "TLS", {}).find_topics([])


async def test_a_renewed_token_file_is_picked_up(kafka, tmp_path):
    (tmp_path / "token").write_text(token(lifetime=-3600))
    client = client_at(kafka, "BOTH", TRUST | bearer(token_file=tmp_path / "token"))
    with pytest.raises(Failure, match="refused the token"):
        await client.find_topics([])
    (tmp_path / "token").write_text(token() + "\n")
    await client.find_topics([])


def test_the_running_stage_picks_up_renewed_certificates_and_shows_no_secret(kafka, topics, tmp_path, demo_batches):
    def renew():
        files = identity(AUTHORITY)
        (tmp_path / "cert").write_text(files["cert_pem"])
        (tmp_path / "key").write_text(files["key_pem"])
        return files["key_pem"].splitlines()[1]

    path, old_key = topics(), renew()
    files = {"tls": TRUST["tls"] | {"cert_file": tmp_path / "cert", "key_file": tmp_path / "key"}}
    settings = path.settings(
        receivers={"kafka": at(kafka, "BOTH", TRUST | login("PLAIN"))},
        exporters={"kafka": at(kafka, "MUTUAL", files | {"conn_idle_timeout": "50ms"})},
        telemetry={"logs": {"level": "debug"}},
    )
    with Stage(tmp_path / "stage", settings) as stage:
        stage.wait_until_ready()
        new_key = renew()
        path.produce(demo_batches[:1])
        stage.wait_for(lambda: path.committed() == 1 and "renewed TLS certificates" in stage.log, "the renewal")
        shown = [stage.get(route)[1] for route in ("/metrics", "/healthz", "/readyz", "/executables")]
        assert stage.stop() == 0
    validated = cli("validate", "--config", stage.config_file)
    everything = "".join([*shown, stage.log, validated.stdout, validated.stderr])
    assert not [secret for secret in (PASSWORD, old_key, new_key) if secret in everything]


def test_a_wrong_password_exits_1_with_one_sentence(kafka, topics, tmp_path):
    client = at(kafka, "SASL", login("PLAIN", "not-the-password"))
    settings = topics().settings(**both_ends(client), telemetry={"logs": {"level": "warn"}})
    with Stage(tmp_path / "stage", settings) as stage:
        assert stage.exit_status() == 1
    broker = client["brokers"][0]
    assert (
        stage.log == f"error: cannot connect to Kafka at {broker}: it refused the password of user alice (SASL PLAIN)\n"
    )
