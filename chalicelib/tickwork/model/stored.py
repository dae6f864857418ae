"""What every stored record has, and how a field says which format can read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

T = TypeVar("T")

# The highest format that this release reads. An item is written in the lowest format that can read it.
FORMAT = 2

# Where a field is kept: in a format 2 body, in the notes beside the body, or as an attribute of its own.
Keeping = Literal["format 2", "note", "attribute"]


def _kept(keeping: Keeping, default: T, **options: Any) -> T:
    return field(default=default, metadata={"keeping": keeping}, **options)


def since_format_2(default: T) -> T:
    """A field that a reader must not ignore. An item in which it isn't the default is written in format 2."""
    return _kept("format 2", default)


def note(default: T) -> T:
    """An advisory field of an item. It is kept beside the body, where format 1 readers ignore it and may drop it."""
    return _kept("note", default)


def attribute(default: T) -> T:
    """A field that is kept outside the body, as an attribute of the item."""
    return _kept("attribute", default)


if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(record: T, /, **changes: Any) -> T:
        """`dataclasses.replace` in a tenth of the time, for a record with no `__post_init__` and nothing cached."""
        changed = object.__new__(type(record))
        changed.__dict__.update(record.__dict__, **changes)
        if len(changed.__dict__) > len(record.__dict__):
            raise TypeError(f"{type(record).__name__} has no field {min(changes.keys() - record.__dict__.keys())!r}")
        return changed


class Refused(Exception):
    """A change of state was asked of a record whose state doesn't allow it."""


def require(allowed: object) -> None:
    """Opens each change of state, by saying which states it may start from."""
    if not allowed:
        raise Refused


@dataclass(frozen=True, kw_only=True)
class Extensible:
    """A record, or a part of one, that keeps the fields that a later release added, so as to write them back."""

    unknown: Mapping[str, Any] | None = _kept("attribute", None, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Stored(Extensible):
    """A record that is an item of the table."""

    # The version that was read, or None for an item that wasn't there. Every write is on condition of it.
    version: str | None = attribute(None)
    # Why the item was set aside, if it was.
    fault: str | None = attribute(None)
    # The notes and the attributes that a later release added.
    unknown_notes: Mapping[str, Any] | None = _kept("attribute", None, compare=False, repr=False)
    unknown_attributes: Mapping[str, Any] | None = _kept("attribute", None, compare=False, repr=False)
