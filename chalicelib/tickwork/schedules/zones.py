"""Time zones by name, from the tzdata package, so that every machine has the same rules."""

from datetime import UTC, tzinfo
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

from tickwork.errors import ScheduleError


class _ShippedZone(ZoneInfo):
    def __reduce__(self) -> tuple[Any, ...]:
        # A plain ZoneInfo read from a file makes its datetimes impossible to pickle or deep-copy.
        return load_zone, (self.key,)

    def __repr__(self) -> str:
        return f"ZoneInfo({self.key!r})"


def load_zone(name: str | tzinfo) -> ZoneInfo:
    """The zone with this IANA name, in any letter case. Its `key` is the proper spelling."""
    key = "UTC" if name is UTC else getattr(name, "key", name)
    if not isinstance(key, str):
        raise ScheduleError(f"{name!r:.80} isn't a time zone. Give an IANA name, such as 'Europe/Berlin'.")
    return _find(key)


@lru_cache(maxsize=1024)
def _find(name: str) -> ZoneInfo:
    wanted = _lookup_key(name)
    if wanted not in _keys():
        raise ScheduleError(f"{name!r:.80} isn't a time zone. {zone_advice(name)}")
    return _load(_keys()[wanted])


@cache
def _load(key: str) -> ZoneInfo:
    with files("tzdata").joinpath(f"zoneinfo/{key}").open("rb") as file:
        return _ShippedZone.from_file(file, key=key)


@cache
def _keys() -> dict[str, str]:
    return {key.lower(): key for key in files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()}


def _lookup_key(name: str) -> str:
    return "/".join("_".join(part.split()) for part in name.lower().split("/"))


def is_zone_or_city(name: str) -> bool:
    """Returns whether this is a zone's name, or the last part of one."""
    return _lookup_key(name).rpartition("/")[2] in _last_parts()


@cache
def _last_parts() -> frozenset[str]:
    return frozenset(key.rpartition("/")[2] for key in _keys())


def zone_advice(name: str) -> str:
    """Returns a sentence on what to write for an unknown zone. It doesn't quote `name`."""
    wanted = _lookup_key(name)[:80]
    # The nearest spelling to an offset or an abbreviation is usually a zone hours away.
    if len(wanted) > 3 and not any(character.isdigit() for character in wanted):
        cities = {lower.rpartition("/")[2]: key for lower, key in _keys().items() if "/" in key}
        for word, known in ((wanted.rpartition("/")[2], cities), (wanted, _keys())):
            if close := get_close_matches(word, known, n=1, cutoff=0.8):
                return f"Did you mean {known[close[0]]!r}?"
    return "Give an IANA name, such as 'Europe/Berlin' or 'UTC'."
