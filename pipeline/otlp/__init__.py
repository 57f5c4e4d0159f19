"""OTLP as either end of the pipeline: a receiver and two exporters, each over HTTP or gRPC."""
