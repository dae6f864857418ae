"""A cron rule of any dialect, written as five fields that other programs read."""

from collections.abc import Sequence
from itertools import groupby

from tickwork.schedules.cron import Cron
from tickwork.schedules.fields import DAY, HOUR, LAST, MINUTE, MONTH, WEEKDAY, Field, MonthDay, WeekDay


def five_fields(cron: Cron) -> str | None:
    """Returns the rule's minutes, hours and days as unix cron with L, LW and #, or None if that can't say them."""
    days = cron.days
    if cron.years or any(day.number and (day.from_end or day.nearest_weekday) for day in days.of_month):
        return None
    # Unix cron needs both day fields to match if one of them starts with a star, and otherwise either.
    of_month, of_week = _month_days(days.of_month, not days.either), _week_days(days.of_week, not days.either)
    if not days.either and "*" not in (of_month[0], of_week[0]):
        return None
    minutes, hours, months = _numbers(cron.minutes, MINUTE), _numbers(cron.hours, HOUR), _numbers(cron.months, MONTH)
    return f"{minutes} {hours} {of_month} {months} {of_week}"


def _month_days(days: Sequence[MonthDay], star: bool) -> str:
    plain = _numbers([day.number for day in days if not day.from_end], DAY, star)
    return _joined(plain, *("LW" if day.nearest_weekday else "L" for day in days if day.from_end))


def _week_days(days: Sequence[WeekDay], star: bool) -> str:
    plain = _numbers(sorted(day.number for day in days if not day.nth), WEEKDAY, star)
    return _joined(plain, *(f"{day.number}{'L' if day.nth == LAST else f'#{day.nth}'}" for day in days if day.nth))


def _joined(*items: str) -> str:
    return ",".join(filter(None, items)) or "*"


def _numbers(numbers: Sequence[int], field: Field, star: bool = True) -> str:
    """Sorted numbers, as a star with a step if that is allowed and says them, or else as a list of ranges."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 0
    if star and step and list(numbers) == list(range(field.low, field.low + field.size, step)):
        return "*" if step == 1 else f"*/{step}"
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
