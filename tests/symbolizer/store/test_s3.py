"""The store on a real S3 server, its settings, and servers that fail."""

import json
import os
import socket
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.sources.store import StoreSource
from symbolizer.store.client import Store
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, free_ports
from tests.support.tools import cli
from tests.support.uploads import WITH_INLINES, look_up, names_in, serving

KEYS = {"access_key_id": "key", "secret_access_key": "hunter2"}
GCS_KEY = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):  # where a client that finds no key would ask for one
        monkeypatch.setenv(name, f"127.0.0.1:{free_ports(1)[0]}")


async def test_an_upload_is_found_by_a_stage_whose_index_serves_the_next(s3, program, other_program):
    url, ids = s3.url(), ExecutableId(program.gnu, "", program.htlhash)

    done = cli("upload", program.stripped, program.debug, "--store", url, env=os.environ | s3.environment)

    assert done.returncode == 0, done.stderr
    assert await look_up(url, ids, program.address, s3.options) == (WITH_INLINES, {"built": 1})
    assert await look_up(url, ids, program.address, s3.options, True) == (WITH_INLINES, {"built": 1, "published": 1})
    assert await look_up(url, ids, program.address, s3.options) == (WITH_INLINES, {"fetched": 1})
    assert await names_in(url, other_program, s3.options) is Reason.NOT_FOUND


async def test_a_large_file_goes_in_parts_and_a_download_stops_past_its_limit(s3, tmp_path):
    store, data = Store(s3.url(), s3.options), os.urandom(20 << 20)
    (tmp_path / "large").write_bytes(data)

    await store.write("large", tmp_path / "large")

    assert await store.download("large", tmp_path / "whole")
    assert (tmp_path / "whole").read_bytes() == data
    assert await store.download("large", tmp_path / "part", limit=1000)
    assert 1000 < (tmp_path / "part").stat().st_size < len(data) // 2
    assert not await store.download("absent", tmp_path / "absent")


async def test_creating_leaves_an_object_that_is_there(s3):
    store = Store(s3.url(), s3.options, patient=True)

    for content in b"first", b"second":
        await store.create("key", content)

    assert await store.read("key") == b"first"


async def test_the_keys_that_aws_configure_saved_are_used(s3, tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    profile = f"[ci]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    (tmp_path / ".aws" / "credentials").write_text(profile)
    monkeypatch.setenv("AWS_PROFILE", "ci")
    store = Store(s3.url(), {"endpoint": s3.endpoint, "metadata_endpoint": s3.endpoint})

    await store.write("key", b"value")

    assert await store.read("key") == b"value"


def test_wrong_keys_end_an_upload_in_one_sentence_without_them(s3, program):
    options = [f"--option={key}={value}" for key, value in (s3.options | {"secret_access_key": "hunter2"}).items()]

    done = cli("upload", program.full, "--store", s3.url("denied"), *options)

    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == (
        f"error: cannot use the store {s3.url('denied')}: it answered 403 Forbidden: "
        "check the credentials and their permissions"
    )


async def test_a_missing_bucket_is_not_taken_for_a_missing_file(s3):
    source = StoreSource("s3://no-such-bucket/prod", s3.options)

    for request in source.find(ExecutableId("01")), source.store.read("key"):
        with pytest.raises(SourceUnavailable, match="NoSuchBucket"):
            await request


@pytest.mark.parametrize(
    ("url", "endpoint", "options"),
    [
        ("s3://bucket/prod", "endpoint", KEYS),
        ("gs://bucket/prod", "base_url", {"service_account_key": json.dumps(GCS_KEY)}),
        ("az://container/prod", "endpoint", {"account_name": "account", "sas_token": "sig=hunter2"}),
    ],
)
async def test_each_cloud_says_plainly_that_its_server_is_down(url, endpoint, options):
    source = StoreSource(url, options | {endpoint: f"http://127.0.0.1:{free_ports(1)[0]}"})

    with pytest.raises(SourceUnavailable, match=r"^connection refused$"):
        await source.find(ExecutableId("01"))


@pytest.fixture
def gcs_stand_in():
    """The four requests of GCS's XML API that we make."""
    objects = {}

    class Bucket(BaseHTTPRequestHandler):
        def do_PUT(self):
            objects[self.key()] = self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(b"")

        def do_GET(self):
            if not (prefix := parse_qs(urlsplit(self.path).query).get("prefix")):
                return self.answer(objects.get(self.key()))
            entry = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            entries = "".join(entry.format(key, len(objects[key])) for key in objects if key.startswith(prefix[0]))
            return self.answer(f"<ListBucketResult>{entries}</ListBucketResult>".encode())

        do_HEAD = do_GET

        def key(self):
            return unquote(self.path.removeprefix("/bucket/"))

        def answer(self, body):
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", len(body or b""))
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", self.date_time_string())
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

    with serving(Bucket) as host:
        yield {"base_url": f"http://{host}", "service_account_key": json.dumps(GCS_KEY)}


async def test_an_upload_to_gcs_is_found(gcs_stand_in, program):
    options = [f"--option={key}={value}" for key, value in gcs_stand_in.items()]

    done = cli("upload", program.debug, "--store", "gs://bucket/prod", *options)

    assert done.returncode == 0, done.stderr
    assert await names_in("gs://bucket/prod", program, gcs_stand_in) == WITH_INLINES


@pytest.mark.parametrize(
    ("status", "said", "is_passing"),
    [(301, "in another region", False), (503, r"^it answered 503 Service Unavailable \(SlowDown\)$", True)],
)
async def test_an_error_is_explained_and_its_body_is_not_repeated(status, said, is_passing):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<Error><Code>SlowDown</Code><Token>hunter2</Token></Error>")

    with serving(Refusing) as host, pytest.raises(SourceUnavailable, match=said) as raised:
        await Store("s3://bucket", KEYS | {"endpoint": f"http://{host}"}).read("key")

    assert raised.value.retry_at_once is is_passing


async def test_a_key_is_deleted_by_itself_so_that_a_denial_shows():
    class Denying(BaseHTTPRequestHandler):
        def do_POST(self):
            self.answer(
                200, b"<DeleteResult><Error><Key>key</Key><Code>AccessDenied</Code><Message/></Error></DeleteResult>"
            )

        def do_DELETE(self):
            self.answer(*((403, b"<Error><Code>AccessDenied</Code></Error>") if "kept" in self.path else (204, b"")))

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with serving(Denying) as host:
        store = Store("s3://bucket", KEYS | {"endpoint": f"http://{host}"})
        await store.delete("key")
        with pytest.raises(SourceUnavailable, match=r"403 Forbidden \(AccessDenied\)") as raised:
            await store.delete("kept")

    assert raised.value.is_refusal


async def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        source = StoreSource("s3://bucket", KEYS | {"endpoint": endpoint, "read_timeout": "200ms"})

        with pytest.raises(SourceUnavailable, match=r"^timed out$") as raised:
            await source.find(ExecutableId("01"))

    assert not raised.value.retry_at_once


async def test_a_directory_that_is_mounted_late_is_unavailable_until_then(tmp_path, store):
    source = StoreSource(store)
    with pytest.raises(SourceUnavailable, match="there is no directory"):
        await source.find(ExecutableId("01"))

    (tmp_path / "store").mkdir()

    assert await source.find(ExecutableId("01")) == []


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("ftp://host/path", {}, "a store's URL is s3://"),
        ("s3://key:hunter2@bucket", {}, "takes no credentials"),
        ("az://container?sig=hunter2", {}, "takes no credentials"),
        ("s3:///prod", {}, "needs a bucket"),
        ("file://relative/path", {}, "three slashes"),
        ("file:///symbols", KEYS, "takes no options"),
        ("https://minio.test/bucket", {}, "write s3://BUCKET/PREFIX"),
        ("s3://bucket", KEYS | {"regoin": "hunter2"}, "regoin"),
        ("s3://bucket", KEYS | {"timeout": "hunter2"}, "settings are wrong"),
        ("s3://bucket", KEYS | {"ca_file": "/no/such/file"}, "cannot read the store's ca_file"),
        ("az://container", {"account_name": "account", "access_key": "hunter2!"}, "settings are wrong"),
    ],
)
def test_wrong_settings_are_refused_without_repeating_a_secret(url, options, message):
    with pytest.raises(ValueError, match=message) as raised:
        StoreSource(url, options)

    assert "hunter2" not in str(raised.value)
