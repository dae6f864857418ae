"""Python types as JSON Schema. Requests are checked against the schemas that the OpenAPI document shows."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta, tzinfo
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tickwork.errors import DefinitionError
from tickwork.schedules import Calendar
from tickwork.schedules.calendars import OffDays

Schema = dict[str, Any]

_DATES = {"type": "array", "items": {"type": "string", "format": "date"}}
_SCALARS: dict[object, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    datetime: {"type": "string", "format": "date-time"},
    timedelta: {"type": "number", "description": "Seconds."},
    Calendar: {
        "type": "object",
        "properties": {
            "code": {"type": ["string", "null"]},
            "off_days": {"type": "string", "enum": list(get_args(OffDays))},
            "shift": {"type": "integer"},
            "closed": _DATES,
            "open": _DATES,
            "complete_through": {"type": ["integer", "null"]},
        },
    },
}
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    "null": ((NoneType,), "null"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "string": ((str,), "text"),
    "array": ((list,), "a list"),
    "object": ((dict,), "an object"),
}


def schema_of(kind: Any, records: dict[str, Schema]) -> Schema:
    """A record is referred to by name, and its own schema is added to `records`."""
    origin, members = get_origin(kind), get_args(kind)
    if kind in _SCALARS:
        return dict(_SCALARS[kind])
    if origin in (Union, UnionType):
        return {"anyOf": [schema_of(member, records) for member in members]}
    if origin is Literal:
        return {"type": "string", "enum": list(members)}
    if origin is not None and issubclass(origin, Mapping):
        return {"type": "object"}
    if origin is not None and issubclass(origin, Collection):
        return {"type": "array", "items": schema_of(members[0], records)}
    if issubclass(kind, Enum):
        return {"type": "string", "enum": [member.value for member in kind]}
    if not (isinstance(kind, type) and is_dataclass(kind)):
        raise TypeError(f"{kind!r} has no JSON form.")
    if kind.__name__ not in records:
        hints = get_type_hints(kind)
        shown = {each.name: schema_of(hints[each.name], records) for each in fields(kind) if each.repr}
        records[kind.__name__] = {"type": "object", "properties": shown, "required": list(shown)}
    return {"$ref": f"#/components/schemas/{kind.__name__}"}


def _choices(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def from_query(name: str, texts: list[str], schema: Schema) -> Any:
    """The JSON value that a query parameter stands for."""
    kinds = {choice.get("type") for choice in _choices(schema)}
    if "array" in kinds:
        return texts
    if len(texts) > 1:
        raise DefinitionError(f"{name} is given {len(texts)} times. Give it once.")
    text = texts[0]
    if "boolean" in kinds:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.strip().lower(), text)
    return int(text) if "integer" in kinds and text.isdecimal() and len(text) < 19 else text


def checked(name: str, value: Any, schema: Schema) -> Any:
    """The value as its handler takes it. What is inside a list or an object is the scheduler's to check."""
    if not schema:
        return value
    choices = _choices(schema)
    for choice in choices:
        if type(value) in _KINDS[choice["type"]][0] and value in choice.get("enum", [value]):
            return read_time(name, value) if choice.get("format") == "date-time" else value
    wanted = dict.fromkeys(_in_words(choice) for choice in choices if choice["type"] != "null")
    raise DefinitionError(f"{name} is {value!r:.80}. Use {' or '.join(wanted)}.")


def _in_words(schema: Schema) -> str:
    return f"one of {', '.join(schema['enum'])}" if "enum" in schema else _KINDS[schema["type"]][1]


def read_time(name: str, text: str, zone: tzinfo | None = None) -> datetime:
    """ISO 8601 as an instant. Text without an offset is in `zone`, or is refused if there is none."""
    with suppress(ValueError):
        instant = datetime.fromisoformat(text)
        if instant.tzinfo or zone:
            return instant.replace(tzinfo=instant.tzinfo or zone)
    plus = " In a URL, write + as %2B." if " " in text else ""
    raise DefinitionError(f"{name} is {text!r:.80}. Use ISO 8601 with a zone: '2027-03-14T09:00:00Z'.{plus}")
