"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer


def run(config: Annotated[Path, typer.Option("--config", metavar="FILE", help="The YAML configuration.")]) -> None:
    """Name the frames of profiles as they flow, until stopped.

    Reads from Kafka or OTLP and writes to Kafka or OTLP. An input is acknowledged only once its output is. SIGTERM
    finishes the records in flight, commits, and exits 0.

    \b
    Example:
      otlp-symbolizer run --config configs/kafka.yaml
    """
    from pipeline.config.load import load_config
    from pipeline.telemetry.logs import configure_logging

    loaded = load_config(config)
    configure_logging(loaded.telemetry.logs)

    import uvloop

    from pipeline.run import run_stage

    uvloop.run(run_stage(loaded))
