"""Reads hexadecimal addresses."""

import codecs
import io
import re
import select
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from symbolizer.columns import Words

_ADDRESS = re.compile(rb"(?:0[xX])?0*[0-9a-fA-F]{1,16}")
_ADDRESS_BYTES = b"0123456789abcdefABCDEFxX \t\r\n"
_CHUNK = 1 << 20  # each function is looked up once a chunk
_LONGEST_SHOWN = 40


def parse(text: bytes, complain: Callable[[str], None]) -> Words:
    """The addresses between white space. `complain` gets a sentence for each word that is none."""
    words = text.split()
    if not text.translate(None, _ADDRESS_BYTES):  # `int` would also take a sign or an underscore
        try:
            return np.fromiter(map(int, words, repeat(16)), np.uint64, len(words))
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
