"""The `run` and `validate` commands."""

import signal
from pathlib import Path
from typing import Annotated

import typer


def run(config: Annotated[Path, typer.Option("--config", metavar="FILE", help="The YAML configuration.")]) -> None:
    """Name the frames of profiles as they flow, until stopped.

    Reads from Kafka or OTLP and writes to Kafka or OTLP. An input is acknowledged only once its output is. SIGTERM
    finishes the records in flight, commits, and exits 0. SIGHUP reloads the symbol sources and the log level.

    \b
    Example:
      otlp-symbolizer run --config configs/kafka.yaml
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # it waits until the stage can reload

    from pipeline.config.load import load_config
    from pipeline.telemetry.logs import configure_logging

    loaded = load_config(config)
    configure_logging(loaded.telemetry.logs)

    import uvloop

    from pipeline.run import run_stage

    uvloop.run(run_stage(loaded, config))


def validate(
    config: Annotated[Path, typer.Option("--config", metavar="FILE", help="The YAML file to check.")],
) -> None:
    """Check a configuration file, without touching the network.

    Exits 0 if `run` would accept the file, and 2 otherwise, with the line and key of each mistake. No value is
    printed. A certificate or directory that this machine lacks is only a warning, so a file can be checked far
    from where it will run.

    \b
    Example:
      otlp-symbolizer validate --config configs/kafka.yaml
    """
    from pipeline.commands.validate import validate_file

    validate_file(config)
