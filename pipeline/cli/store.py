"""The `store` command, and the flags that it shares with `upload`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.flags import option
from pipeline.terminal import UsageError

if TYPE_CHECKING:
    from pipeline.commands.store.command import StoreCommand

StoreUrl = Annotated[
    str, typer.Option("--store", metavar="URL", help="s3://BUCKET/PREFIX, gs://..., az://... or file:///PATH.")
]
StoreOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="A setting of the store, such as endpoint or region."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the listing.")]
_Id = Annotated[str, typer.Argument(metavar="ID", help="A GNU build id, a Go build id, an htlhash or a file's digest.")]

_DAY = 86400
_HELP = """List, show, remove, prune and serve the files in a symbol store.

\b
Examples:
  otlp-symbolizer store list --store s3://symbols/prod
  otlp-symbolizer store prune --older-than 90d --store s3://symbols/prod --yes
  otlp-symbolizer store serve --store s3://symbols/prod
"""

store = typer.Typer(help=_HELP, no_args_is_help=True, rich_markup_mode=None)


@store.command("list")
def list_files(url: StoreUrl, options: StoreOptions = None, as_json: AsJson = False) -> None:
    """List every file, with its id, what it offers, its size and its times."""
    command = _command(url, options, as_json)
    command.run(command.list_all())


@store.command()
def show(name: _Id, url: StoreUrl, options: StoreOptions = None, as_json: AsJson = False) -> None:
    """Show the files that have this id, and those that are used together with them."""
    command = _command(url, options, as_json)
    command.run(command.show(name))


@store.command()
def remove(
    name: _Id,
    url: StoreUrl,
    options: StoreOptions = None,
    as_json: AsJson = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove even a dwz or split file that others need.")] = False,
) -> None:
    """Remove the files that have this id. Running stages stop using them."""
    command = _command(url, options, as_json)
    command.run(command.remove(name, yes))


@store.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 90d. At least a day.")],
    url: StoreUrl,
    options: StoreOptions = None,
    as_json: AsJson = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove the files. Without this they are only listed.")] = False,
    without_marks: Annotated[
        bool, typer.Option("--without-marks", help="Go on even if stages have not marked their files for that long.")
    ] = False,
) -> None:
    """Remove old files, unless a newer one needs them.

    A file's age counts from when it was last uploaded, found by `upload --running`, or marked as used by a stage.
    """
    from pipeline.config.base import parse_duration

    try:
        days = re.fullmatch(r"(\d+(?:\.\d+)?)d(.*)", older_than)
        seconds = float(days[1]) * _DAY + parse_duration(days[2] or "0") if days else parse_duration(older_than)
    except ValueError:
        raise UsageError("--older-than takes an age with its unit, such as 90d") from None
    if seconds < _DAY:
        raise UsageError("--older-than must be at least 1d, since files in use are marked daily. The unit m is minutes")
    command = _command(url, options, as_json)
    command.run(command.prune(seconds, yes, without_marks))


@store.command()
def serve(
    url: StoreUrl,
    options: StoreOptions = None,
    endpoint: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:8002",
    token_file: Annotated[
        Path | None, option("--token-file", "FILE", "Require one of this file's bearer tokens, one on each line.")
    ] = None,
    anonymous: Annotated[bool, typer.Option("--anonymous", help="Listen beyond loopback without a token.")] = False,
    tls_cert: Annotated[Path | None, option("--tls-cert", "FILE", "Serve https with this certificate.")] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "FILE", "That certificate's private key.")] = None,
) -> None:
    """Serve the store as a read-only debuginfod, for gdb, perf, pprof and Parca."""
    from pipeline.commands.store.serving import Listener, serve_store

    listener = Listener.of_flags(endpoint, token_file, anonymous, tls_cert, tls_key)
    command = _command(url, options, as_json=False)
    command.run(serve_store(command.source, listener))


def parse_options(options: list[str] | None) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in options or ()]
    if not all(key and equals for key, equals, _ in pairs):
        raise UsageError("--option takes KEY=VALUE")
    return {key: value for key, _, value in pairs}


def _command(url: str, options: list[str] | None, as_json: bool) -> "StoreCommand":
    from pipeline.commands.store.command import StoreCommand

    return StoreCommand(url, parse_options(options), as_json)
