"""Moves batches: configuration, receivers, exporters, delivery, telemetry and the command line. Internal."""
