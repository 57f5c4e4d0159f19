"""Reads executables in disposable child processes, so that a hostile file can hurt nothing but its own names."""

from symbolizer.child.building import BuildFailed, BuildLimits, build_index, estimate_build_memory
from symbolizer.child.inspecting import inspect_files, split_units_needed
from symbolizer.child.jobs import dismiss_spares

__all__ = [
    "BuildFailed",
    "BuildLimits",
    "build_index",
    "dismiss_spares",
    "estimate_build_memory",
    "inspect_files",
    "split_units_needed",
]
