"""The child's side: does each job in a fork of itself, which limits itself, answers, and exits.

Only the forks read files, so no job can leave anything behind for the next. Nothing here may import asyncio,
which would add a quarter to every start.
"""

import errno
import gc
import json
import math
import os
import resource
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from symbolizer.executables import Defect, Unusable
from symbolizer.indexer.elf.file import ElfFile, MalformedFile
from symbolizer.indexer.inspection import inspect_file
from symbolizer.reasons import NoSymbols, Reason, out_of_memory


def main() -> NoReturn:
    gc.disable()  # it would walk millions of names over and over, and a job is short-lived
    gc.freeze()  # or a fork that collects would copy every page
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    builds = 0
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        builds += request["job"] == "build"
        if builds == 2:  # more are likely, so load once what each would
            import_module("symbolizer.indexer.build")
            import_module("symbolizer.indexer.dwarf.read")
        if status := _in_a_fork(request):
            _end_likewise(status)
        _answer("free")
    os._exit(0)


def _in_a_fork(request: dict[str, Any]) -> int:
    """Its exit status, or the negated signal. It is killed if the parent closes our input, or dies."""
    ended, held_by_the_fork = os.pipe()
    if not (fork := os.fork()):
        _do(request)
        os._exit(0)
    os.close(held_by_the_fork)
    if ended not in select.select([sys.stdin, ended], [], [])[0]:
        os.kill(fork, signal.SIGKILL)
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])


def _end_likewise(status: int) -> NoReturn:
    if status < 0:
        with suppress(OSError):  # SIGKILL takes no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _do(request: dict[str, Any]) -> None:
    _limit(**request["limits"])
    if request["job"] == "build":
        reason, sentence = _build(request)
        _answer({"reason": reason, "sentence": sentence})
    else:
        _answer(True)  # from here on, a death is the fault of the file in hand
        for path in request["paths"]:
            _answer(_examine(_QUESTIONS[request["job"]], Path(path)))


def _limit(memory: int, seconds: float, file_size: int) -> None:
    wanted = {
        resource.RLIMIT_DATA: memory,  # unlike RLIMIT_AS, it leaves out the input files, which are only mapped
        resource.RLIMIT_CPU: math.ceil(seconds) + 1,  # in case the parent is not there to keep the time
        resource.RLIMIT_FSIZE: file_size,
    }
    for kind, value in wanted.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (min(value, sys.maxsize if hard == resource.RLIM_INFINITY else hard), hard))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each of thousands of .dwo files takes one
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with suppress(OSError):  # when the container runs out of memory, this is the process to lose
        Path("/proc/self/oom_score_adj").write_text("1000")


def _answer(value: object) -> None:
    print(json.dumps(value), flush=True)


def _split_units(path: Path) -> dict[str, Any]:
    from symbolizer.indexer.dwarf.split_files import units_needed

    return {"units": units_needed(ElfFile.open(path))}


_QUESTIONS = {"inspect": lambda path: vars(inspect_file(path)), "split_units": _split_units}


def _examine(question: Callable[[Path], dict[str, Any]], path: Path) -> dict[str, Any]:
    try:
        return question(path)
    except Exception as error:
        return vars(Unusable(Defect.MALFORMED, f"reading it failed with {error!r:.200}"))
    finally:
        gc.collect(0)  # a traceback's cycle would keep the file mapped


def _build(request: dict[str, Any]) -> tuple[Reason | None, str]:
    from symbolizer.indexer.build import Builder, Oversight

    limits, why_no_dwarf = request["limits"], request["why_no_dwarf"]

    class ByTheParent(Oversight):
        def may_read_dwarf(self, memory: int) -> bool:
            if not why_no_dwarf:
                _answer({"dwarf_memory": memory})
            return not why_no_dwarf

        def needs_disk(self, size: int) -> None:
            _answer({"disk": size})

    try:
        files, notes = _open_all(request["paths"], limits["file_size"])
        builder = Builder(files, [*notes, *filter(None, [why_no_dwarf])], ByTheParent())
        builder.write(Path(request["output"]), request["memory_for_lines"])
    except NoSymbols as error:
        return error.reason, str(error)
    except MalformedFile as error:
        return Reason.MALFORMED, str(error)
    except MemoryError:
        return Reason.TOO_LARGE, out_of_memory(limits["memory"])
    except OSError as error:
        too_large = f"A file, its DWARF or its index is larger than the limit of {limits['file_size']:,} bytes."
        sentence = {errno.EFBIG: too_large, errno.ENOMEM: out_of_memory(limits["memory"])}.get(error.errno or 0)
        return (Reason.TOO_LARGE, sentence) if sentence else (Reason.SOURCE_UNAVAILABLE, f"Indexing failed: {error}.")
    except ImportError:
        raise  # the installation's fault, or a memory limit too low to load a library
    except Exception as error:
        return Reason.MALFORMED, f"Indexing failed with {error!r:.200}."
    return None, ""


def _open_all(paths: list[str], max_size: int) -> tuple[list[ElfFile], list[str]]:
    files, notes = [], []
    for path in paths:
        if os.stat(path).st_size > max_size:
            raise OSError(errno.EFBIG, path)
        try:
            files.append(ElfFile.open(path))
        except MalformedFile as error:
            notes.append(f"A file is unusable: {error}.")
    return files, notes


if __name__ == "__main__":
    main()
