"""Turns one OTLP batch into its enriched form, in plain functions that never await. Internal."""
