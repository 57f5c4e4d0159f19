"""From one stored record, in any form, to OTLP protobuf."""

import json
import re
from collections.abc import Iterator

from pipeline.commands.replay.inputs.framing import MOST_RECORD_BYTES, TOO_LARGE, is_json
from pipeline.commands.replay.inputs.pieces import Damage, Piece
from pipeline.commands.replay.inputs.stream import compression_of
from stages.errors import MalformedBatch
from stages.formats.legacy import from_legacy, is_legacy, other_format
from stages.formats.otlp_json import DECODER, as_text, from_document, json_end, not_json, too_much_json
from stages.formats.pprof_reader import from_pprof
from stages.formats.pprof_schema import Pprof
from stages.formats.signals import Content, identify
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.checks import check_entries, check_samples
from symbolizer.common.compression import BadCompression, ExpandsTooFar, decompress

# Brackets and commas are what `jq -s` puts around documents. Joined files leave byte-order marks in the middle.
_BETWEEN_DOCUMENTS = re.compile(r"[\s\ufeff\x1a\x1e\[\],]*")


def unpack(piece: Piece, limits: Limits = DEFAULT_LIMITS, for_backend: bool = False) -> Iterator[Piece | Damage]:
    try:
        codec = compression_of(piece.data)
        data = decompress(codec, piece.data, MOST_RECORD_BYTES) if codec else piece.data
        if what := other_format(data):
            yield piece.damaged(what)
        elif is_legacy(data):
            yield piece._replace(data=from_pprof(from_legacy(data, limits), for_backend), was_pprof=True)
        elif piece.line or is_json(data):
            yield from _documents(piece, as_text(data), limits)
        elif identify(data) is Content.PPROF:
            check_entries(data, limits, Pprof)
            yield piece._replace(data=from_pprof(data, for_backend), was_pprof=True)
        else:
            check_entries(data, limits)
            check_samples(data)
            yield piece._replace(data=data)
    except (MalformedBatch, BadCompression) as error:
        yield piece.damaged(TOO_LARGE if isinstance(error, ExpandsTooFar) else str(error))


def _documents(piece: Piece, text: str, limits: Limits) -> Iterator[Piece | Damage]:
    line, counted, at = piece.line, 0, 0
    allowed = text[: json_end(text, 0, limits)]  # the limit is for each document, but where one ends is not yet known
    while (at := _after_separators(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        position = f"line {line}" if piece.line else piece.position
        try:
            document, at = DECODER.raw_decode(allowed, at)
            yield piece._replace(position=position, data=from_document(document))
        except MalformedBatch as error:
            yield Damage(piece.source, position, str(error))
            if type(document) is not dict:
                return
        except (ValueError, ArithmeticError, RecursionError) as error:
            if (end := json_end(text, at, limits)) > len(allowed):
                allowed = text[:end]
                continue
            problem = str(too_much_json(limits)) if end < len(text) else _syntax_problem(error, piece.line)
            yield Damage(piece.source, position, problem)
            return


def _after_separators(text: str, at: int) -> int:
    match = _BETWEEN_DOCUMENTS.match(text, at)
    return match.end() if match else at


def _syntax_problem(error: Exception, first_line: int) -> str:
    if not (first_line and isinstance(error, json.JSONDecodeError)):
        return str(not_json(error))
    if not error.doc[error.pos :].strip() or error.msg.startswith("Unterminated") or error.doc[error.pos] in "\r\n":
        return "its JSON is cut off"
    place = f"line {first_line + error.lineno - 1}, column {error.colno}"
    return f"it is not OTLP profiles or pprof, nor valid JSON ({error.msg.removesuffix(' at')} at {place})"
