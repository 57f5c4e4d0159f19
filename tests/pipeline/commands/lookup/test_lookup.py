import io
import json
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.commands.lookup import addresses as address_input
from pipeline.commands.lookup import output
from symbolizer import open_executable, resolve
from symbolizer.index.resolve import Resolved
from tests.support.executables import bazel_program, c_program, run
from tests.support.tools import COMMAND, cli, need

pytestmark = pytest.mark.usefixtures("quick_sources")


def lines_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_json_agrees_with_llvm_symbolizer_and_says_why_an_address_has_no_frames(symbols):
    program = c_program("alpha")
    shutil.copy(program.debug, symbols)
    addresses = [hex(program.address + offset) for offset in range(0, 24, 3)]
    result = cli("lookup", program.stripped, *addresses, "0", "FFFFFFFFFFFFFFFF", "--json", "--symbols", symbols)
    assert (result.returncode, result.stderr) == (0, "")
    *named, low, high = lines_of(result)
    oracle = run(need("llvm-symbolizer-19", "llvm-symbolizer"), "--output-style=JSON", "-e", program.full, *addresses)
    for ours, theirs in zip(named, json.loads(oracle), strict=True):
        assert (ours["address"], ours["reason"]) == (theirs["Address"], None)
        expected = [(frame["FunctionName"], frame["FileName"], frame["Line"]) for frame in theirs["Symbol"]]
        assert [(frame["name"], frame["file"], frame["line"]) for frame in ours["frames"]] == expected
    assert max(len(line["frames"]) for line in named) == 2
    assert list(named[0]["frames"][0]) == ["name", "system_name", "file", "line", "start_line"]
    assert low == {"address": "0x0", "frames": [], "reason": "outside_any_function"}
    assert high["address"] == "0xffffffffffffffff"


def test_standard_input_is_answered_line_by_line_and_a_bad_word_costs_only_itself():
    program = c_program("alpha")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "lookup", program.names_only], **pipes, bufsize=0) as lookup:
        lookup.stdin.write(b"\xef\xbb\xbf%x\r\n\r\n" % program.address)
        assert lookup.stdout.readline() == b"%#x  alpha\n" % program.address
        rest, errors = lookup.communicate(b"main\n0x1")
    assert (rest, lookup.returncode) == (b"0x1  ?? (outside_any_function)\n", 1)
    assert b"'main' is not a hexadecimal address" in errors


def test_a_reader_that_leaves_early_is_no_error():
    script = 'yes 0x10 | head -200000 | "$@" | head -1'
    result = subprocess.run(["sh", "-c", script, "-", *COMMAND, "lookup", c_program("alpha").full], capture_output=True)
    assert (result.stdout, result.stderr) == (b"0x10  ?? (outside_any_function)\n", b"")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["/nonexistent", "1"], 1, "cannot read /nonexistent: No such file or directory"),
        ([__file__, "1"], 1, "ELF"),
        (["/", "1"], 1, "not a regular file"),
        ([__file__, "0xg"], 2, "'0xg' is not a hexadecimal address"),
        ([__file__, "1", "--symbols", "/nonexistent"], 2, "--symbols /nonexistent: no such directory"),
    ],
)
def test_a_mistake_gets_one_sentence(arguments, status, words):
    result = cli("lookup", *arguments)
    assert (result.returncode, len(result.stderr.splitlines())) == (status, 1)
    assert words in result.stderr


@pytest.mark.parametrize("word", [b"-1", b"+1", b"1_0", b"0x", b"x1", b"1" + b"0" * 16, b"0x0x1", b"\xff"])
def test_what_python_would_take_for_a_number_is_no_address(word):
    complaints = []
    assert address_input.parse(b"a " + word + b" 0X0B", complaints.append).tolist() == [10, 11]
    assert len(complaints) == 1


@given(st.lists(st.from_regex(rb"(0[xX])?[0-9a-fA-F]{0,18}|[0x1]{1,4}", fullmatch=True), max_size=4), st.booleans())
def test_addresses_are_read_as_python_reads_them(words, with_line_ends):
    expected, complaints = [], []
    for word in words:
        with suppress(ValueError):
            expected += [int(word, 16)] * (int(word, 16) < 2**64)
    text = (b"\r\n" if with_line_ends else b"\t ").join(words)
    assert address_input.parse(text, complaints.append).tolist() == expected
    assert len(complaints) == len(text.split()) - len(expected)


def test_no_address_is_cut_between_two_reads(monkeypatch):
    monkeypatch.setattr(address_input, "_CHUNK", 7)
    numbers = list(range(0, 1 << 20, 4099))
    stream = io.BytesIO(" \n".join(map(hex, numbers)).encode())
    assert [n for text in address_input.whole_words(stream) for n in address_input.parse(text, pytest.fail)] == numbers


def test_a_hostile_name_stays_text():
    name = 'a"\\\n\x1b[2J%s{é}'
    resolved = Resolved(*np.array([[1], [0], [7]]), [(*[name.encode()] * 3, 3)])
    address = np.array([1], np.uint64)
    frame = {"name": name, "system_name": name, "file": name, "line": 7, "start_line": 3}
    expected = json.dumps({"address": "0x1", "frames": [frame], "reason": None})
    assert "".join(output.format_resolved(address, resolved, output.JSON)) == expected + "\n"
    assert "".join(output.format_resolved(address, resolved, output.TEXT)).removesuffix("\n").isprintable()


def test_files_that_no_id_tells_apart_each_get_their_own_names(tmp_path):
    programs = [c_program(name, "-Wl,--build-id=none") for name in ("one_a", "one_b")]
    programs += [bazel_program("first"), bazel_program("second")]
    for program in programs:
        shutil.copyfile(program.stripped if program.ids.go else program.debug, tmp_path / "a.out")
        with open_executable(tmp_path / "a.out") as index:
            assert resolve([index], [program.address]).frames()[0][-1].name == program.function
        assert index.closed
