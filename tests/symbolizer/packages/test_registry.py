"""Images by reference, from Debian's docker-registry, and from fronts for it that use tokens and redirects."""

import base64
import json
import os
import time
from email.utils import formatdate

import pytest

from symbolizer.packages.credentials import Login, find_logins
from symbolizer.packages.downloads import DownloadError
from symbolizer.packages.images import DEFAULT_PLATFORMS, ImageReader
from symbolizer.packages.references import Reference, parse_prefix, parse_reference
from symbolizer.packages.unpack import Copy, Unpacker
from tests.support.registry import AUTH, PASSWORD, layer
from tests.support.s3 import free_ports
from tests.support.tools import cli
from tests.support.uploads import WITH_INLINES, digests, names_in, sha256

OTHER_AUTH = base64.b64encode(b"mirror:other-password").decode()


@pytest.fixture
def pull(tmp_path):
    def pull(name, platforms=DEFAULT_PLATFORMS):
        found = list(ImageReader(Unpacker(tmp_path, 1 << 30), platforms, False).read(name, parse_reference(name)))
        return {item.sha256 if isinstance(item, Copy) else item.detail for item in found}

    return pull


async def test_an_image_is_uploaded_by_reference_with_dockers_credentials(registry, log_in, program, store):
    log_in(auths={registry.host: {"auth": AUTH}})

    done = cli("upload", f"{registry.host}/team/app:1", "--store", store)

    assert done.returncode == 0, done.stderr
    assert f"{registry.host}/team/app:1!usr/app.debug" in done.stdout
    assert await names_in(store, program) == WITH_INLINES


def test_platforms_are_chosen(registry, log_in, pull, program, other_program):
    log_in(auths={registry.host: {"username": "ci", "password": PASSWORD}})
    name = f"docker://{registry.host}/team/app:1"

    assert pull(name) == digests(program.stripped, program.debug)
    assert pull(name, ["linux/s390x"]) == digests(other_program.full)
    assert pull(name, ["linux/arm"]) == {"it is built for linux/amd64, linux/s390x, not linux/arm: see --platform"}


def test_a_credential_helper_is_asked(registry, log_in, pull, other_program, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-vault"
    answer = json.dumps({"Username": "ci", "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\n[ \"$(cat)\" = {registry.host} ] && echo '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    log_in(credHelpers={registry.host: "vault"})

    assert pull(f"{registry.host}/team/app:s390x") == digests(other_program.full)


def test_refusals_say_what_to_do(registry, log_in, pull):
    host, closed = registry.host, f"127.0.0.1:{free_ports(1)[0]}"

    assert f"run `docker login {host}`" in pull(f"{host}/team/app:1").pop()
    log_in(auths={host: {"username": "ci", "password": "wrong"}})
    assert pull(f"{host}/team/app:1") == {f"{host} refused our credentials for it (401)"}
    log_in(auths={host: {"auth": AUTH}})
    assert pull(f"{host}/team/app:2") == {f"{host} has no such image"}
    assert pull(f"{closed}/app") == {f"cannot reach {closed}: connection refused"}


def test_a_layer_that_does_not_match_its_digest_is_not_used(registry, log_in, pull, program, tmp_path):
    log_in(auths={registry.host: {"auth": AUTH}})
    registry.push("team/tampered", "1", blob := layer(tampered=program.full.read_bytes()))
    digest = sha256(blob)
    next(registry.home.rglob(f"blobs/sha256/*/{digest}/data")).write_bytes(blob[:4] + b"time" + blob[8:])

    assert pull(f"{registry.host}/team/tampered:1") == {f"its layer sha256:{digest} does not match its digest"}
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def wanting_a_token(token, login=AUTH, realm="/token"):
    def intercept(request):
        if request.path.startswith("/token"):
            is_known = request.login == f"Basic {login}" or b"refresh_token=identity" in request.form
            is_for_us = "scope=repository%3Ateam%2Fapp%3Apull" in request.path + request.form.decode()
            return 200 if is_known and is_for_us else 401, json.dumps({"token": token}).encode(), {}
        if request.login != f"Bearer {token}":
            url = realm if "://" in realm else f"http://{request.headers['Host']}{realm}"
            return 401, b"", {"WWW-Authenticate": f'Bearer realm="{url}",service="hub"'}
        return None

    return intercept


def redirect(location):
    return 307, b"", {"Location": location}


@pytest.mark.parametrize("entry", [{"auth": AUTH}, {"identitytoken": "identity"}])
def test_a_token_is_fetched_and_does_not_follow_to_a_signed_url(fronts, log_in, pull, program, entry):
    def intercept(request):
        if len(front.requests) == 1:
            return 503, b"", {}
        if request.path.startswith("/signed/"):
            return request.login and (400, b"", {})
        return wanting_a_token("granted")(request) or ("/blobs/" in request.path and redirect(f"/signed{request.path}"))

    front = fronts(intercept)
    log_in(auths={f"https://{front.host}/v1/": entry})

    assert pull(f"{front.host}/team/app:1") == digests(program.stripped, program.debug)


@pytest.mark.parametrize("status", [401, 403])
def test_a_redirect_on_the_same_host_may_need_the_login_too(fronts, log_in, pull, program, status):
    def intercept(request):
        if not request.path.startswith("/moved/"):
            return wanting_a_token("granted")(request) or redirect(f"/moved{request.path}")
        return request.login != "Bearer granted" and (status, b"", {})

    front = fronts(intercept)
    log_in(auths={front.host: {"auth": AUTH}})

    assert pull(f"{front.host}/team/app:1") == digests(program.stripped, program.debug)


def test_another_host_gets_its_own_login_and_never_the_registrys(fronts, log_in, pull, program):
    tokens = fronts(wanting_a_token("theirs", OTHER_AUTH))
    other = fronts(wanting_a_token("theirs", realm=f"http://{tokens.host}/token"))
    first = fronts(lambda request: wanting_a_token("ours")(request) or redirect(f"http://{other.host}{request.path}"))

    log_in(auths={first.host: {"auth": AUTH}})
    assert f"run `docker login {other.host}`" in pull(f"{first.host}/team/app:1").pop()
    log_in(auths={first.host: {"auth": AUTH}, other.host: {"auth": OTHER_AUTH}})
    assert pull(f"{first.host}/team/app:1") == digests(program.stripped, program.debug)

    assert first.logins == {f"Basic {AUTH}", "Bearer ours"}
    assert (other.logins, tokens.logins) == ({"Bearer theirs"}, {f"Basic {OTHER_AUTH}"})


@pytest.mark.parametrize("entry", [{"auth": AUTH}, {"identitytoken": "identity"}])
def test_a_login_does_not_follow_the_token_service_to_another_host(fronts, log_in, pull, entry):
    other = fronts(lambda request: (401, b"", {}) if not request.form else (500, b"", {}))
    moved = redirect(f"http://{other.host}/token")
    first = fronts(lambda request: moved if request.path.startswith("/token") else wanting_a_token("ours")(request))
    log_in(auths={first.host: entry})

    assert pull(f"{first.host}/team/app:1") == {f"{first.host} refused our credentials for it (401)"}
    assert other.requests == [("/token", None)]


def test_bad_redirects_end_with_their_cause(fronts, pull):
    closed = f"127.0.0.1:{free_ports(1)[0]}"
    endless, blocked = fronts(lambda _: redirect("/v2/again")), fronts(lambda _: redirect(f"http://{closed}/"))

    assert pull(f"{endless.host}/team/app:1") == {f"{endless.host} redirects more than 5 times"}
    assert pull(f"{blocked.host}/team/app:1") == {f"cannot reach {closed}: connection refused"}


@pytest.mark.parametrize("as_a_date", [False, True])
def test_retry_after_is_sat_out(fronts, pull, program, monkeypatch, as_a_date):
    header = formatdate(time.time() + 50, usegmt=True) if as_a_date else "50"
    front = fronts(lambda _: sum(slept) < 20 and (429, b"", {"Retry-After": header}))
    monkeypatch.setattr("symbolizer.packages.registry.time.sleep", (slept := []).append)

    assert pull(f"{front.host}/team/app:amd64") == digests(program.stripped, program.debug)
    assert sum("/manifests/" in path for path, _ in front.requests) == 2


def test_a_long_retry_after_stops_all_requests_to_that_registry(fronts, tmp_path):
    front = fronts(lambda _: (429, b"", {"Retry-After": "3600"}))
    reader = ImageReader(Unpacker(tmp_path, 1 << 30), DEFAULT_PLATFORMS, False)

    for name in (f"{front.host}/team/app:1", f"{front.host}/team/other:1"):
        (problem,) = reader.read(name, parse_reference(name))
        assert "limits our requests, and asked us to wait until" in problem.detail
    assert len(front.requests) == 1


def test_a_download_that_is_cut_off_is_not_taken_for_a_damaged_layer(fronts, pull):
    front = fronts(lambda request: "/blobs/" in request.path and (200, request.from_the_registry()[1][:-20], {}))

    assert pull(f"{front.host}/team/app:amd64") == {f"the connection to {front.host} broke during a download"}


@pytest.mark.parametrize(
    ("image", "keys"),
    [
        ("docker.io/library/nginx", ["https://index.docker.io/v1/"]),
        ("a.example.com/team/app", ["https://a.example.com/v2/team", "a.example.com/v1/", "*.example.com"]),
        ("a.example.com/other", ["a.example.com/v1/", "*.example.com"]),
        ("b.example.com:5000/app", ["http://b*.example.*:5000"]),
        ("a.b.example.com/app", []),
        ("example.com/app", []),
        ("[::1]:5000/app", ["[::1]:5000"]),
    ],
)
def test_keys_are_matched_as_the_kubelet_does(log_in, image, keys):
    written = [f"https://index.docker.io/v1/{name}" for name in ("access-token", "", "refresh-token")]
    written += ["*.example.com", "https://a.example.com/v2/team", "a.example.com/v1/", "http://b*.example.*:5000"]
    log_in(auths={key: {"username": key} for key in [*written, "[::1]:5000"]})

    assert [login.user for login in find_logins(*image.split("/", 1))] == keys


@pytest.mark.parametrize("has_tokens", [False, True])
def test_the_next_matching_credentials_are_tried_after_a_refusal(registry, fronts, log_in, pull, program, has_tokens):
    host = fronts(wanting_a_token("granted")).host if has_tokens else registry.host
    log_in(auths={f"{host}/team": {"auth": OTHER_AUTH}, host.replace("127", "*", 1): {"auth": AUTH}})

    assert pull(f"{host}/team/app:1") == digests(program.stripped, program.debug)


def test_credentials_go_only_to_their_own_registry(log_in, tmp_path):
    log_in(auths={"https://index.docker.io/v1/": {"auth": AUTH}, "quay.io/team": {"username": "a", "password": "b"}})

    assert find_logins("docker.io", "library/nginx") == [Login("ci", PASSWORD)]
    assert find_logins("quay.io", "team/app") == [Login("a", "b")]
    assert find_logins("quay.io", "teammate/app") == []
    assert find_logins("docker.io.evil.test", "app") == []
    (tmp_path / "config.json").write_text('{"auths": ["hunter2"]}')
    with pytest.raises(DownloadError, match=r"config\.json is not a valid credentials file$"):
        find_logins("docker.io", "app")
    (tmp_path / "config.json").write_text('{"auths": {"a": {"password": "hunter2"}},\n}')
    with pytest.raises(DownloadError, match=r"it is not JSON at line 2, column 1|trailing comma") as failure:
        find_logins("docker.io", "app")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("docker://nginx", Reference("docker.io", "library/nginx", "latest")),
        ("nginx:1.27", Reference("docker.io", "library/nginx", "1.27")),
        ("grafana/loki:3", Reference("docker.io", "grafana/loki", "3")),
        ("localhost/app", Reference("localhost", "app", "latest")),
        ("registry:5000/a/b", Reference("registry:5000", "a/b", "latest")),
        (f"ghcr.io/a/b:1@sha256:{'0' * 64}", Reference("ghcr.io", "a/b", f"sha256:{'0' * 64}")),
        ("build/app", None),
        ("./app.v2/bin", None),
        ("app.tar.gz", None),
        ("docker://host.test/../x", None),
    ],
)
def test_what_counts_as_a_reference(text, expected):
    assert parse_reference(text) == expected


def test_what_counts_as_a_prefix():
    assert parse_prefix("Registry.test:5000/") == "registry.test:5000"
    assert parse_prefix("index.docker.io/library") == "docker.io/library"
    assert parse_prefix("ghcr.io/team/x") == "ghcr.io/team/x"
    for text in ("", "nginx", "team/app", "https://ghcr.io", "*.ghcr.io", "ghcr.io/app:1", "me:secret@ghcr.io"):
        with pytest.raises(ValueError, match="expected host"):
            parse_prefix(text)
