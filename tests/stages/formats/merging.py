from stages.formats.merged import Merged
from stages.otlp.messages import Current


def merge(*messages, with_labels=True):
    merged = Merged(with_labels=with_labels)
    for message in messages:
        merged.add(message)
    return merged


def sampled_at(hertz, message):
    """The same samples, from a profiler of CPU time with this rate."""
    data = Current.FromString(message)
    strings = data.dictionary.string_table
    strings.extend([b"cpu", b"nanoseconds"])
    for resource in data.resource_profiles:
        for profile in resource.scope_profiles[0].profiles:
            profile.period, profile.duration_nano = 10**9 // hertz, 4 * 10**9
            profile.period_type.type_strindex, profile.period_type.unit_strindex = len(strings) - 2, len(strings) - 1
    return data.SerializeToString()
