"""What a batch says apart from symbols, read with the generated classes."""

from collections import Counter

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from tests.support.batches import Builder


def samples(message):
    """Each sample, in a form that does not depend on the dictionary's numbering."""
    batch = ProfilesData.FromString(message)
    tables, strings = batch.dictionary, batch.dictionary.string_table
    files = [strings[mapping.filename_strindex] for mapping in tables.mapping_table]
    places = [(files[location.mapping_index], location.address) for location in tables.location_table]
    keys = [strings[attribute.key_strindex] for attribute in tables.attribute_table]
    return Counter(
        (
            profile.time_unix_nano,
            tuple(places[index] for index in tables.stack_table[sample.stack_index].location_indices),
            tuple(keys[index] for index in sample.attribute_indices),
            tuple(sample.values),
            tuple(sample.timestamps_unix_nano),
        )
        for resource in batch.resource_profiles
        for scope in resource.scope_profiles
        for profile in scope.profiles
        for sample in profile.samples
    )


def function_names(message):
    """Of the functions that some location is in."""
    tables = ProfilesData.FromString(message).dictionary
    used = {line.function_index for location in tables.location_table for line in location.lines}
    return {tables.string_table[tables.function_table[index].name_strindex] for index in used}


def host_batch(processes, attributes=None):
    """A process for each {mark: the GNU ids of the executables that it runs in}. Its one sample carries the mark."""
    batch = Builder()
    managed = batch.location(0, 1, "jvm")
    for mark, ids in processes.items():
        batch.process([managed, *(batch.location(batch.mapping(gnu=gnu), 0x1000) for gnu in ids)], attributes or {})
        batch.data.resource_profiles[-1].scope_profiles[0].profiles[0].samples[0].values[:] = [mark + 1]
    return batch.bytes()


def marks(message):
    """Those of the samples of a `host_batch`, or of a part of one."""
    return [values[0] - 1 for *_, values, _ in samples(message).elements()]
