"""How a batch can be unusable."""


class MalformedBatch(Exception):
    """These bytes will never work. The message says why, in words for an operator."""
