"""A copy of the packages whose compiled modules have AddressSanitizer's checks, and report coverage to libFuzzer."""

import os
import shutil
import subprocess
import sys
from functools import cache

from tests.support.tools import ROOT, need

TARGETS = ("index", "perf", "wire")  # those that reach compiled code
_COPY = ROOT / "build" / "sanitized"


@cache
def environment():
    """Builds the copy, and gives the environment in which `python -P` imports it."""
    import atheris

    for package in ("pipeline", "stages", "symbolizer"):
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / package, _COPY / package, ignore=ignored, dirs_exist_ok=True)
    for file in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy2(ROOT / file, _COPY)
    compiler = {
        "CC": f"{need('clang-19', 'clang')} -fsanitize=address,fuzzer-no-link",
        "CFLAGS": "-O1",
        "LDSHARED": f"{need('gcc')} -shared",
    }
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(build, cwd=_COPY, env=os.environ | compiler, check=True)
    if not list(_COPY.glob("stages/wire/reader.*.so")):
        sys.exit("the sanitized build failed")
    return os.environ | {
        "PYTHONPATH": f"{_COPY}:{ROOT}",
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide the ends of small objects
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
