"""The `lookup` command: addresses in, frames out, as a stream."""

from pipeline.lookup.command import run_lookup

__all__ = ["run_lookup"]
