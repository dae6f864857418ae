"""What the jobs will start in the next day, from the `due` index alone and with bounded work."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import NamedTuple

from tickwork.aws.items import JOB_SHARDS
from tickwork.engine import Engine
from tickwork.engine.queries import lists as queries
from tickwork.errors import DefinitionError
from tickwork.model.instants import DAY, MINUTE, SECOND, Micros, to_datetime, to_micros
from tickwork.model.records import Record
from tickwork.model.timing import Timing
from tickwork.model.wakeups import Entry
from tickwork.schedules import Schedule
from tickwork.schedules.clock import MICROSECOND
from tickwork.schedules.cron import Cron
from tickwork.schedules.intervals import Interval

JOBS, MAX_JOBS = 10_000, 200_000
SLOT: Micros = 15 * MINUTE
# For one forecast: schedules read, instants asked of them, and the far cheaper shifted copies of those instants.
MAX_SCHEDULES, MAX_INSTANTS, MAX_COPIES = 20_000, 60_000, 2_000_000
_CRON_SETUP = 20

_SLOT_SECONDS, _SLOTS = SLOT // SECOND, DAY // SLOT + 1
_LANES, _HERDS, _NAMES = 20, 5, 5
_SMALLEST_HERD = 3

_unless_unreadable = suppress(DefinitionError, OverflowError)


@dataclass(frozen=True)
class Lane(Record):
    """Jobs that share a schedule, whatever their jitter or anchor."""

    description: str
    jobs: int
    names: tuple[str, ...]
    runs: tuple[int, ...]


@dataclass(frozen=True)
class Herd(Record):
    """Runs due in the same second: the first time that there are so many, and how many times there are."""

    at: datetime
    runs: int
    times: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Forecast(Record):
    start: datetime
    slot: timedelta
    # For each slot: its runs, and the most in any one of its seconds.
    runs: tuple[int, ...]
    peaks: tuple[int, ...]
    herds: tuple[Herd, ...]
    lanes: tuple[Lane, ...]
    schedules: int
    jobs: int
    # Set when more jobs are due than were read. From this instant on, the counts are too low.
    complete_until: datetime | None
    # Jobs that were read but aren't counted: the work ran out, or their schedule can't be read.
    left_out: int


@dataclass
class _Group:
    """Jobs whose instants are one timing's, each later by some whole seconds."""

    timing: Timing
    names: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    # The timing's own instants, as seconds from the start of the forecast.
    seconds: list[int] = field(default_factory=list)

    @property
    def jobs(self) -> int:
        return sum(map(len, self.names.values()))

    def starts(self, window: range) -> Iterator[tuple[int, int]]:
        """Seconds, each with a number of runs that start in it."""
        for shift, names in self.names.items():
            runs = len(names)
            yield from ((second + shift, runs) for second in self.seconds if second + shift in window)

    def names_at(self, second: int) -> list[str]:
        return sorted(chain.from_iterable(self.names.get(second - own, ()) for own in self.seconds))

    def lane(self, window: range) -> Lane:
        runs = [0] * _SLOTS
        for second, count in self.starts(window):
            runs[second // _SLOT_SECONDS] += count
        names = sorted(chain.from_iterable(self.names.values()))
        return Lane(self.timing.parse().describe(), len(names), tuple(names[:_NAMES]), tuple(runs))


def upcoming(engine: Engine, name: str, count: int = 5) -> tuple[datetime, ...]:
    """A job's next instants, in its zone."""
    job, now = queries.stored_job(engine, name), engine.host.now()
    if job.fault or not job.active:
        return ()
    zone = job.timing.parse().zone
    return tuple(to_datetime(instant, zone) for instant in job.timing.between(now + 1, now + 36_500 * DAY, count))


def next_day(engine: Engine, limit: int = JOBS) -> Forecast:
    """In slots, of which the first and the last are partial. It reads about `limit` jobs, those due soonest."""
    now = engine.host.now()
    start = now - now % SLOT
    window = range((now - start) // SECOND + 1, (now + DAY - start) // SECOND + 1)
    entries, complete_until = _read(engine, now + DAY, limit)
    groups = _grouped(entries, now)
    counted = _expanded(groups, start, window)
    load = [0] * window.stop
    for group in counted:
        for second, runs in group.starts(window):
            load[second] += runs
    slots = [load[first : first + _SLOT_SECONDS] for first in range(0, len(load), _SLOT_SECONDS)]
    shown = sorted(counted, key=lambda group: (-group.jobs, -len(group.seconds), group.timing.schedule))[:_LANES]
    return Forecast(
        start=to_datetime(start),
        slot=timedelta(microseconds=SLOT),
        runs=tuple(map(sum, slots)),
        peaks=tuple(map(max, slots)),
        herds=tuple(_herds(counted, load, start)),
        lanes=tuple(group.lane(window) for group in shown),
        schedules=len(groups),
        jobs=len(entries),
        complete_until=None if complete_until is None else to_datetime(max(complete_until, now)),
        left_out=len(entries) - sum(group.jobs for group in counted),
    )


def _read(engine: Engine, until: Micros, limit: int) -> tuple[list[Entry], Micros | None]:
    """The jobs due soonest, and when the first of those that weren't read is due."""
    share = -(-limit // len(JOB_SHARDS))

    def soonest(shard: int) -> list[Entry]:
        return list(islice(chain.from_iterable(engine.listings.due(shard, until, share + 1)), share + 1))

    shards = engine.host.map(soonest, JOB_SHARDS)
    unread = [entries.pop().due for entries in shards if len(entries) > share]
    return [entry for entry in chain.from_iterable(shards) if entry.timing], min(unread, default=None)


def _grouped(entries: list[Entry], now: Micros) -> list[_Group]:
    """Those with most jobs first."""
    by_timing: dict[Timing, list[str]] = defaultdict(list)
    for entry in entries:
        if entry.timing:
            by_timing[entry.timing].append(entry.name)
    groups: dict[Timing, _Group] = {}
    for timing, names in by_timing.items():
        with _unless_unreadable:
            shared, shift = _unshifted(timing, now)
            if shared not in groups:
                groups[shared] = _Group(shared)
            groups[shared].names[shift // SECOND] += names
    return sorted(groups.values(), key=lambda group: -group.jobs)


def _unshifted(timing: Timing, now: Micros) -> tuple[Timing, Micros]:
    """Jitter and anchors give each job a timing of its own. This is the one it shares, and how much later it runs."""
    if timing.start is not None or timing.end is not None or (timing.jitter is None and timing.anchor is None):
        return timing, 0
    schedule = timing.parse()
    rule, plain = schedule.rule, replace(timing, jitter=None, seed="")
    if isinstance(rule, Interval) and rule.anchored and rule.runs is None and not rule.follows_calendar:
        period, first = rule.period.elapsed // MICROSECOND, timing.next_after(now)
        # Jitter can put a new job's first run more than a period away.
        if first is not None and first <= now + period:
            return replace(plain, anchor=None), first % period
    return plain, schedule.offset // MICROSECOND


class _Plan(NamedTuple):
    """How to find a group's instants: each of `schedule`'s, and so many seconds after it."""

    group: _Group
    schedule: Schedule
    seconds: tuple[int, ...]
    # The most instants that `schedule` has in a day, and the cost of making it ready, counted in instants.
    daily: float
    setup: int

    @classmethod
    def of(cls, group: _Group) -> "_Plan":
        schedule = group.timing.parse()
        rule = schedule.rule
        if not isinstance(rule, Cron):
            return cls(group, schedule, (0,), rule.runs_per_day, 1)
        minutes = len(rule.minutes) * len(rule.hours)
        # A bound or a clock change can cut into a minute. Otherwise each has the same seconds.
        if schedule.start or schedule.end or schedule.clock.gap == "run" or len(rule.seconds) == 1:
            return cls(group, schedule, (0,), minutes * len(rule.seconds), _CRON_SETUP)
        return cls(group, replace(schedule, rule=replace(rule, seconds=(0,))), rule.seconds, minutes, _CRON_SETUP)

    def instants(self, start: Micros, first: int, last: int) -> Iterator[int]:
        """The schedule's own in [first, last], all as seconds from `start`."""
        found = self.schedule.next_after(to_datetime(start + first * SECOND - 1))
        while found and (second := (to_micros(found) - start) // SECOND) <= last:
            yield second
            found = self.schedule.next_after(found)


def _expanded(groups: list[_Group], start: Micros, window: range) -> list[_Group]:
    """As many groups as the work allows, with their instants. Those with most jobs for the work come first."""
    plans = []
    for group in groups[:MAX_SCHEDULES]:
        with _unless_unreadable:
            plans.append(_Plan.of(group))
    instants_left, copies_left = MAX_INSTANTS, MAX_COPIES
    counted = []
    for plan in sorted(plans, key=lambda plan: (plan.daily + plan.setup) / plan.group.jobs):
        group, copies = plan.group, len(plan.group.names) * len(plan.seconds)
        most = min(instants_left - plan.setup, copies_left // copies)
        if plan.daily > most:
            continue
        first, last = window.start - max(group.names) - plan.seconds[-1], window[-1] - min(group.names)
        instants = list(islice(plan.instants(start, first, last), most + 1))
        instants_left -= plan.setup + len(instants)
        if len(instants) <= most:
            copies_left -= len(instants) * copies
            group.seconds = [instant + second for instant in instants for second in plan.seconds]
            counted.append(group)
    return counted


def _herds(groups: list[_Group], load: list[int], start: Micros) -> Iterator[Herd]:
    times = Counter(load)
    for runs in sorted((runs for runs in times if runs >= _SMALLEST_HERD), reverse=True)[:_HERDS]:
        second = load.index(runs)
        # The schedule with most jobs in the herd is the one to spread out, so they are named first.
        parts = sorted((group.names_at(second) for group in groups), key=lambda names: (-len(names), names))
        names = tuple(islice(chain.from_iterable(parts), _NAMES))
        yield Herd(to_datetime(start + second * SECOND), runs, times[runs], names)
