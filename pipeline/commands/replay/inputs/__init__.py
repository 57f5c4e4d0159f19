"""From files, object stores and topics to batches of OTLP protobuf."""
