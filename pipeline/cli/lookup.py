"""`lookup`: names addresses in one file."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.flags import CacheDir, Debuginfod, Stores, Symbols
from symbolizer.reasons import NameStyle


def lookup(
    binary: Annotated[Path, typer.Argument(metavar="BINARY", help="An executable, a library or a debug file.")],
    addresses: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ADDRESS]...", help="Hexadecimal ELF addresses. By default, from standard input."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each address.")] = False,
    symbols: Symbols = None,
    debuginfod: Debuginfod = None,
    store: Stores = None,
    cache_dir: CacheDir = None,
    names: Annotated[NameStyle, typer.Option(help="How C++ and Rust names are written.")] = NameStyle.FULL,
) -> None:
    """Name addresses in one executable, innermost frame first.

    \b
    Examples:
      otlp-symbolizer lookup ./server 0x4a5b10 0x4a5c22
      otlp-symbolizer lookup ./libfoo.so --symbols /usr/lib/debug --json < addresses.txt
    """
    from pipeline.commands.lookup.command import run_lookup
    from pipeline.config.symbolizer import SymbolizerConfig
    from pipeline.symbols import with_overrides

    config = with_overrides(
        SymbolizerConfig(names=names), symbols=symbols, debuginfod=debuginfod, stores=store, cache_dir=cache_dir
    )
    run_lookup(binary, addresses or [], config, as_json)
