"""What a backend would see of the example capture, judged by its expected frames."""

import gzip
import json
from collections import Counter

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples import demo_capture


def samples_by_process(messages):
    """Counted by executable name, whether that attribute is indexed or inline."""
    counts = Counter()
    for batch in map(ProfilesData.FromString, messages):
        strings = batch.dictionary.string_table
        for resource in batch.resource_profiles:
            attributes = {
                pair.key or strings[pair.key_strindex]: pair.value.string_value
                or strings[pair.value.string_value_strindex]
                for pair in resource.resource.attributes
            }
            profiles = (profile for scope in resource.scope_profiles for profile in scope.profiles)
            counts[attributes.get("process.executable.name")] += sum(len(profile.samples) for profile in profiles)
    return counts


def assert_names_intact(messages):
    with gzip.open(demo_capture.DIRECTORY / "expected.jsonl.gz") as lines:
        expected = {
            (row["executable"], int(row["address"], 16)): row for row in map(json.loads, lines) if row["frames"]
        }
    right = set()
    for dictionary in (ProfilesData.FromString(message).dictionary for message in messages):
        strings = dictionary.string_table
        for location in dictionary.location_table:
            key = strings[dictionary.mapping_table[location.mapping_index].filename_strindex], location.address
            names = [
                strings[dictionary.function_table[line.function_index].system_name_strindex] for line in location.lines
            ]
            if key in expected and _agree(names, [line.line for line in location.lines], expected[key]):
                right.add(key)
    for executable, total in Counter(executable for executable, _ in expected).items():
        assert sum(name == executable for name, _ in right) >= 0.99 * total, executable
    assert samples_by_process(messages) == samples_by_process(demo_capture.batches())


def _agree(names, lines, row):
    """The expected names are a symbol table's, which marks Go's assembly functions with .abi0."""
    same_lines = lines == [line for _, _, line in row["frames"]]
    return same_lines and all(
        name in (frame[0].removesuffix(".abi0"), *row["aliases"])
        for name, frame in zip(names, row["frames"], strict=True)
    )


def is_drained(kafka, group, topic):
    return sum(kafka.committed(group, topic).values()) == sum(kafka.end_offsets(topic).values())
