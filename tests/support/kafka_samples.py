"""What a batch says apart from symbols, read with the generated classes and none of our code."""

from collections import Counter

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData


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
