"""The options that give a schedule a calendar, for `explain` and `add`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import click

from tickwork.schedules import Calendar
from tickwork.schedules.calendars import OffDays

_OPTIONS = (
    click.option("--calendar", metavar="CODE", help="Working days only: US, GB-ENG, NYSE, or weekdays."),
    click.option("--off-days", type=click.Choice(get_args(OffDays)), help="Where an occurrence on a day off goes."),
    click.option("--shift", type=int, metavar="N", help="Then move each by this many working days."),
    click.option("--closed", multiple=True, metavar="DATE", help="A day off of your own. It may be repeated."),
    click.option("--open", multiple=True, metavar="DATE", help="A working day of your own. It may be repeated."),
    click.option("--complete-through", type=int, metavar="YEAR", help="Those two cover unpublished years up to this."),
)


def calendar_options(verb: Callable[..., None]) -> Callable[..., None]:
    """Adds --calendar and the options that refine it, all passed as one `calendar: Calendar | None`."""

    @wraps(verb)
    def with_calendar(calendar: str | None, **given: Any) -> None:
        parts = {name: given.pop(name) for name in ("off_days", "shift", "closed", "open", "complete_through")}
        parts = {name: value for name, value in parts.items() if value not in (None, ())}
        code = None if calendar is None or calendar.strip().lower() == "weekdays" else calendar
        verb(calendar=Calendar(code, **parts) if calendar is not None or parts else None, **given)

    decorated: Callable[..., None] = with_calendar
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
