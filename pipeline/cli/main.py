"""The entry point: the list of commands, and how a failure ends one."""

import gc
import logging
import os
import sys
import traceback
from typing import Annotated

import typer

from pipeline.cli.lookup import lookup
from pipeline.cli.replay import replay
from pipeline.cli.run import run, topics, validate
from pipeline.cli.store import store
from pipeline.cli.upload import upload
from pipeline.terminal import Failure

GC_THRESHOLD = 20_000  # at the default of 700, collections take a tenth of every start
_EXAMPLES = """\b
Examples:
  otlp-symbolizer validate --config stage.yaml
  otlp-symbolizer topics --config stage.yaml --create
  otlp-symbolizer run --config stage.yaml
  otlp-symbolizer replay profiles.otlp --symbols ./symbols --format html --output flames.html
  otlp-symbolizer lookup ./server 0x4a5b10
  otlp-symbolizer upload build/ --store s3://symbols/prod
  otlp-symbolizer store list --store s3://symbols/prod

Exit status: 0 done, 1 failed or some input unreadable, 2 bad usage or configuration.
"""

app = typer.Typer(
    help="Name the native frames of OpenTelemetry profiles.",
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, secrets included
    rich_markup_mode=None,
)
for command in (run, validate, topics, replay, lookup, upload):
    app.command()(command)
app.add_typer(store, name="store")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        from symbolizer.common.compiled import how_it_runs

        print("otlp-symbolizer", version("otlp-symbolizer"), f"({how_it_runs()})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or numpy starts a thread for each of the host's cores, all unused
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # looking for them reads every installed package, and they see secrets
    gc.set_threshold(GC_THRESHOLD)
    status = 1
    try:
        app(prog_name="otlp-symbolizer")
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        status = failure.exit_status
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        traceback.print_exc()
    logging.shutdown()
    try:
        print(end="", flush=True)
    except OSError:
        status = status or 1
    # The interpreter's teardown is slow, waits for a thread that reads a pipe, and lets obstore's threads abort us.
    os._exit(status)
