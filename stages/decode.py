"""Stage 1: find a batch's native frames and their executables. Resources, samples, stacks and links stay unread."""

from stages.frames import Frames
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp import mappings
from stages.otlp.dictionary import Dictionary
from stages.otlp.mappings import Attributes
from stages.otlp.revisions import blaming_revision, require_supported
from stages.otlp.schema import tag_of
from stages.wire.reader import Reader
from symbolizer.common.arrays import Numbers
from symbolizer.executables import ExecutableId

NO_EXECUTABLE = _NO_EXECUTABLE = -1
_UNTYPED, _GO, _KERNEL = mappings.UNTYPED, mappings.GO, mappings.KERNEL
# An untyped address with these bits is the kernel's, moved at each boot. arm64 may sign a pointer in bit 63, never 55.
_KERNEL_BITS = 1 << 63 | 1 << 55
_LONGEST_PATH, LONGEST_NAME = 1 << 16, 1024  # every mapping or function may share one huge string

_MAPPING_INDEX, _ADDRESS = tag_of("Location.mapping_index"), tag_of("Location.address")
_LINES, _ATTRIBUTES = tag_of("Location.lines"), tag_of("Location.attribute_indices")
_FUNCTION_INDEX, _LINE = tag_of("Line.function_index"), tag_of("Line.line")
_NAME, _SYSTEM_NAME = tag_of("Function.name_strindex"), tag_of("Function.system_name_strindex")
_START, _LIMIT = tag_of("Mapping.memory_start"), tag_of("Mapping.memory_limit")
_FILE_OFFSET, _FILE_NAME = tag_of("Mapping.file_offset"), tag_of("Mapping.filename_strindex")


class Mapping:
    def __init__(self) -> None:
        self.executable = _NO_EXECUTABLE  # or a position in `Batch.executables`

    def read(self, entry: Reader) -> None:
        self.start, self.limit = entry.number(_START), entry.number(_LIMIT)
        self.file_offset = entry.number(_FILE_OFFSET)
        self.file_name = entry.number(_FILE_NAME)  # a string index


class Batch:
    def __init__(self, message: bytes, dictionary: Dictionary) -> None:
        self.message, self.dictionary = message, dictionary
        self.frames = Frames(dictionary.locations.size, dictionary.functions.size)
        self.mappings: list[Mapping] = []  # those of the frames
        self.executables: list[ExecutableId] = []  # what the caller must lease
        self.kernels: set[ExecutableId] = set()  # the executables that are a kernel or one of its modules
        self.dangling_functions: set[int] = set()  # indices that lines have, and the function table lacks
        self._names: dict[int, tuple[bytes, bytes]] = {}

    def file_name(self, mapping: Mapping) -> str:
        """The base name of a mapping's file, or nothing."""
        path = self.dictionary.strings.entry(mapping.file_name).tail(_LONGEST_PATH) if mapping.file_name else b""
        return path.rpartition(b"/")[2].decode(errors="replace")

    def sent_names(self, location: int) -> tuple[bytes, bytes] | None:
        """The name and the system name that a frame's outermost line came with, or None if it has no function."""
        index = self.frames.function.items[location]
        if not 0 < index < self.dictionary.functions.size:
            return None
        if (names := self._names.get(index)) is None:  # many frames may share one huge function
            function, strings = self.dictionary.functions.entry(index), self.dictionary.strings
            names = self._names[index] = (
                strings.entry(function.number(_NAME)).head(LONGEST_NAME),
                strings.entry(function.number(_SYSTEM_NAME)).head(LONGEST_NAME),
            )
        return names


def is_placeholder(name: bytes) -> bool:
    return name.startswith(b"[") and name.endswith(b"]")


def decode(message: bytes, limits: Limits = DEFAULT_LIMITS, kernel_frames: bool = False) -> Batch:
    """Raises MalformedBatch, or UnsupportedRevision for OTLP before 1.8."""
    with blaming_revision(message):
        dictionary = Dictionary(message)
        limits.check("max_locations", dictionary.locations.size, "it has {} locations")
        limits.check("max_mappings", dictionary.mappings.size, "it has {} mappings")
        batch = Batch(message, dictionary)
        _Decoder(batch, kernel_frames).read_locations()
    limits.check("max_executables", len(batch.executables), "it has frames in {} executables")
    if not batch.executables:  # older revisions keep their attributes in another shape, so they yield no id
        require_supported(message)
    return batch


class _Decoder:
    def __init__(self, batch: Batch, kernel_frames: bool) -> None:
        self._batch, self._dictionary, self._frames = batch, batch.dictionary, batch.frames
        self._attributes, self._kernel_frames = Attributes(batch.dictionary), kernel_frames
        self._mapping_of = Numbers(self._dictionary.mappings.size + 1)  # its position in `Batch.mappings`, plus 1
        self._positions: dict[ExecutableId, int] = {}

    def read_locations(self) -> None:
        for index in range(self._frames.size):
            self._read_location(index, self._dictionary.locations.entry(index))

    def _read_location(self, index: int, location: Reader) -> None:
        mapping, kind = 0, _UNTYPED
        while location.next():
            if location.tag == _ADDRESS:
                self._frames.address[index] = location.value
            elif location.tag == _MAPPING_INDEX:
                mapping = location.index() if location.index() < self._dictionary.mappings.size else 0
            elif location.tag == _LINES:
                self._read_line(index, location.inside())
            elif location.holds_numbers(_ATTRIBUTES):
                attributes = location.inside()
                while attributes.next_number():
                    kind = max(kind, self._attributes.frame_kind(attributes.index()))
        if self._may_be_ours(index, kind):
            if not self._mapping_of.items[mapping]:
                self._add_mapping(mapping)
            self._frames.mapping.items[index] = self._mapping_of.items[mapping] - 1
            self._take(index, kind)

    def _read_line(self, index: int, line: Reader) -> None:
        function, has_number = 0, False
        while line.next():
            if line.tag == _FUNCTION_INDEX:
                function = line.index()
            elif line.tag == _LINE:
                has_number = line.value != 0
        self._frames.lines.items[index] += 1
        self._frames.function.items[index] = function
        self._frames.has_line_number[index] = has_number
        if function >= self._dictionary.functions.size:
            self._batch.dangling_functions.add(function)
        else:
            self._frames.lines_of_function.items[function] += 1

    def _may_be_ours(self, index: int, kind: int) -> bool:
        if kind == _KERNEL:  # an answer is believed only if it agrees with the name that was sent
            return self._kernel_frames and self._frames.lines.items[index] > 0
        return kind < _KERNEL and not (kind == _UNTYPED and self._frames.address[index] & _KERNEL_BITS == _KERNEL_BITS)

    def _take(self, index: int, kind: int) -> None:
        batch, frames = self._batch, self._frames
        if kind not in (_GO, _KERNEL) and frames.lines.items[index] == 1 and not frames.has_line_number[index]:
            names = batch.sent_names(index)
            if names and is_placeholder(names[0]):
                frames.has_placeholder[index], frames.lines.items[index] = True, 0
        if kind not in (_UNTYPED, _KERNEL) or frames.executable(index) != _NO_EXECUTABLE:
            frames.kind[index] = kind
            if kind == _KERNEL:
                batch.kernels.add(batch.executables[frames.executable(index)])
        elif frames.address[index] and not frames.lines.items[index]:  # other runtimes' untyped frames have names
            frames.kind[index] = kind

    def _add_mapping(self, index: int) -> None:
        entry = self._dictionary.mappings.entry(index or self._dictionary.mappings.size)  # 0 always means "unknown"
        mapping, executables = Mapping(), self._batch.executables
        mapping.read(entry)
        if ids := self._attributes.executable_of(entry):
            mapping.executable = self._positions.setdefault(ids, len(executables))
            if mapping.executable == len(executables):
                executables.append(ids)
        self._batch.mappings.append(mapping)
        self._frames.executable_of_mapping.append(mapping.executable + 1)
        self._mapping_of.items[index] = len(self._batch.mappings)
