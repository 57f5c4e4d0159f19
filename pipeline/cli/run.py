"""The `run`, `validate` and `topics` commands."""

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


def topics(
    config: Annotated[Path, typer.Option("--config", metavar="FILE", help="The YAML configuration.")],
    create: Annotated[
        bool, typer.Option("--create", help="Create the missing topics. Others stay as they are.")
    ] = False,
    partitions: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, metavar="N", help="For new topics. By default the input's, or else 12."),
    ] = None,
) -> None:
    """Check the Kafka topics that a configuration needs.

    Looks at each topic's partitions, size limit, retention, compaction and replication, and says what to change.
    Exits 1 if a topic is missing, would lose records or would stop the stage. Anything less is a warning.

    \b
    Example:
      otlp-symbolizer topics --config configs/kafka.yaml --create
    """
    import asyncio
    import logging

    from pipeline.commands.topics.command import check_topics
    from pipeline.config.load import load_config

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # each failure is told in our own words
    asyncio.run(check_topics(load_config(config), create=create, partitions=partitions))
