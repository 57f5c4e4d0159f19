"""The Kafka receiver and exporter, and the reader of a topic's past."""
