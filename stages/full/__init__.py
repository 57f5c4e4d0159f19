"""Work that looks inside samples, on one decoder that knows OTLP's revisions. None of it is on the naming path."""

from stages.full.inlining import inline_attributes
from stages.full.splitting import split

__all__ = ["inline_attributes", "split"]
