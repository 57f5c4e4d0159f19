"""`lookup`: names addresses in one file."""

from pathlib import Path
from typing import Annotated

import typer

from symbolizer.reasons import NameStyle


def lookup(
    binary: Annotated[Path, typer.Argument(metavar="BINARY", help="An executable, a library or a debug file.")],
    addresses: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ADDRESS]...", help="Hexadecimal ELF addresses. By default, from standard input."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each address.")] = False,
    symbols: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A directory to search for its debug, dwz and split files. Repeatable."),
    ] = None,
    debuginfod: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A debuginfod server to ask as well. Repeatable.")
    ] = None,
    store: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A symbol store to ask as well. Repeatable.")
    ] = None,
    cache_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where indexes are kept. By default ~/.cache/otlp-symbolizer.")
    ] = None,
    names: Annotated[NameStyle, typer.Option(help="How C++ and Rust names are written.")] = NameStyle.FULL,
) -> None:
    """Name addresses in one executable, innermost frame first.

    \b
    Examples:
      otlp-symbolizer lookup ./server 0x4a5b10 0x4a5c22
      otlp-symbolizer lookup ./libfoo.so --symbols /usr/lib/debug --json < addresses.txt
    """
    from pipeline.config.symbolizer import SymbolizerConfig
    from pipeline.lookup import run_lookup
    from pipeline.symbols import with_overrides

    config = with_overrides(
        SymbolizerConfig(names=names),
        symbols=symbols or (),
        debuginfod=debuginfod or (),
        stores=store or (),
        cache_dir=cache_dir,
    )
    run_lookup(binary, addresses or [], config, as_json)
