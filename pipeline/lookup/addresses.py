"""Reads hexadecimal addresses."""

import codecs
import io
import re
from collections.abc import Callable, Iterator

import numpy as np

from symbolizer.columns import Words

_ADDRESS = re.compile(rb"(?:0[xX])?0*[0-9a-fA-F]{1,16}")
_ADDRESS_BYTES = b"0123456789abcdefABCDEFxX \t\r\n"
_CHUNK = 1 << 17
_LONGEST_SHOWN = 40


def parse(text: bytes, complain: Callable[[str], None]) -> Words:
    """The addresses between white space. `complain` gets a sentence for each word that is none."""
    words = text.split()
    if not text.translate(None, _ADDRESS_BYTES):  # `int` would also take a sign or an underscore
        try:
            return np.array([int(word, 16) for word in words], np.uint64)
        except (ValueError, OverflowError):
            pass
    addresses = []
    for word in words:
        if _ADDRESS.fullmatch(word):
            addresses.append(int(word, 16))
        else:
            complain(f"{word[:_LONGEST_SHOWN].decode(errors='replace')!r} is not a hexadecimal address of 64 bits")
    return np.array(addresses, np.uint64)


def whole_words(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """As much as has arrived, so that a program which writes an address and waits gets its answer."""
    rest, mark = b"", codecs.BOM_UTF8
    while chunk := stream.read1(_CHUNK):
        text, mark = rest + chunk.removeprefix(mark), b""
        end = max(text.rfind(space) for space in b" \t\r\n") + 1
        rest = text[end : end + _CHUNK]
        yield text[:end]
    yield rest
