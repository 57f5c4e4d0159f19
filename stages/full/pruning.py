"""Gives a batch a dictionary of only the entries that it uses."""

from collections.abc import Iterable, Sequence
from typing import Any

from stages.full.attributes import nested, owners_of_attributes
from stages.full.decoder import profiles_of


class _Renumbering(dict[int, int]):
    """From old indices of one table to new ones, which are given out on first use. Entry 0 stays entry 0."""

    def __init__(self, table: Sequence[Any]) -> None:
        super().__init__({0: 0} if table else {})
        self._table = table

    def __missing__(self, index: int) -> int:
        if not 0 <= index < len(self._table):
            return index  # the table only shrinks, so this still dangles, and gains no other entry's meaning
        self[index] = len(self)
        return self[index]

    def apply(self, indices: Any) -> None:
        if indices:
            indices[:] = map(self.__getitem__, indices[:])

    def copy_used(self, target: Any) -> Any:
        target.extend([self._table[index] for index in self])
        return target


def give_dictionary(batch: Any, source: Any) -> None:
    """`batch` has no dictionary yet, and its indices refer to `source`."""
    _Pruner(source).fill(batch)


class _Pruner:
    def __init__(self, source: Any) -> None:
        self._stacks = _Renumbering(source.stack_table)
        self._links = _Renumbering(source.link_table)
        self._locations = _Renumbering(source.location_table)
        self._mappings = _Renumbering(source.mapping_table)
        self._functions = _Renumbering(source.function_table)
        self._attributes = _Renumbering(source.attribute_table)
        self._strings = _Renumbering(source.string_table)

    def fill(self, batch: Any) -> None:
        """Each table is copied after everything that can refer to it."""
        for owner in owners_of_attributes(batch):
            self._keys(owner.attributes)
            for pair in owner.attributes:
                self._value(pair.value)
        for _, profile in profiles_of(batch):
            self._profile(profile)
        target = batch.dictionary
        target.SetInParent()
        self._links.copy_used(target.link_table)
        for stack in self._stacks.copy_used(target.stack_table):
            self._locations.apply(stack.location_indices)
        for location in self._locations.copy_used(target.location_table):
            location.mapping_index = self._mappings[location.mapping_index]
            self._attributes.apply(location.attribute_indices)
            for line in location.lines:
                line.function_index = self._functions[line.function_index]
        for function in self._functions.copy_used(target.function_table):
            self._texts(function, "name_strindex", "system_name_strindex", "filename_strindex")
        for mapping in self._mappings.copy_used(target.mapping_table):
            self._texts(mapping, "filename_strindex")
            self._attributes.apply(mapping.attribute_indices)
        for attribute in self._attributes.copy_used(target.attribute_table):
            self._texts(attribute, "key_strindex", "unit_strindex")
            self._value(attribute.value)
        self._strings.copy_used(target.string_table)

    def _profile(self, profile: Any) -> None:
        for value_type in (profile.sample_type, profile.period_type):
            self._texts(value_type, "type_strindex", "unit_strindex")
        self._strings.apply(getattr(profile, "comment_strindices", None))  # OTLP 1.8 only
        self._attributes.apply(profile.attribute_indices)
        for sample in profile.samples:
            sample.stack_index = self._stacks[sample.stack_index]
            sample.link_index = self._links[sample.link_index]
            self._attributes.apply(sample.attribute_indices)

    def _keys(self, pairs: Iterable[Any]) -> None:
        for pair in pairs:
            self._texts(pair, "key_strindex")

    def _value(self, outermost: Any) -> None:
        for value in nested(outermost):
            self._texts(value, "string_value_strindex")
            self._keys(value.kvlist_value.values)

    def _texts(self, message: Any, *names: str) -> None:
        for name in names:
            if index := getattr(message, name):  # assigning a zero would make an absent message present
                setattr(message, name, self._strings[index])
