"""Frozen records to JSON and back, checked against their annotations. Defaults are left out."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeVar

_Record = TypeVar("_Record")
_Reader = Callable[[Any], Any]

# The table keeps these as attributes of their own.
_BESIDE_THE_BODY = ("version", "fault")


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(kind)
        if field.name not in _BESIDE_THE_BODY
    }


def _fields(record: Any) -> dict[str, Any]:
    kind: type = type(record)
    return {name: value for name, default in _defaults(kind).items() if (value := getattr(record, name)) != default}


encode: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), default=_fields).encode


def decode(kind: type[_Record], text: str, **beside: Any) -> _Record:
    """Raises ValueError, naming the field, if the text isn't such a record."""
    found = json.loads(text)
    record: _Record = _reader(typing.cast(type, kind))({**found, **beside} if isinstance(found, dict) else found)
    return record


def _expect(value: Any, fits: bool) -> Any:
    if not fits:
        raise ValueError(f"unexpected {type(value).__name__}")
    return value


@cache
def _reader(kind: Any) -> _Reader:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if origin is Literal:
        return lambda value: _expect(value, value in members)
    if origin in (types.UnionType, typing.Union):
        present = tuple(member for member in members if member is not types.NoneType)
        read = _reader(present[0] if len(present) == 1 else present)
        return lambda value: None if value is None and types.NoneType in members else read(value)
    if origin is tuple:
        read = _reader(members[0])
        return lambda value: tuple(map(read, _expect(value, isinstance(value, list))))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _record_reader(kind)
    return lambda value: _expect(value, isinstance(value, origin or kind))


def _record_reader(kind: type) -> _Reader:
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}

    def read(found: Any) -> Any:
        values = {}
        for name, value in _expect(found, isinstance(found, dict)).items():
            if name not in readers:
                raise ValueError(f"unknown field {name!r:.40}")
            try:
                values[name] = readers[name](value)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        try:
            return kind(**values)
        except TypeError as error:
            raise ValueError(str(error)) from None

    return read
