"""A table that is filled by looking things up in it."""

from typing import TypeVar

T = TypeVar("T")


class Numbering(dict[T, int]):
    """Gives each distinct key the next index. Iterating gives the keys in the order of their indices."""

    def __init__(self, *first: T) -> None:
        super().__init__({key: index for index, key in enumerate(first)})

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]
