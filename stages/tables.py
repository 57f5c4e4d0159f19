"""Appends to the string and function tables, reusing equal entries. Nothing that is there moves."""

from collections.abc import Iterable, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from opentelemetry.proto.profiles.v1development.profiles_pb2 import Function, ProfilesDictionary

from stages import schema
from stages.decode import Batch
from stages.encode import encode_messages
from stages.records import Records
from stages.wire import field_header
from symbolizer.columns import Ints, distinct_rows
from symbolizer.index.resolve import Functions

FUNCTION_FIELDS = [
    schema.number_of(Function, field)
    for field in ("name_strindex", "system_name_strindex", "filename_strindex", "start_line")
]
_FUNCTION_TABLE = schema.number_of(ProfilesDictionary, "function_table")
_STRING_TABLE = schema.number_of(ProfilesDictionary, "string_table")


class Appended(NamedTuple):
    places: Ints  # where each entry that was asked for now is
    encoded: bytes  # to be added to the dictionary


def append_functions(batch: Batch, functions: Functions, used: Ints, referrers: Ints) -> Appended:
    """Finds or adds the rows of `functions` that `used` lists, which may repeat, and their strings.

    `referrers` are the locations that will keep lines of their own.
    """
    rows = np.bincount(used).nonzero()[0]
    texts = np.array(functions[:3]).take(rows, 1)
    strings = _append_strings(batch, functions.strings, texts)
    wanted = np.concatenate([strings.places, [functions.start_line.take(rows)]])

    # Profilers set no system name, so usually none of their functions can equal one of ours.
    may_be_there = len(batch.tables.function_table.system_name_strindex) or not wanted[1].all()
    existing = Records(batch.functions[1:]) if may_be_there else None
    columns = np.hstack([[existing.integers(field) for field in FUNCTION_FIELDS], wanted]) if existing else wanted
    compared = columns.shape[1] - len(rows)
    chosen, distinct_row = distinct_rows(*columns)
    index_of = np.zeros(len(chosen), np.int64)
    index_of[distinct_row[:compared]] = np.arange(1, compared + 1)

    new = (index_of == 0).nonzero()[0]
    encoded = b""
    if len(new):
        referring = b"".join(map(batch.locations.entries.__getitem__, referrers.tolist()))
        references = schema.parse(schema.AllLocations, referring).lines.function_index
        first = _first_free(len(batch.functions), len(new), [references])
        index_of[new] = np.arange(first, first + len(new))
        entries = encode_messages(_FUNCTION_TABLE, FUNCTION_FIELDS, columns.take(chosen.take(new), 1))
        encoded = field_header(_FUNCTION_TABLE, 0) * (first - len(batch.functions)) + entries.data
    index_of_row = np.zeros(len(functions.name), np.int64)
    index_of_row[rows] = index_of.take(distinct_row[compared:])
    return Appended(index_of_row.take(used), encoded + strings.encoded)


def _append_strings(batch: Batch, strings: list[bytes], used: Ints) -> Appended:
    table = batch.attributes.strings or [b""]
    index = dict(zip(table, count()))
    if not table[0]:
        index[b""] = 0
    elif index[table[0]] == 0:  # real data at index 0 reads as "not set"
        del index[table[0]]

    rows = np.bincount(used.ravel()).nonzero()[0]
    asked = strings if len(rows) == len(strings) else list(map(strings.__getitem__, rows.tolist()))
    # A new string is entered with its place among those asked for, counted from the table's end.
    known = len(index)
    found = np.fromiter(map(index.setdefault, asked, count(len(table))), np.int64, len(asked))
    new = list(islice(index, known, None))

    functions = batch.tables.function_table
    references = functions.name_strindex, functions.system_name_strindex, functions.filename_strindex
    first = _first_free(len(table), len(new), references)
    final = np.arange(len(table) + len(asked))
    final[len(table) :][found == final[len(table) :]] = np.arange(first, first + len(new))
    index_of = np.zeros(len(strings), np.int64)
    index_of[rows] = final.take(found)
    filler = field_header(_STRING_TABLE, 0) * (first - len(batch.attributes.strings))
    return Appended(index_of.take(used), filler + schema.Strings(string_table=new).SerializeToString())


def _first_free(size: int, needed: int, references: Iterable[Sequence[int]]) -> int:
    """Where new entries may begin: not at 0, and not where a dangling reference would lend a frame one of our names.

    The caller fills the gap with empty entries.
    """
    first = max(size, 1)
    indices = np.concatenate([np.asarray(column, np.int64) for column in references])
    for dangling in sorted(indices[indices >= first].tolist()):
        if first <= dangling < first + needed:
            first = dangling + 1
    return first
