"""Imports run one way: pipeline, stages, symbolizer."""

import ast
import subprocess
import sys

import pytest

from tests.support.tools import ROOT

NEVER_IMPORTED = {
    "pipeline": {"symbolic"},
    "stages": {"pipeline", "aiokafka", "aiohttp", "asyncio", "socket", "symbolic"},
    "symbolizer": {"pipeline", "stages", "aiokafka", "opentelemetry"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("package", NEVER_IMPORTED)
def test_a_package_imports_only_those_below_it(package):
    forbidden = NEVER_IMPORTED[package] | {"tests", "benchmarks", "examples", "elftools"}
    imports = {
        (str(path.relative_to(ROOT)), name) for path in (ROOT / package).rglob("*.py") for name in imported_by(path)
    }
    assert imports
    assert {(path, name) for path, name in imports if name in forbidden} == set()


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("pipeline.cli.main", {"numpy", "aiohttp", "aiokafka", "grpc", "obstore"}),
        ("pipeline.run", {"symbolizer.elf.file", "symbolic", "grpc", "obstore"}),
    ],
)
def test_heavy_libraries_load_on_use(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    assert absent & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == set()
