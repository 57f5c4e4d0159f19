"""Files whose DWARF covers only a part of the program."""

from dataclasses import replace

import pytest

from symbolizer import DebuginfodSource, DirectorySource
from symbolizer.reasons import Quality
from tests.support.debuginfod import serving
from tests.support.executables import from_binary, place, run
from tests.support.pools import built, frame_in, until_idle
from tests.support.tools import need

pytestmark = pytest.mark.usefixtures("quick_sources")


class Overclaiming(DirectorySource):
    """As a store's records from before the share was measured."""

    async def find(self, ids, downloads, hints):
        offers = await super().find(ids, downloads, hints)
        claim = {"quality": Quality.LINES_AND_INLINES, "line_share": None}
        return [replace(offer, facts=replace(offer.facts, **claim)) for offer in offers]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """One program, with lines for its small `main` only, and with lines for all of it."""
    directory, gcc = tmp_path_factory.mktemp("twins"), need("gcc")
    (directory / "main.c").write_text("void work(void); int main(void) { work(); }")
    (directory / "work.c").write_text("volatile int x; void work(void) {\n" + "x += x * 3;\n" * 500 + "}")
    for name, flag in (("partial", "-g0"), ("whole", "-g")):
        run(gcc, "-c", flag, "work.c", cwd=directory)
        run(gcc, "-g", "main.c", "work.o", "-Wl,--build-id=0x" + "cd" * 20, "-o", name, cwd=directory)
    return from_binary(directory / "partial", "work"), from_binary(directory / "whole", "work")


@pytest.mark.parametrize("first", [DirectorySource, Overclaiming])
async def test_the_search_goes_on_while_lines_cover_little(new_pool, symbols, twins, first):
    partial, whole = twins
    place(symbols, partial.full)
    async with serving() as server, new_pool(first(symbols), DebuginfodSource(server.url)) as pool:
        server.add(whole.ids.gnu, debuginfo=whole.debug)
        assert (await frame_in(pool, partial)).line == 1
        assert pool.explain(partial.ids).line_share > 0.9


@pytest.mark.parametrize("source", [DirectorySource, Overclaiming])
async def test_a_partial_file_alone_serves_and_its_share_is_shown(new_pool, symbols, twins, source):
    partial, _ = twins
    place(symbols, partial.full)
    async with new_pool(only := source(symbols)) as pool:
        for _ in range(2):
            assert (await frame_in(pool, partial)).name == "work"
            status = pool.explain(partial.ids)
            assert (status.quality, built(pool)) == (Quality.NAMES, 1) and 0 < status.line_share < 0.1
            only.context.changed([partial.ids.gnu])
            await until_idle(pool)
