"""How long schedules take to read and to step. Run: python tests/benchmarks/next_after.py

Every call is at a different instant, so no remembered answer helps. Times are this thread's processor time, which
other programs on the machine don't add to. Exits with 1 if a limit is passed.
"""

import platform
import random
import statistics
import sys
import time
from datetime import UTC, datetime, timedelta

from tickwork.schedules import Calendar, parse_schedule

MEDIAN_LIMIT_US, WORST_LIMIT_US = 50, 20_000
CALENDAR_MEDIAN_LIMIT_US = 200
ZONE = "Europe/Berlin"
ORDINARY = [
    "* * * * *",
    "*/15 * * * *",
    "0 3 * * *",
    "30 9 * * MON-FRI",
    "0 0/10 8-18 * * ?",
    "0 0 1 * *",
    "cron(0 12 ? * 2-6 *)",
    "@every 1h30m",
    "R/2024-01-31T09:00/P1M",
]
HARD = [
    "0 9 LW * *",
    "0 9 * * FRI#5",
    "0 9 31 2 MON",
    "0 0 31 2 *",
    "0 0 30 2 ? 1970-2199",
    "0 0 1 1 ? 2199",
    "spring:0 0 0 29 2 MON",
    "R/1990-01-01T00:00:00Z/PT1S",
    # Always inside the hour that Berlin skips, so every year to 2199 is tried.
    "cron(* 2 ? 3 1L *)",
]
WITH_CALENDARS = [
    ("0 9 * * *", Calendar("DE-BE")),
    ("*/15 9-17 * * *", Calendar("NYSE")),
    ("0 9 * * *", Calendar("CN", off_days="after")),
    ("0 18 L * *", Calendar("GB-ENG", off_days="before")),
    ("0 9 1 * *", Calendar("US", off_days="after", shift=2)),
    ("@every 1h30m", Calendar()),
    ("R/2024-01-31T09:00/P2W", Calendar("JP", off_days="before")),
]


def microseconds(function, *arguments):
    began = time.thread_time_ns()
    function(*arguments)
    return (time.thread_time_ns() - began) / 1000


def measure(text, calls, rng, calendar=None):
    schedule = parse_schedule(text, ZONE, datetime(2020, 1, 1, tzinfo=UTC), calendar=calendar)
    instants = [datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=rng.uniform(0, 3650)) for _ in range(calls)]
    times = [microseconds(schedule.next_after, instant) for instant in instants]
    backwards = statistics.median(microseconds(schedule.last_until, instant) for instant in instants[:50])
    label = f"{text} {calendar.code or ''}" if calendar else text
    print(f"{label:30} {statistics.median(times):10.1f} {max(times):10.0f} {backwards:12.0f}")
    return times


def main():
    rng = random.Random(0)
    print(f"Python {platform.python_version()} on {platform.machine()}, in {ZONE}. Times in microseconds.")
    first = microseconds(parse_schedule("1 1 1 1 *").next_after, datetime.now(UTC))
    print(f"The process's first call, which imports croniter: {first:.0f}\n")
    print(f"{'':30} {'median':>10} {'worst':>10} {'last_until':>12}")
    ordinary = [each for text in ORDINARY for each in measure(text, 2000, rng)]
    hard = [each for text in HARD for each in measure(text, 200, rng)]
    median, worst = statistics.median(ordinary), max(ordinary + hard)
    print(
        f"\nOrdinary median {median:.1f} (limit {MEDIAN_LIMIT_US}); worst of all {worst:.0f} (limit {WORST_LIMIT_US})"
    )
    print("\nWith a calendar. The worst call is one that loads a year's holidays.")
    medians = [statistics.median(measure(text, 2000, rng, calendar)) for text, calendar in WITH_CALENDARS]
    print(f"Slowest median with a calendar {max(medians):.1f} (limit {CALENDAR_MEDIAN_LIMIT_US})\n")

    seen = statistics.median(microseconds(parse_schedule, "30 9 * * MON-FRI", ZONE) for _ in range(5000))
    new = statistics.median(microseconds(parse_schedule, f"{n % 60} {n // 60} * * TUE", ZONE) for n in range(1440))
    print(f"parse_schedule: median {seen:.1f} for a text seen before, {new:.0f} for a new one")
    return int(median > MEDIAN_LIMIT_US or worst > WORST_LIMIT_US or max(medians) > CALENDAR_MEDIAN_LIMIT_US)


if __name__ == "__main__":
    sys.exit(main())
