"""The four stages against a slow and obvious rewriter, built on the generated protobuf classes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from tests.support.batches import ID_KEY, Builder, frame, frames_of, make_index, rewrite, without_names

SIZE, MOVED = 16, 0x7F00_0000_0000
PROGRAMS = {
    "aa": {
        0x1000: [frame("main", 10, "main.c", 8)],
        0x1100: [frame("add", 3, "a.h", 1, "_Z3add"), frame("work", 21, "main.c", 20)],
        0x1200: [frame("memcpy")],
        0x1FF0: [frame("last")],
    },
    "bb": {
        0x1000: [frame("work", 22, "main.c", 20)],
        0x1100: [frame("x" * 200, 300, "é.c")] * 30,
        0x1FE0: [frame("end")],
    },
}
SENT = [frame("work", 4, "main.c", 20), frame("main"), frame("[app]", system_name=""), frame("theirs", 1, "a.c")]
locations = st.tuples(
    st.integers(0, 5),  # a mapping of `build`, or none
    st.sampled_from([0, 0xFFF, 0x1000, 0x100F, 0x1010, 0x1100, 0x1105, 0x1200, 0x1000 + 2**32, 2**63 | 2**55]),
    st.booleans(),  # whether the address is moved
    st.sampled_from(["native", "native", "go", None, "kernel", "jvm"]),
    st.lists(st.sampled_from(SENT), max_size=2),
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("oracle")
    return {ids: make_index(directory / ids, frames_at, SIZE) for ids, frames_at in PROGRAMS.items()}


def build(wanted):
    batch = Builder()
    for ids in ({"gnu": "aa"}, {"htlhash": "bb"}, {"gnu": "cc"}, {}):
        batch.mapping(**ids)
    batch.mapping("moved", MOVED + 0x1000, MOVED + 0x2000, 0x1000, gnu="aa")
    batch.process([batch.location(at, address + MOVED * is_moved, *rest) for at, address, is_moved, *rest in wanted])
    return batch.bytes()


def expected_frames(message, placeholders):
    tables = ProfilesData.FromString(message).dictionary

    def attributes(owner):
        entries = (tables.attribute_table[index] for index in owner.attribute_indices)
        return {tables.string_table[entry.key_strindex]: entry.value.string_value for entry in entries}

    def chain(ids, address):
        return next((frames for start, frames in PROGRAMS.get(ids, {}).items() if start <= address < start + SIZE), [])

    rows, other_builds = [], set()
    for location, sent in zip(tables.location_table, frames_of(message), strict=True):
        mapping, kind = tables.mapping_table[location.mapping_index], attributes(location).get("profile.frame.type")
        ids = "".join(value for key, value in attributes(mapping).items() if key.startswith(ID_KEY))
        address = location.address - MOVED * bool(mapping.memory_start)
        rows.append((location, sent, mapping, kind, ids, ours := chain(ids, address)))
        if kind == "go" and ours and len(sent) == 1 and (ids == "bb" or not sent[0].system_name):
            names = [one.name for one in ours + chain(ids, address + 1)]
            if sent[0].name not in (*names, "[app]"):
                other_builds.add(ids)

    for location, sent, mapping, kind, ids, answer in rows:
        in_kernel = location.address >> 63 and location.address >> 55 & 1
        if not (kind in ("native", "go") or (kind is None and (ids or location.address) and not in_kernel)):
            yield sent
            continue
        ours = [] if ids in other_builds else answer
        if not (ours or sent) and placeholders:
            ours = [frame(f"[{tables.string_table[mapping.filename_strindex] or 'unknown'}]", system_name="")]
        yield ours if is_better(ours, sent, kind) else sent


def is_better(ours, sent, kind):
    if len(ours) != 1 or len(sent) != 1:
        return len(ours) > len(sent)
    if sent[0].line:
        return kind == "go" and ours[0].line > 0
    return ours[0].line > 0 or sent[0].name.startswith("[")


@given(st.lists(locations, max_size=12), st.booleans())
@settings(max_examples=200)
def test_a_batch_is_rewritten_as_the_obvious_rewriter_says(programs, wanted, placeholders):
    message = build(wanted)
    output = rewrite(message, programs, placeholders=placeholders)
    assert frames_of(output) == list(expected_frames(message, placeholders))
    assert rewrite(output, programs, placeholders=placeholders) is output

    before, after = ProfilesData.FromString(message), ProfilesData.FromString(output)
    for name in ("string_table", "function_table"):
        old, new = list(getattr(before.dictionary, name)), list(getattr(after.dictionary, name))
        assert all(new.count(entry) == 1 for at, entry in enumerate(new) if old[at : at + 1] != [entry])
    assert without_names(after, before) == without_names(before, before)
