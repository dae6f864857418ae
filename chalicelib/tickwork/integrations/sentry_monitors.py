"""Check-ins for Sentry's Crons, and a job's schedule in the forms that it can read."""

import hashlib
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from sentry_sdk.crons import capture_checkin

from tickwork import Schedule, Scheduler, TickworkError

_MINUTE = timedelta(minutes=1)
_MAX_SLUG = 50
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD = r"(?:[\d*,/-]|[a-z]{3})+"
# Five fields, of which one of the two for days is left open. A fixed second may come first if weekdays are named.
_CRONTAB = re.compile(
    rf"(?:\d+ (?=.* [^\d ]+$))?(?P<five>{_FIELD} {_FIELD} (?:(?:{_FIELD}|l) {_FIELD} \*|\* {_FIELD} {_FIELD}(?:#\d)?))"
)


def check_in(scheduler: Scheduler, job: str, run_id: str, scheduled_at: datetime, status: str) -> None:
    """A run has one check-in, which whichever process comes to its end completes."""
    config = None
    if status == "in_progress":
        with suppress(TickworkError):  # The monitor then keeps the schedule that it has.
            config = monitor_config(scheduler.get_job(job).parsed_schedule())
    duration = None if status == "in_progress" else (datetime.now(UTC) - scheduled_at).total_seconds()
    capture_checkin(slug_of(job), _digest(run_id), status, duration, config)


def slug_of(job: str) -> str:
    """The job's name if Sentry allows it. Any other is made to fit, with a digest that keeps two such names apart."""
    slug = re.sub(r"[^a-z0-9_-]", "-", job.lower())
    return slug if slug == job and len(slug) <= _MAX_SLUG else f"{slug[: _MAX_SLUG - 7]}-{_digest(job)[:6]}"


def monitor_config(schedule: Schedule | None) -> Any:
    """None for a schedule that Sentry would misread, and so report as missed when it isn't."""
    if schedule is None or schedule.calendar or schedule.end:
        return None
    text = " ".join(schedule.text.lower().replace("?", "*").split())
    found: dict[str, object]
    if (period := schedule.steady_period) and not period % _MINUTE:
        found = {"type": "interval", "value": period // _MINUTE, "unit": "minute"}
    elif crontab := _CRONTAB.fullmatch(_MACROS.get(text, text)):
        found = {"type": "crontab", "value": crontab["five"].upper()}
    else:
        return None
    return {"schedule": found, "timezone": schedule.timezone, "checkin_margin": schedule.offset // _MINUTE + 2}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
