"""A file with no name, but with `.eh_frame`."""

import pytest

from symbolizer import DirectorySource, NoSymbols, Pool, Reason, open_executable
from tests.support.binaries import address_of, compile_source, objcopy
from tests.support.indexes import facts_of


@pytest.fixture
def stripped(tmp_path):
    (symbols := tmp_path / "symbols").mkdir()
    program = compile_source(tmp_path / "program", "void _start(void) {}", "-static", "-nostdlib")
    path = objcopy(program, "stripped", "--strip-all").rename(symbols / "program")
    return path, facts_of(path)[0].ids, address_of(program, "_start")


async def test_it_lacks_symbols_and_still_gives_its_functions_starts(stripped, tmp_path):
    path, ids, start = stripped
    async with Pool([DirectorySource(path.parent)], tmp_path / "cache") as pool:
        async with pool.lease([ids]) as handles:
            assert handles[ids] is pool.explain(ids).reason is Reason.NOT_FOUND
        async with pool.lease([ids], with_nameless=True) as handles:
            assert handles[ids].tables.function_start(start + 1) == start


def test_the_library_does_not_open_it(stripped, tmp_path):
    with pytest.raises(NoSymbols, match="stripped") as failure:
        open_executable(stripped[0], cache_dir=tmp_path / "cache")
    assert failure.value.reason is Reason.NOT_FOUND
