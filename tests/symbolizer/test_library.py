import re
import subprocess
import sys

import pytest

import symbolizer
from tests.support.executables import c_program, place, run
from tests.support.tools import ROOT

pytestmark = pytest.mark.usefixtures("quick_sources")

PAGE = (ROOT / "docs/reference.md").read_text()
ONE_FILE, BY_ID = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_example_for_one_file_runs(symbols):
    program = c_program("alpha")
    place(symbols, program.debug)
    printed = run(sys.executable, "-c", ONE_FILE, program.stripped, hex(program.address), cwd=symbols.parent)
    assert printed.splitlines()[-1] == f"alpha {program.full.parent}/main.c 5"


def test_the_example_by_id_runs(symbols):
    program = c_program("alpha")
    example = sys.executable, "-c", BY_ID, program.ids.gnu, hex(program.address)
    assert run(*example, cwd=symbols.parent) == "unnamed: not_found\n"
    place(symbols, program.debug)
    assert run(*example, cwd=symbols.parent).endswith("'alpha']\n")


def test_the_page_lists_exactly_the_public_names():
    assert set(re.findall(r"^- `(\w+)", PAGE.partition("## The library")[2], re.MULTILINE)) == set(symbolizer.__all__)
    assert [getattr(symbolizer, name).__name__ for name in symbolizer.__all__] == symbolizer.__all__


def test_importing_the_package_is_cheap_and_a_pool_loads_no_parser():
    code = (
        "import sys, symbolizer; print(*sys.modules); symbolizer.Pool, symbolizer.open_executable; print(*sys.modules)"
    )
    bare, with_pool = (
        set(line.split()) for line in subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    )
    assert "asyncio" not in bare and "asyncio" in with_pool
    assert with_pool.isdisjoint({"symbolizer.indexer", "symbolic", "aiohttp", "obstore", "numpy"})


async def test_a_file_that_is_no_executable_raises_with_a_reason_even_inside_an_event_loop():
    with pytest.raises(symbolizer.NoSymbols, match="ELF") as raised:
        symbolizer.open_executable(__file__)
    assert raised.value.reason == symbolizer.Reason.MALFORMED
    with pytest.raises(FileNotFoundError):
        symbolizer.open_executable(__file__, symbols=["/nonexistent"])
