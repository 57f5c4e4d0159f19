"""The `topics` command: checks the Kafka topics of a configuration, and creates the missing ones."""
