"""`store serve`, asked by elfutils' client, by gdb and by our own source."""

import http.client
import os
import re
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from symbolizer import DebuginfodSource, Pool
from tests.pipeline.commands.upload.in_process import command, upload
from tests.pipeline.otlp.harness import Authority
from tests.support.executables import bazel_program, c_program, dwz_program, gnu_id, go_program
from tests.support.pools import frame_in
from tests.support.stores import TraceOfDwarf, as_the_first_release_wrote
from tests.support.tools import COMMAND, need
from tests.support.uploads import digests

SHARED_ID = "-Wl,--build-id=0x" + "5a" * 20


@contextmanager
def serving(store, *flags):
    arguments = [*COMMAND, "store", "serve", "--store", store, "--endpoint", "127.0.0.1:0", *map(str, flags)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"https?://\S+", process.stderr.readline())[0]
        finally:
            process.terminate()
    assert process.returncode == 0


def get(url, context=None, method="GET", **headers):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        with urllib.request.build_opener(*handlers).open(
            urllib.request.Request(url, None, headers, method=method)
        ) as got:
            return got.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    app, (compressed, dwz), twice = c_program("served"), dwz_program("compressed"), TraceOfDwarf(root)
    files = [
        app.stripped,
        app.names_only,
        app.debug,
        compressed.stripped,
        compressed.debug,
        dwz,
        twice.trace,
        twice.whole,
    ]
    files += [c_program(name, SHARED_ID).full for name in ("one", "other")]
    files += [go_program("sent").stripped, bazel_program("first").full, c_program("damaged").full]
    upload(*files, store=(root / "store").as_uri())
    as_the_first_release_wrote(root / "store")
    damaged = root / "store/v1/files" / digests(c_program("damaged").full).pop()
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"x")
    before = {path: path.stat().st_mtime_ns for path in (root / "store").rglob("*")}
    with serving((root / "store").as_uri()) as url:
        yield url, twice
    assert {path: path.stat().st_mtime_ns for path in (root / "store").rglob("*")} == before


def ask(url, cache, tool, *arguments):
    environment = os.environ | {"DEBUGINFOD_URLS": url, "DEBUGINFOD_CACHE_PATH": str(cache), "no_proxy": "*"}
    return subprocess.run([need(tool), *arguments], env=environment, capture_output=True, text=True).stdout


def test_debuginfod_find_gets_the_best_file_of_each_kind_and_a_section(served, tmp_path):
    (url, twice), app, go = served, c_program("served"), go_program("sent")

    def found(*arguments):
        return Path(ask(url, tmp_path, "debuginfod-find", *arguments).strip()).read_bytes()

    assert b"scale" in found("section", app.ids.gnu, ".debug_str")
    assert found("debuginfo", app.ids.gnu) == app.debug.read_bytes()
    assert found("executable", app.ids.gnu) == app.names_only.read_bytes()
    assert found("debuginfo", go.ids.gnu) == go.stripped.read_bytes()
    assert found("debuginfo", twice.gnu) == twice.whole.read_bytes()


def test_gdb_reads_lines_through_a_dwz_file(served, tmp_path):
    program, dwz = dwz_program("compressed")
    hidden = dwz.rename(dwz.with_suffix(".hidden"))  # gdb would find it by the path in the debug file
    try:
        commands = "-iex", "set debuginfod enabled on", "-ex", "info line compressed", "-ex", "ptype struct point"
        said = ask(served[0], tmp_path, "gdb", "-nx", "-batch", *commands, program.stripped)
    finally:
        hidden.rename(dwz)

    assert re.search(r'Line \d+ of "[^"]*(compressed.c|shared.h)"', said) and "double weight" in said
    assert (tmp_path / gnu_id(dwz) / "debuginfo").read_bytes() == dwz.read_bytes()


async def test_our_own_source_names_frames_from_it(served, tmp_path):
    async with Pool([DebuginfodSource(served[0])], tmp_path) as pool:
        frame = await frame_in(pool, dwz_program("compressed")[0])

    assert frame.name == "compressed" and frame.line


def test_it_never_gives_a_file_that_may_be_the_wrong_one(served):
    for gnu in "5a" * 20, bazel_program("first").ids.gnu, "00" * 20, "not-hex", "%2e%2e":
        assert get(f"{served[0]}/buildid/{gnu}/debuginfo") == 404
    with pytest.raises(http.client.IncompleteRead):
        get(f"{served[0]}/buildid/{c_program('damaged').ids.gnu}/debuginfo")


def test_it_only_reads_and_keeps_to_a_size_limit(served):
    path = f"{served[0]}/buildid/{c_program('served').ids.gnu.upper()}"

    assert get(f"{path}/debuginfo", method="HEAD") == b""
    assert get(f"{path}/debuginfo", method="PUT") == 405
    assert get(f"{path}/debuginfo", **{"X-DEBUGINFOD-MAXSIZE": "100"}) == 406
    assert get(f"{path}/source/main.c") == 404


def test_tls_a_token_and_an_outage(program, store, tmp_path):
    authority = Authority(tmp_path)
    (tmp_path / "tokens").write_text("right\n")
    upload(program.debug, store=store)
    flags = "--token-file", tmp_path / "tokens", "--tls-cert", authority.cert_file, "--tls-key", authority.key_file

    with serving(store, *flags) as url:
        url, context = f"{url}/buildid/{program.gnu}/debuginfo", ssl.create_default_context(cafile=authority.ca_file)
        assert url.startswith("https://")
        assert get(url, context) == get(url, context, Authorization="Bearer wrong") == 401
        assert get(url, context, Authorization="Bearer right") == program.debug.read_bytes()
        (tmp_path / "store").rename(tmp_path / "unmounted")
        assert get(url, context, Authorization="Bearer right") == 503


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--endpoint", "0.0.0.0:0"], "add --token-file or --anonymous"),
        (["--endpoint", ":0"], "add --token-file or --anonymous"),
        (["--endpoint", "8002"], "HOST:PORT"),
        (["--tls-cert", "cert.pem"], "go together"),
        (["--token-file", "/no/such/file"], "cannot read --token-file"),
        (["--token-file", "tokens", "--anonymous"], "not both"),
    ],
)
def test_mistakes_are_named(store, flags, message):
    assert message in command("store", "serve", *flags, store=store, status=2).stderr
