"""Whether a value that was read back is the one that was sent. `==` alone would let 1 pass for Decimal("1.0")."""

from collections import deque
from collections.abc import Callable
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from tickwork.model.conversion.annotations import field_names, is_model, is_record
from tickwork.model.values import a_kind

Parts = list[tuple[str, Any]]

_JSON_TYPES = (str, int, float, list, dict)


def difference(sent: Any, arriving: Any, what: str, *, exactly: bool = True) -> str | None:
    """Says where the two first differ, if they do. Unless `exactly`, a value's JSON form may stand for it."""
    kind: Any = type(sent)
    if kind is int and type(arriving) is float and sent == arriving:
        return None  # pydantic does this to a default such as `rate: float = 0`.
    if kind is not type(arriving) and not _is_plain_subclass(sent, arriving):
        if not exactly and (kind in _JSON_TYPES or type(arriving) in _JSON_TYPES or sent == arriving):
            return None
        return f"{what} is {a_kind(kind)}, but would arrive as {a_kind(type(arriving))}"
    if (split := _splitter(kind)) is None:
        return None if _essence(sent) == _essence(arriving) else f"{what} would arrive with another value"
    parts, arriving_parts = split(sent), split(arriving)
    if len(parts) != len(arriving_parts):
        return f"{what} would arrive with other members"
    for (step, part), (_, other) in zip(parts, arriving_parts, strict=True):
        if part is not other and (found := difference(part, other, step, exactly=exactly)):
            return what + found
    return None


def _is_plain_subclass(sent: Any, arriving: Any) -> bool:
    """Such as a defaultdict, or a framework's own kind of string. It counts as plain JSON."""
    return type(arriving) in _JSON_TYPES and isinstance(sent, type(arriving)) and not isinstance(sent, Enum | bool)


@lru_cache(maxsize=4096)
def _splitter(kind: Any) -> Callable[[Any], Parts] | None:
    """For a container's type, a function that gives the members, each with the way to it."""
    if is_model(kind):
        return _model_parts
    if issubclass(kind, Enum):
        return None
    if is_record(kind):
        steps = [(f".{name}", name) for name in field_names(kind)]
        return lambda record: [(step, getattr(record, name, None)) for step, name in steps]
    if issubclass(kind, dict):
        return _dict_parts
    if issubclass(kind, set | frozenset):
        return lambda members: [("'s member", member) for member in sorted(members, key=_order)]
    if issubclass(kind, list | tuple | deque):
        return lambda members: [(f"[{at}]", member) for at, member in enumerate(members)]
    return None


def _dict_parts(mapping: dict[Any, Any]) -> Parts:
    return [part for key, member in mapping.items() for part in (("'s key", key), (f"[{key!r:.40}]", member))]


def _model_parts(model: Any) -> Parts:
    fields = {name: getattr(model, name) for name in type(model).model_fields}
    others = {**(model.model_extra or {}), **(model.__pydantic_private__ or {})}
    return [(f".{name}", value) for name, value in (*fields.items(), *sorted(others.items()))]


def _order(member: Any) -> str:
    """Puts the members of two equal sets in the same order."""
    split = _splitter(member.__class__)
    return str([_order(part) for _, part in split(member)] if split else _essence(member))


def _essence(value: Any) -> Any:
    if isinstance(value, datetime | time):
        return value.replace(tzinfo=None), value.utcoffset(), value.tzinfo is None
    return str(value) if isinstance(value, Decimal) else value
