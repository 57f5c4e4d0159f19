"""What the benchmarks work on: the captures beside the checkout when they are there, and the examples otherwise."""

import random
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from examples import demo_capture
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.symbols import open_pool, with_overrides
from tests.support.tools import ROOT, cached

_NODE = ROOT.parent / "shared" / "captures" / "node"


class Capture(NamedTuple):
    name: str
    directory: Path
    symbols: Path

    def batches(self):
        return demo_capture.batches(self.directory / "profiles.otlp")


def demo():
    return Capture("demo", demo_capture.DIRECTORY, cached("demo-symbols", demo_capture.unpack_symbols))


def largest():
    return Capture("node", _NODE, _NODE / "symbols") if _NODE.exists() else demo()


def go_binary():
    return _NODE / "symbols" / "reviewer" if _NODE.exists() else demo().symbols / "checkout"


def debug_file():
    """A name for it, and the file."""
    if _NODE.exists():
        return "CPython's debug file", max(
            (_NODE / "symbols" / "debian").rglob("*.debug"), key=lambda p: p.stat().st_size
        )
    return "the demo's Rust debug file", demo().symbols / "router.debug"


def code_addresses(path, count, seed=7):
    """Drawn evenly from the file's `.text`."""
    with open(path, "rb") as file:
        text = ELFFile(file).get_section_by_name(".text")
        return random.Random(seed).choices(range(text["sh_addr"], text["sh_addr"] + text["sh_size"]), k=count)


def pool_over(symbols, cache, **settings):
    return open_pool(with_overrides(SymbolizerConfig(sources=[], **settings), symbols=[symbols], cache_dir=cache))
