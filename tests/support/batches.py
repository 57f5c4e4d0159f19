"""Small batches, built and read with the generated protobuf classes, and indexes with chosen contents."""

import numpy as np
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.decode import decode
from stages.deduplicate import deduplicate
from stages.enrich import enrich
from stages.placeholders import add_placeholders
from stages.resolve import resolve
from stages.wire.reader import LEN
from stages.wire.writer import Writer
from symbolizer.executables import ExecutableId
from symbolizer.index.layout import Image, Segment
from symbolizer.index.reader import Index
from symbolizer.index.resolve import Frame
from symbolizer.indexer.writer import Tables, write_index
from symbolizer.reasons import NameStyle, Quality, Reason

ID_KEY = "process.executable.build_id."


def frame(name, line=0, file="", start_line=0, system_name=None):
    return Frame(name, name if system_name is None else system_name, file, line, start_line)


def varint(value):
    writer = Writer()
    writer.varint(value)
    return writer.take()


def field_header(number, size):
    """What comes before `size` bytes of a nested message or a string."""
    return varint(number << 3 | LEN) + varint(size)


def nest(*path, body=b""):
    for number in reversed(path):
        body = field_header(number, len(body)) + body
    return body


def make_index(path, frames_at, size=16):
    """An index that gives each address of `frames_at`, and those up to `size` after it, these frames."""
    base, strings, functions, callers = min(frames_at) & ~0xFFF, {}, {}, []

    def entry(one):
        texts = (strings.setdefault(text.encode(), len(strings)) for text in one[:3])
        return functions.setdefault((*texts, one.start_line), len(functions)), one.line

    rows = {0: (0, 0, 0, 0)}
    for address, frames in sorted(frames_at.items()):
        rows[address - base] = (*entry(frames[0]), len(callers), len(frames))
        rows[address - base + size] = (0, 0, 0, 0)
        callers += map(entry, frames[1:])
    segment = Segment(base, max(rows), base)
    image = Image(ExecutableId(), Quality.LINES_AND_INLINES, "EM_X86_64", True, base, (segment,))
    columns = ((list(rows), -1), (list(rows.values()), (1, -1, 4)), (callers, (-1, 2)), (list(functions), (-1, 4)))
    write_index(path, image, Tables(*(np.array(c, np.uint32).reshape(shape) for c, shape in columns), list(strings)))
    return Index(path)


class Builder:
    """A batch, empty unless given, to which entries are added. Each method returns the new entry's index."""

    def __init__(self, message=b""):
        self.data = ProfilesData.FromString(message)
        self.dictionary = self.data.dictionary
        for table in () if message else ("mapping", "location", "function", "link", "attribute", "stack"):
            self._add(table)
        self._strings = {text: index for index, text in enumerate(self.dictionary.string_table)}
        self.string("")

    def _add(self, table, **fields):
        entries = getattr(self.dictionary, f"{table}_table")
        entries.add(**fields)
        return len(entries) - 1

    def string(self, text):
        if text not in self._strings:
            self._strings[text] = len(self.dictionary.string_table)
            self.dictionary.string_table.append(text)
        return self._strings[text]

    def attribute(self, key, value):
        return self._add("attribute", key_strindex=self.string(key), value={"string_value": value})

    def mapping(self, name="app", start=0, limit=0, offset=0, **ids):
        return self._add(
            "mapping",
            memory_start=start,
            memory_limit=limit,
            file_offset=offset,
            filename_strindex=self.string(name),
            attribute_indices=[self.attribute(ID_KEY + kind, value) for kind, value in ids.items()],
        )

    def function(self, one):
        name, system_name, file = map(self.string, one[:3])
        texts = {"name_strindex": name, "system_name_strindex": system_name, "filename_strindex": file}
        return self._add("function", **texts, start_line=one.start_line)

    def location(self, mapping, address, kind="native", frames=()):
        return self._add(
            "location",
            mapping_index=mapping,
            address=address,
            attribute_indices=[self.attribute("profile.frame.type", kind)] if kind else [],
            lines=[{"function_index": self.function(one), "line": one.line} for one in frames],
        )

    def process(self, stack, attributes=None):
        """Adds a resource with one sample."""
        resource = self.data.resource_profiles.add()
        for key, value in (attributes or {}).items():
            resource.resource.attributes.add(key=key, value={"string_value": value})
        sample = {"stack_index": self._add("stack", location_indices=stack), "values": [1]}
        resource.scope_profiles.add().profiles.add(samples=[sample])

    def bytes(self):
        return self.data.SerializeToString()


def rewrite(message, indexes, names=NameStyle.FULL, placeholders=False):
    """The four stages, with `indexes` keyed by any one of an executable's ids."""
    batch = decode(message)
    handles = {
        executable: next((indexes[one] for one in executable if one in indexes), Reason.NOT_FOUND)
        for executable in batch.executables
    }
    answers = resolve(deduplicate(batch, handles), names)
    if placeholders:
        add_placeholders(batch, answers, placeholders == "functions")
    return enrich(batch, answers)


def frames_of(message):
    """The frames of each location, the zero entry included."""
    dictionary = ProfilesData.FromString(message).dictionary
    strings = dictionary.string_table

    def read(line):
        function = dictionary.function_table[line.function_index]
        texts = function.name_strindex, function.system_name_strindex, function.filename_strindex
        return Frame(*(strings[index] for index in texts), line.line, function.start_line)

    return [[read(line) for line in location.lines] for location in dictionary.location_table]


def without_names(data, original):
    """A parsed batch less its lines, its functions, and the strings that were appended to those of `original`."""
    copy = ProfilesData()
    copy.CopyFrom(data)
    del copy.dictionary.string_table[len(original.dictionary.string_table) :]
    del copy.dictionary.function_table[:]
    for location in copy.dictionary.location_table:
        location.ClearField("lines")
    return copy
