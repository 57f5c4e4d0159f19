"""Addresses in ELF executables to functions, files, lines and inlined callers.

The names in `__all__` are the public API, and load on first use. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symbolizer.identity import ExecutableId
    from symbolizer.index.reader import Index
    from symbolizer.index.resolve import Frame, resolve
    from symbolizer.local import NoSymbols, open_executable
    from symbolizer.pool import Pool
    from symbolizer.reasons import Reason
    from symbolizer.settings import Settings
    from symbolizer.sources.debuginfod import DebuginfodSource
    from symbolizer.sources.directory import DirectorySource
    from symbolizer.sources.store import StoreSource

__all__ = [
    "DebuginfodSource",
    "DirectorySource",
    "ExecutableId",
    "Frame",
    "Index",
    "NoSymbols",
    "Pool",
    "Reason",
    "Settings",
    "StoreSource",
    "open_executable",
    "resolve",
]

_MODULES = {
    "DebuginfodSource": "sources.debuginfod",
    "DirectorySource": "sources.directory",
    "ExecutableId": "identity",
    "Frame": "index.resolve",
    "Index": "index.reader",
    "NoSymbols": "local",
    "Pool": "pool",
    "Reason": "reasons",
    "Settings": "settings",
    "StoreSource": "sources.store",
    "open_executable": "local",
    "resolve": "index.resolve",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
