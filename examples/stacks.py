"""Prints a stack of a batch before and after naming."""

from pathlib import PurePosixPath

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from symbolizer.index.short_names import shorten

_MOST_LINES = 14


def print_best_stack(raw, named):
    """Chooses the stack that gained most, of those that fit a screen."""
    were, are = stacks_of(raw), stacks_of(named)
    stacks = [(were[addresses], lines) for addresses, lines in are.items()]
    before, after = max((pair for pair in stacks if len(pair[1]) <= _MOST_LINES), key=gain)
    print("Before:", *before, "After:", *after, sep="\n")


def stacks_of(messages):
    """By their addresses, since the parts of a batch have dictionaries of their own."""
    return {
        tuple(dictionary.location_table[index].address for index in stack.location_indices): describe(dictionary, stack)
        for dictionary in (ProfilesData.FromString(message).dictionary for message in messages)
        for stack in dictionary.stack_table
    }


def gain(pair):
    """Bare addresses that were named, times the lines that were added."""
    before, after = pair
    return sum("+0x" in line for line in set(before) - set(after)) * (len(after) - len(before))


def describe(dictionary, stack):
    strings, lines = dictionary.string_table, []
    for location in (dictionary.location_table[index] for index in stack.location_indices):
        if not location.lines:
            lines.append(
                f"  {strings[dictionary.mapping_table[location.mapping_index].filename_strindex]}+{location.address:#x}"
            )
        for depth, line in enumerate(location.lines, 1):
            function = dictionary.function_table[line.function_index]
            name = shorten(strings[function.name_strindex].encode(), strings[function.system_name_strindex].encode())
            place = f"  {PurePosixPath(strings[function.filename_strindex]).name}:{line.line}" if line.line else ""
            lines.append(f"  {name.decode()}{place}{'  (inlined)' * (depth < len(location.lines))}")
    return lines
