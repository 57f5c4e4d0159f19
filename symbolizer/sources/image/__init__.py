"""Symbols from the container images that profiles name."""
