"""Whether a value that was read back is the one that was sent. `==` alone would let 1 pass for Decimal("1.0")."""

from collections import deque
from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from tickwork.model.conversion.annotations import field_names, is_model, is_record
from tickwork.model.values import a_kind

_JSON_TYPES = (str, int, float, list, dict)


def difference(sent: Any, arriving: Any, what: str, *, exactly: bool = True) -> str | None:
    """Says where the two first differ, if they do. Unless `exactly`, a value's JSON form may stand for it."""
    if type(sent) is not type(arriving) and not _is_plain_subclass(sent, arriving):
        if not exactly and (type(sent) in _JSON_TYPES or type(arriving) in _JSON_TYPES or sent == arriving):
            return None
        return f"{what} is {a_kind(type(sent))}, but would arrive as {a_kind(type(arriving))}"
    parts, arriving_parts = _parts(sent), _parts(arriving)
    if parts is None or arriving_parts is None:
        return None if _essence(sent) == _essence(arriving) else f"{what} would arrive with another value"
    if len(parts) != len(arriving_parts):
        return f"{what} would arrive with other members"
    found = (
        difference(part, other, what + step, exactly=exactly)
        for (step, part), (_, other) in zip(parts, arriving_parts, strict=True)
    )
    return next(filter(None, found), None)


def _is_plain_subclass(sent: Any, arriving: Any) -> bool:
    """Such as a defaultdict, or a framework's own kind of string. It counts as plain JSON."""
    return type(arriving) in _JSON_TYPES and isinstance(sent, type(arriving)) and not isinstance(sent, Enum | bool)


def _parts(value: Any) -> list[tuple[str, Any]] | None:
    """A container's members, each with the way to it. None for any other value."""
    kind = type(value)
    if is_model(kind):
        fields = {**{name: getattr(value, name) for name in kind.model_fields}, **(value.model_extra or {})}
        return _attributes(sorted({**fields, **(value.__pydantic_private__ or {})}.items()))
    if isinstance(value, Enum):
        return None
    if is_record(kind):
        return _attributes((name, getattr(value, name, None)) for name in field_names(kind))
    if isinstance(value, dict):
        return [part for key, member in value.items() for part in (("'s key", key), (f"[{key!r:.40}]", member))]
    if isinstance(value, set | frozenset):
        return [("'s member", member) for member in sorted(value, key=_order)]
    if isinstance(value, list | tuple | deque):
        return [(f"[{at}]", member) for at, member in enumerate(value)]
    return None


def _attributes(named: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [(f".{name}", value) for name, value in named]


def _order(member: Any) -> str:
    """Puts the members of two equal sets in the same order."""
    if (parts := _parts(member)) is not None:
        return str([_order(part) for _, part in parts])
    return str(_essence(member))


def _essence(value: Any) -> Any:
    if isinstance(value, datetime | time):
        return value.isoformat(), value.tzinfo is None
    return str(value) if isinstance(value, Decimal) else value
