"""Opens the file's index, then answers addresses as they arrive."""

import asyncio
import io
import os
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import cast

from pipeline.commands.lookup import output
from pipeline.commands.lookup.addresses import parse, whole_words
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.symbols import open_pool
from pipeline.telemetry.logs import configure_logging
from pipeline.terminal import Failure, UsageError, printable, say
from symbolizer.common.columns import Words
from symbolizer.index.reader import Index
from symbolizer.index.resolve import resolve
from symbolizer.local import FileSource, take_index
from symbolizer.reasons import NoSymbols, Reason

_MOST_COMPLAINTS = 10


def run_lookup(binary: Path, arguments: list[str], config: SymbolizerConfig, as_json: bool) -> None:
    """Raises `Failure` at the end if some input was unreadable, once the rest has been answered."""
    configure_logging()
    bad_words = 0

    def complain(sentence: str) -> None:
        nonlocal bad_words
        if (bad_words := bad_words + 1) <= _MOST_COMPLAINTS:
            print(f"standard input: {sentence}", file=sys.stderr)

    batches: Iterable[Words]
    if arguments:
        batches = [parse(os.fsencode(" ".join(arguments)), _refuse)]
    elif sys.stdin is None:
        raise UsageError("give addresses as arguments, or on standard input")
    else:
        batches = (parse(text, complain) for text in whole_words(cast(io.BufferedIOBase, sys.stdin.buffer)))
    style = output.JSON if as_json else output.TEXT
    found = asyncio.run(_open(binary, config))
    if isinstance(found, NoSymbols):
        _write(output.format_unnamed(addresses, found.reason, style) for addresses in batches)
        if found.reason not in (Reason.NOT_FOUND, Reason.AMBIGUOUS_ID):
            raise Failure(printable(str(found)))
        say(f"note: {found}")
    else:
        with found:
            answers = (
                output.format_resolved(some, resolve([found], some, names=config.names), style) for some in batches
            )
            _write(chain.from_iterable(answers))
    if bad_words:
        raise Failure(f"{bad_words} of the words on standard input could not be read as addresses")


async def _open(binary: Path, config: SymbolizerConfig) -> Index | NoSymbols:
    try:
        file = await FileSource.of(binary)
        async with open_pool(config, first=[file]) as pool:
            index = await take_index(pool, file)
            if (status := pool.explain(file.ids)) and status.detail:
                say(f"note: {status.detail}")
            return index
    except OSError as error:
        raise Failure(f"cannot read {printable(str(binary))}: {error.strerror}") from error
    except NoSymbols as error:
        return error


def _refuse(sentence: str) -> None:
    raise UsageError(sentence)


def _write(texts: Iterable[str]) -> None:
    try:
        for text in texts:
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
        if not isinstance(error, BrokenPipeError):  # `head` has seen enough
            raise Failure(f"cannot write the frames: {error.strerror}") from error
