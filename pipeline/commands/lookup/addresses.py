"""Reads hexadecimal addresses."""

import binascii
import codecs
import io
import re
import select
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from symbolizer.common.columns import Words

_ADDRESS = re.compile(rb"(?:0[xX])?0*[0-9a-fA-F]{1,16}")
_ADDRESS_BYTES = b"0123456789abcdefABCDEFxX \t\r\n"
_DIGITS = 16
_IS_PADDING = np.tri(_DIGITS, k=-1, dtype=np.bool_)  # the first so many digits
_CHUNK = 1 << 20  # each function is looked up once a chunk
_LONGEST_SHOWN = 40


def parse(text: bytes, complain: Callable[[str], None]) -> Words:
    """The addresses between white space. `complain` gets a sentence for each word that is none."""
    if not text.translate(None, _ADDRESS_BYTES):
        with suppress(ValueError):
            return _parse_all(text)
    addresses = []
    for word in text.split():
        if _ADDRESS.fullmatch(word):
            addresses.append(int(word, 16))
        else:
            complain(f"{word[:_LONGEST_SHOWN].decode(errors='replace')!r} is not a hexadecimal address of 64 bits")
    return np.array(addresses, np.uint64)


def _parse_all(text: bytes) -> Words:
    """Pads every word to 16 digits, so that one call converts them. Raises ValueError unless all are plain."""
    data = np.frombuffer(b" " * _DIGITS + text + b" ", np.uint8)
    starts, ends = (np.diff(data > ord(" ")).nonzero()[0] + 1).reshape(-1, 2).T
    has_prefix = (data.take(starts) == ord("0")) & (data.take(starts + 1) | 0x20 == ord("x"))
    padding = _DIGITS - (ends - starts - 2 * has_prefix)
    if ((padding < 0) | (padding == _DIGITS)).any():
        raise ValueError("a word has too many digits, or none")
    digits = np.lib.stride_tricks.sliding_window_view(data, _DIGITS)[ends - _DIGITS]
    np.putmask(digits, _IS_PADDING.take(padding, 0), ord("0"))
    return np.frombuffer(binascii.unhexlify(digits.tobytes()), ">u8").astype(np.uint64)


def whole_words(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """As much as has arrived, so that a program which writes an address and waits gets its answer."""
    rest, mark = b"", codecs.BOM_UTF8
    while chunk := _what_has_arrived(stream):
        text, mark = rest + chunk.removeprefix(mark), b""
        end = max(text.rfind(space) for space in b" \t\r\n") + 1
        rest = text[end : end + _CHUNK]
        yield text[:end]
    yield rest


def _what_has_arrived(stream: io.BufferedIOBase) -> bytes:
    """A pipe gives only 64 KiB a read, so this reads on while more is waiting."""
    chunk = more = stream.read1(_CHUNK)
    while more and len(chunk) < _CHUNK and not stream.seekable() and not stream.isatty():
        if not select.select([stream], [], [], 0.001)[0]:
            break
        chunk += (more := stream.read1(_CHUNK))
    return chunk
