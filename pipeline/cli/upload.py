"""The `upload` command."""

from enum import StrEnum
from typing import Annotated

import typer

from pipeline.cli.store import AsJson, StoreOptions, StoreUrl, parse_options
from pipeline.terminal import UsageError


class Requirement(StrEnum):
    NAMES = "names"
    LINES_AND_INLINES = "lines_and_inlines"


def upload(
    store: StoreUrl,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH...]",
            help="Files, directories, archives (tar, zip), packages (deb, rpm, wheel, jar, conda), saved images, "
            "docker://IMAGE, or - for stdin.",
        ),
    ] = None,
    running: Annotated[
        bool, typer.Option("--running", help="Take the executables and libraries of this host's processes.")
    ] = False,
    pid: Annotated[
        list[int] | None, typer.Option(metavar="N", min=1, help="With --running, only this process. May repeat.")
    ] = None,
    option: StoreOptions = None,
    index: Annotated[bool, typer.Option("--index", help="Also build the indexes, so that no stage has to.")] = False,
    require: Annotated[
        Requirement | None, typer.Option(help="Exit with 1 if a program, with its partners in the store, offers less.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read and judge the files, but write nothing.")] = False,
    as_json: AsJson = False,
    platform: Annotated[
        list[str] | None,
        typer.Option(metavar="OS/ARCH", help="Which images of a registry to take. [default: linux/amd64, linux/arm64]"),
    ] = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Reach registries without TLS.")] = False,
    max_file_size: Annotated[str, typer.Option(metavar="SIZE", help="Refuse larger ELF files.")] = "8GiB",
) -> None:
    """Put executables and debug files in an object store, where stages find them by their ids.

    Lists what each file offers. What the store has is skipped, and nothing is ever replaced by a weaker file.
    An input that cannot be read does not stop the others, but the exit status is 1.

    \b
    Examples:
      otlp-symbolizer upload build/ --store s3://symbols/prod --index --require lines_and_inlines
      otlp-symbolizer upload docker://ghcr.io/example/app:1.2 libfoo-dbgsym.deb --store gs://symbols
      otlp-symbolizer upload --running --store s3://symbols/prod
    """
    if pid and not running:
        raise UsageError("--pid needs --running")
    if not (paths or running):
        raise UsageError("give a PATH to upload, or --running")
    if not all("/" in name for name in platform or ()):
        raise UsageError("--platform takes OS/ARCH, such as linux/arm64")

    from pipeline.commands.upload import command
    from pipeline.config.base import parse_byte_size
    from symbolizer.reasons import Quality

    try:
        if not (max_file_bytes := parse_byte_size(max_file_size)):
            raise ValueError("it must be above 0")
    except ValueError as error:
        raise UsageError(f"--max-file-size: {error}") from None
    options = command.UploadOptions(
        names=paths or (),
        pids=(pid or ()) if running else None,
        url=store,
        store_options=parse_options(option),
        with_indexes=index,
        platforms=tuple(platform or ()),
        plain_http=plain_http,
        max_file_bytes=max_file_bytes,
        required=Quality[require.name] if require else None,
        is_dry_run=dry_run,
        as_json=as_json,
    )
    command.upload(options)
