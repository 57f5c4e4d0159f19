"""What happens to one record between any receiver and any exporter: limits, rewrite, send, split, dead letter."""
