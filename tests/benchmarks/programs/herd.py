"""The jobs that every contender is given: different schedules and zones, all due at one instant."""

import random
import time
from collections import Counter
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

ZONES = ["UTC", "Europe/Berlin", "Europe/London", "America/New_York", "America/Los_Angeles", "America/Sao_Paulo"]
ZONES += ["Asia/Tokyo", "Asia/Kolkata", "Asia/Kathmandu", "Australia/Sydney"]
_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class Job(NamedTuple):
    name: str
    zone: str
    cron: str | None = None
    every: int | None = None


def last_minute():
    return int(time.time()) // 60 * 60


def jobs(count, instant, mix="mixed"):
    """In "mixed", jobs share some hundreds of schedules. In "distinct", next to none share one."""
    rng = random.Random(count)
    for number in range(count):
        name, zone = f"job-{number:06}", rng.choice(ZONES)
        at = datetime.fromtimestamp(instant, ZoneInfo(zone))
        hours = sorted({at.hour, *rng.sample(range(24), 6 if mix == "distinct" else 1)})
        several_a_day = Job(name, zone, f"{at.minute} {','.join(map(str, hours))} * * *")
        kinds = [
            several_a_day,
            Job(name, zone, f"{at.minute % 15}-59/15 * * * *"),
            Job(name, zone, f"{at.minute} * * * *"),
            Job(name, zone, f"{at.minute} {at.hour} * * *"),
            Job(name, zone, f"{at.minute} {at.hour} * * {_DAYS[at.weekday()]}"),
            Job(name, zone, f"{at.minute} {at.hour} {at.day} * *"),
            Job(name, zone, every=3600 * rng.randint(1, 24)),
        ]
        yield several_a_day if mix == "distinct" else rng.choice(kinds)


def check_once(names, count):
    """Raises unless each of the herd's jobs is there exactly once."""
    found, wanted = Counter(names), Counter(job.name for job in jobs(count, 0))
    if found != wanted:
        raise RuntimeError(
            f"Of {count:,} jobs, {(wanted - found).total()} are missing and {(found - wanted).total()} extra."
        )
