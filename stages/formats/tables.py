"""An OTLP batch that is being converted from another format, with each string and attribute stored once."""

from collections.abc import Mapping

from stages.formats.merged import Numbering
from stages.otlp.messages import Current

Value = bytes | int | tuple[bytes | int, ...]


def any_value(value: Value) -> dict[str, object]:
    if isinstance(value, tuple):
        return {"array_value": {"values": list(map(any_value, value))}}
    return {{bool: "bool_value", int: "int_value", bytes: "string_value"}[type(value)]: value}


class Tables:
    """The caller fills the other tables. All but the stacks already have their entry 0."""

    def __init__(self) -> None:
        self.batch, self.strings = Current(), Numbering(b"")
        self.attributes: Numbering[tuple[bytes, Value, bytes]] = Numbering((b"", b"", b""))  # key, value and unit
        for table in ("mapping", "location", "function", "link", "attribute"):
            getattr(self.batch.dictionary, f"{table}_table").add()

    def given(self, values: Mapping[str, Value]) -> list[int]:
        """An attribute for each value that is not false or empty."""
        return [self.attributes[key.encode(), value, b""] for key, value in values.items() if value]

    def finish(self) -> bytes:
        dictionary = self.batch.dictionary
        for key, value, unit in list(self.attributes)[1:]:
            dictionary.attribute_table.add(
                key_strindex=self.strings[key], value=any_value(value), unit_strindex=self.strings[unit]
            )
        dictionary.string_table.extend(self.strings)
        return bytes(self.batch.SerializeToString())
