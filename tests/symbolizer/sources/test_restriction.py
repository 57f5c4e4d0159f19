"""A source with `match` hears only of the executables that it lets through."""

import shutil
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler

import pytest
from pydantic import ValidationError

from pipeline.config.load import load_config
from pipeline.config.symbolizer import SourceConfig, SymbolizerConfig
from pipeline.symbols import ConfiguredSources, open_pool
from pipeline.terminal import UsageError
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason
from symbolizer.sources.hints import Hints
from tests.support.tools import ROOT
from tests.support.uploads import serving

MATCH = {"match": {"file_names": ["libc.so*", "ld-*.so*"]}}
REFUSED = [(), ("billing",), ("libcheckout.so",), ("LIBC.SO.6",), ("my-libc.so.6",)]


async def answer(pool, ids, file_names):
    pool.finder.hint({ids: Hints(file_names)})
    async with pool.lease([ids], None) as answers:
        return answers[ids]


async def test_a_server_gets_no_request_about_any_other_file(tmp_path):
    paths = []

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(404)

    with serving(Server) as host:
        sources = [{"debuginfod": {"urls": [f"http://{host}"]} | MATCH}]
        async with open_pool(SymbolizerConfig(sources=sources, cache={"directory": tmp_path})) as pool:
            for at, file_names in enumerate(REFUSED):
                assert await answer(pool, ExecutableId(f"{at:040x}"), file_names) is Reason.NOT_FOUND
            assert paths == []

            await answer(pool, ExecutableId("cc" * 20), ("libc.so.6",))
    assert f"/buildid/{'cc' * 20}/debuginfo" in paths


@pytest.mark.parametrize(("file_name", "is_found"), [("libc.so.6", True), ("app", False)])
async def test_a_directory_takes_match_too(tmp_path, program, file_name, is_found):
    (tmp_path / "symbols").mkdir()
    shutil.copy(program.full, tmp_path / "symbols")
    sources = [{"directory": {"path": tmp_path / "symbols"} | MATCH}]
    async with open_pool(SymbolizerConfig(sources=sources, cache={"directory": tmp_path / "cache"})) as pool:
        assert isinstance(await answer(pool, ExecutableId(program.gnu), (file_name,)), Reason) != is_found


def test_match_narrows_a_store_and_an_image_source(tmp_path):
    sections = {"store": {"url": tmp_path.as_uri()}, "image": {"registries": ["registry.test"]}}
    store, image = ConfiguredSources().update(SourceConfig(**{kind: keys | MATCH}) for kind, keys in sections.items())
    listed = ("registry.test/app",)

    assert not store.holds_indexes
    assert [store.may_ask(Hints((name,))) for name in ("libc.so.6", "app")] == [True, False]
    assert [image.may_ask(Hints((name,), listed)) for name in ("libc.so.6", "app")] == [True, False]
    assert not image.may_ask(Hints(("libc.so.6",), ("other.test/app",)))


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({"directory": {"path": "/", "match": {"file_names": []}}}, "at least 1 item"),
        ({"directory": {"path": "/", "match": {"file_names": ["/usr/lib/*"]}}}, "only base names"),
        ({"store": {"url": "file:///s", "share_indexes": True} | MATCH}, "cannot go with match"),
    ],
)
def test_a_match_that_cannot_work_is_refused(section, said):
    with pytest.raises(ValidationError, match=said):
        SourceConfig(**section)


def test_a_second_listing_of_a_source_is_not_dropped_in_silence():
    with pytest.raises(UsageError, match="listed twice"):
        ConfiguredSources().update(SourceConfig(directory={"path": "/s"} | more) for more in (MATCH, {}))


def test_the_ready_list_has_distribution_libraries_and_no_private_program():
    config = load_config(ROOT / "configs" / "distribution-libraries.yaml", must_run=False)
    patterns = config.symbolizer.sources[0].match.file_names

    def passing(names):
        return [name for name in names.split() if any(fnmatchcase(name, pattern) for pattern in patterns)]

    public = (
        "libc.so.6 libc-2.31.so ld-linux-x86-64.so.2 libstdc++.so.6.0.30 libssl.so.3 libpython3.11.so.1.0 python3.11"
    )
    assert passing(public) == public.split()
    assert passing("app server libapp.so libcheckout.so.1 libc-client.so libmodel.so python3-worker ld-sync") == []
