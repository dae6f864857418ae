"""The days off of a country, a subdivision or a market, from the `holidays` package, which is imported on first use."""

import re
import threading
import warnings
from datetime import date
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any

from tickwork.errors import ScheduleError

# Some holidays come from tables of lunar dates, and the package goes on without them once a table ends. So a year
# isn't covered if several holidays that each of these years has are missing from it and from the years after it.
_REFERENCE_YEARS = (2024, 2025, 2026)
_SEVERAL, _YEARS_AFTER = 3, 7
# Catching warnings changes the state of the whole process.
_LOADING = threading.Lock()


class UncoveredYear(ScheduleError):
    """A calendar was asked about a year whose holidays the package doesn't have."""

    def __init__(self, message: str, year: int = 0) -> None:
        super().__init__(message)
        self.year = year


@cache
def version() -> str:
    """Returns the version of the package without importing it, or nothing if it isn't installed."""
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name="holidays")), "")


def read_code(code: object) -> str:
    """Returns a code in the package's own spelling, or raises `ScheduleError` with a suggestion."""
    if not isinstance(code, str) or not 0 < len(code.strip()) <= 80:
        raise ScheduleError(f"the calendar's code is {code!r:.80}. Give one such as 'US', 'GB-ENG' or 'NYSE'.")
    return _read_code(code.strip())


@lru_cache(maxsize=1024)
def _read_code(code: str) -> str:
    entity, _, subdivision = re.sub(r"\s*[-_/]\s*", "-", code.upper(), count=1).partition("-")
    if _entities().get(entity) != entity:
        name = re.sub(r"[\W_]", "", code.upper())
        close = [name] if name in _entities() else get_close_matches(entity, _entities(), n=3, cutoff=0.5)
        # Among codes this short, the same letters in another order are the likeliest slip.
        close = [each for each in _entities() if sorted(each) == sorted(entity)] or close
        raise _unknown(code, [_entities()[name] for name in close], "Give one such as 'US', 'GB-ENG' or 'NYSE'.")
    if not subdivision:
        return entity
    kind = getattr(_package(), entity)
    known = {name.upper(): name for name in kind.subdivisions}
    known |= {alias.upper(): name for alias, name in kind.subdivisions_aliases.items()}
    if subdivision not in known:
        close = [f"{entity}-{known[name]}" for name in get_close_matches(subdivision, known, n=3)]
        raise _unknown(code, close, f"The subdivisions of {entity} are: {', '.join(kind.subdivisions) or 'none'}.")
    return f"{entity}-{known[subdivision]}"


def _unknown(code: str, close: list[str], otherwise: str) -> ScheduleError:
    advice = f"Did you mean {' or '.join(map(repr, dict.fromkeys(close)))}?" if close else otherwise
    return ScheduleError(f"{code!r} isn't a calendar's code. {advice}")


def _package() -> Any:
    try:
        import holidays.registry
    except ImportError:
        raise ScheduleError(
            "a calendar with a code needs the holidays package. Install tickwork[calendars], "
            "and add holidays to requirements.txt so that it is deployed."
        ) from None
    return holidays


@cache
def _entities() -> dict[str, str]:
    """Each country's and market's codes, to themselves, and its name, to its first code."""
    registry = _package().registry
    entities: dict[str, str] = {}
    for name, *codes in (*registry.COUNTRIES.values(), *registry.FINANCIAL.values()):
        entities |= {name.upper(): codes[0]} | {code: code for code in codes if code.isupper()}
    return entities


@lru_cache(maxsize=512)
def _load(code: str, year: int) -> tuple[Any, bool]:
    """The package's holidays of one year, and whether it says that it has them all."""
    entity, _, subdivision = code.partition("-")
    with _LOADING, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        found = getattr(_package(), entity)(subdiv=subdivision or None, years=year, expand=False)
    in_range = found.start_year <= year <= found.end_year
    return found, in_range and not any(warning.category is UserWarning for warning in warned)


def _names(code: str, year: int) -> set[str]:
    """Without remarks in brackets, such as "(estimated)"."""
    found = _load(code, year)[0]
    return {re.split(r" ?[(\uff08]", name)[0] for day in found for name in found.get_list(day)}


def _is_covered(code: str, year: int) -> bool:
    found, complete = _load(code, year)
    # The last few years have too few after them to judge by, so they share the verdict of the one before.
    year = min(year, found.end_year - _YEARS_AFTER)
    if not complete or year <= _REFERENCE_YEARS[-1]:
        return complete
    missing = set.intersection(*(_names(code, each) for each in _REFERENCE_YEARS))
    for later in range(year, year + _YEARS_AFTER + 1):
        missing -= _names(code, later)
        if len(missing) < _SEVERAL:
            return True
    return False


@lru_cache(maxsize=4096)
def days_off(code: str, year: int) -> frozenset[date]:
    """Returns a year's holidays and weekend days, less those that are worked to make up for a holiday.

    Raises:
        UncoveredYear: The package lacks that year's holidays, or some of them.
    """
    if not _is_covered(code, year):
        raise UncoveredYear(
            f"the calendar {code!r} isn't known for {year}: holidays {version()} doesn't cover that year. "
            "Upgrade the package, or list the days yourself with Calendar(closed=[...]).",
            year,
        )
    found = _load(code, year)[0]
    # The day that makes up for a holiday near the new year is listed under the holiday's year.
    made_up = {day for near in (year - 1, year + 1) for day in _load(code, near)[0].weekend_workdays}
    days = map(date.fromordinal, range(date(year, 1, 1).toordinal(), date(year + 1, 1, 1).toordinal()))
    return frozenset(day for day in days if not found.is_working_day(day) and day not in made_up)


@lru_cache(maxsize=1024)
def weekdays_never_worked(code: str) -> frozenset[int]:
    """Returns the weekend's days, with Monday as 0; or none if some are worked to make up for holidays."""
    years = [_load(code, year)[0] for year in _REFERENCE_YEARS]
    week = [date(_REFERENCE_YEARS[-1], 12, day) for day in range(1, 8)]
    worked = any(found.weekend_workdays for found in years)
    return frozenset(() if worked else (day.weekday() for day in week if years[-1].is_weekend(day)))
