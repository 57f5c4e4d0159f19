"""The JSON Schema and the reference of keys, both made from the sections' types.

`python -m tests.pipeline.config.generated` writes them again.
"""

import ast
import inspect
import json
import re
from enum import Enum
from functools import cache
from itertools import pairwise
from typing import Literal, get_args, get_origin

from pydantic import SecretStr

from pipeline.config.base import Section
from pipeline.config.document import alternatives, item_of, section_of
from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.config.otlp import ListenerConfig, OtlpExporterConfig
from pipeline.config.root import Config, ExportersConfig, ReceiversConfig
from pipeline.config.tls import ClientTlsConfig, ServerTlsConfig, TlsConfig
from tests.support.tools import ROOT

SCHEMA, PAGE = ROOT / "configs" / "config.schema.json", ROOT / "docs" / "configuration.md"
_TABLES = re.compile(r"(<!-- Written by [^\n]*\n).*?(<!-- End. -->)", re.DOTALL)
_HEADINGS = "| Key | Default | Meaning |", "|---|---|---|"
MOST_USED = (
    "receivers.kafka.brokers",
    "receivers.kafka.profiles.topics",
    "receivers.kafka.group_id",
    "receivers.kafka.tls",
    "receivers.kafka.auth.sasl",
    "receivers.otlp.protocols.grpc.endpoint",
    "symbolizer.sources[].directory.path",
    "symbolizer.sources[].store.url",
    "symbolizer.sources[].image.registries",
    "symbolizer.sources[].debuginfod.urls",
    "symbolizer.cache.directory",
    "symbolizer.placeholders",
    "exporters.kafka.brokers",
    "exporters.kafka.profiles.topic",
    "exporters.otlp_grpc.endpoint",
    "exporters.otlp_http.endpoint",
    "exporters.otlp_http.headers",
    "defer.kafka.topic",
    "dead_letter.kafka.topic",
    "telemetry.endpoint",
)
# Keys that several sections share are listed once.
SHARED = {
    KafkaClientConfig: "Kafka connections",
    ListenerConfig: "OTLP listeners",
    OtlpExporterConfig: "OTLP exporters",
    ClientTlsConfig: "TLS of a client",
    ServerTlsConfig: "TLS of a server",
    TlsConfig: "TLS of either side",
}


@cache
def meanings(section):
    """Each key's docstring. Pydantic can read these too, but every command would then start slower."""
    body = ast.parse(inspect.getsource(section)).body[0].body
    own = {
        key.target.id: " ".join(text.value.value.split())
        for key, text in pairwise(body)
        if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
    return own if section is Section else meanings(section.__base__) | own


def schema_text():
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Config.model_json_schema()
    schema["title"] = "otlp-symbolizer"
    sections = {section.__name__: section for section in all_sections(Config)}
    for name, definition in [("Config", schema), *schema["$defs"].items()]:
        if section := sections.get(name):
            for key, field in section.model_fields.items():
                definition["properties"][key] = _property(
                    definition["properties"][key], field, meanings(section).get(key, "")
                )
            if section.holds_components:
                named = definition["properties"].items()
                definition["patternProperties"] = {f"^{key}/": value for key, value in named}
    schema["$defs"]["Variable"] = {"description": "An environment variable.", "type": "string", "pattern": r"\$\{"}
    return json.dumps(schema, indent=1) + "\n"


def _property(schema, field, meaning):
    """An editor sees YAML's own guesses at types, and variables that are not yet substituted."""
    schema = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
    choices = [_as_typed(choice) for choice in schema.get("anyOf", [schema]) if choice != {"type": "null"}]
    default = default_of(field)
    description = meaning + (f" Default: {default}." if default else "")
    if (section := section_of(field.annotation)) and not section.is_off_without_keys:
        choices.append({"type": "null"})
    return {"description": description, "anyOf": [*choices, {"$ref": "#/$defs/Variable"}]}


def _as_typed(schema):
    schema = {key: value for key, value in schema.items() if key not in ("format", "writeOnly", "gt", "ge", "lt", "le")}
    if "enum" in schema:
        return {"enum": schema["enum"] + [float(v) for v in schema["enum"] if str(v).replace(".", "").isdigit()]}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _as_typed(schema[key])
    return schema | {"type": ["string", "number", "boolean"]} if schema.get("type") == "string" else schema


def all_sections(section):
    yield section
    for field in section.model_fields.values():
        if inner := section_of(field.annotation) or section_of(item_of(field.annotation)):
            yield from all_sections(inner)


def default_of(field):
    """As one would write it, or "" when there is none."""
    value = (
        None if field.is_required() or section_of(field.annotation) else field.get_default(call_default_factory=True)
    )
    if value is None or value in ("", [], {}, SecretStr("")):
        return ""
    if "parse_duration" in repr(field):
        return _with_unit(round(value * 1000), {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1})
    if "parse_byte_size" in repr(field):
        return _with_unit(value, {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "": 1})
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    return _as_written(value)


def _as_written(value):
    return str(value).lower() if isinstance(value, bool) else str(value.value if isinstance(value, Enum) else value)


def _with_unit(amount, units):
    return next(f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0) if amount else "0"


def _choices(field):
    for kind in alternatives(field.annotation):
        if get_origin(kind) is Literal:
            return f" One of {', '.join(f'`{_as_written(choice)}`' for choice in get_args(kind))}."
    return ""


def _link(section):
    return f"[{SHARED[section]}](#{SHARED[section].lower().replace(' ', '-')})"


def _shared_base(section):
    return next((base for base in section.__mro__[1:] if base in SHARED), None)


def _has_one_value(field):
    if inner := section_of(field.annotation):
        return all(map(_has_one_value, inner.model_fields.values()))
    return "only.<locals>" in repr(field) or get_args(field.annotation) == (-1, "all")


def _keys_with_one_value():
    found = {}
    for section in all_sections(Config):
        for name, field in section.model_fields.items():
            inner = section_of(field.annotation)
            for key, each in inner.model_fields.items() if inner else ():
                if _has_one_value(each) and not section_of(each.annotation):
                    is_shared = key in KafkaClientConfig.model_fields
                    found[key if is_shared else f"{name}.{key}"] = default_of(each)
    return ", ".join(f"`{key}` (`{value}`)" for key, value in sorted(found.items()))


def _row(key, section, name):
    field = section.model_fields[name]
    inner, meaning = section_of(field.annotation), meanings(section).get(name, "") + _choices(field)
    if inner in SHARED:
        meaning += f" See {_link(inner)}."
    elif inner and _shared_base(inner):
        meaning += f" It also takes the keys of {_link(_shared_base(inner))}."
    default = "required" if field.is_required() else f"`{default_of(field)}`" if default_of(field) else ""
    return f"| `{key}` | {default} | {meaning.strip()} |"


def _row_at(key):
    section, (*owners, name) = Config, key.replace("[]", "").split(".")
    for owner in owners:
        annotation = section.model_fields[owner].annotation
        section = section_of(annotation) or section_of(item_of(annotation))
    return _row(key, section, name)


def _rows(section, prefix=""):
    base = _shared_base(section)
    for name, field in section.model_fields.items():
        inherited = base and name in base.model_fields and name not in section.__annotations__
        if inherited or _has_one_value(field) or (section in SHARED and name not in meanings(section)):
            continue
        inner, items = section_of(field.annotation), section_of(item_of(field.annotation))
        yield _row(prefix + name, section, name)
        if (inner or items) and inner not in SHARED:
            yield from _rows(inner or items, f"{prefix}{name}{'[]' * bool(items)}.")


def _table(title, section, introduction):
    if base := _shared_base(section):
        introduction += f" It also takes the keys of {_link(base)}."
    lines = [
        f"### {title}",
        introduction.strip(),
        "\n".join([*_HEADINGS, *_rows(section)]),
    ]
    return "\n\n".join(filter(None, lines))


def page_text():
    tables = []
    for name, field in Config.model_fields.items():
        section = section_of(field.annotation)
        is_end = section in (ReceiversConfig, ExportersConfig)
        for key, each in section.model_fields.items() if is_end else [("", field)]:
            meaning = meanings(section)[key] if is_end else meanings(Config)[name]
            tables.append(_table(f"`{name}{'.' * is_end}{key}`", section_of(each.annotation), meaning))
    tables += [_table(title, section, "") for section, title in SHARED.items()]
    parts = iter(("\n".join([*_HEADINGS, *map(_row_at, MOST_USED)]), f"{_keys_with_one_value()}.", "\n\n".join(tables)))
    return _TABLES.sub(lambda marks: f"{marks[1]}\n{next(parts)}\n\n{marks[2]}", PAGE.read_text())


if __name__ == "__main__":
    SCHEMA.write_text(schema_text())
    PAGE.write_text(page_text())
