"""The limit on nesting. Naming never looks inside an attribute's value, but whoever reads our output will."""

from google.protobuf.message import DecodeError

from stages.errors import MalformedBatch
from stages.full.messages import AttributesOnly

MAX_DEPTH = 100  # protobuf's own limit, in Python, C++ and Java


def check_nesting(message: bytes) -> None:
    """Raises MalformedBatch for too deep a nesting, and leaves any other damage to the decoder."""
    try:
        AttributesOnly.FromString(message)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise MalformedBatch(f"its attributes are nested more than {MAX_DEPTH} messages deep") from None
