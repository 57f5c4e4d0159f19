"""How a batch can be unusable."""


class MalformedBatch(Exception):
    """These bytes will never work. The message says why, in words for an operator."""


class UnsupportedRevision(Exception):
    """The batch is OTLP from before 1.8, or has no dictionary. It passes on unchanged."""
