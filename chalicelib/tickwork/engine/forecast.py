"""What the jobs will start in the next day, from the `due` index alone and with bounded work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain, islice

from tickwork.aws.items import JOB_SHARDS
from tickwork.engine import queries
from tickwork.engine.core import Engine
from tickwork.errors import DefinitionError
from tickwork.model.instants import DAY, MINUTE, SECOND, Micros, to_datetime
from tickwork.model.records import Record
from tickwork.model.timing import Timing
from tickwork.model.wakeups import Entry
from tickwork.schedules.intervals import Interval

JOBS, MAX_JOBS = 10_000, 200_000
SLOT: Micros = 15 * MINUTE
# For one forecast: instants asked of schedules, and the far cheaper copies of them for jobs that run shifted.
MAX_INSTANTS, MAX_COPIES = 120_000, 2_000_000

_SLOT_SECONDS, _SLOTS = SLOT // SECOND, DAY // SLOT
_LANES, _HERDS, _NAMES = 20, 5, 5
_SMALLEST_HERD = 3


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

    def names_at(self, second: int) -> Iterable[str]:
        return chain.from_iterable(self.names.get(second - own, ()) for own in self.seconds)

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
    """From now to a day after the start of this slot. It reads about `limit` jobs, those due soonest."""
    now = engine.host.now()
    start = now - now % SLOT
    window = range((now - start) // SECOND + 1, DAY // SECOND)
    entries, complete_until = _read(engine, start + DAY - 1, limit)
    groups, unreadable = _grouped(entries, now)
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
        left_out=unreadable + sum(group.jobs for group in groups) - sum(group.jobs for group in counted),
    )


def _read(engine: Engine, until: Micros, limit: int) -> tuple[list[Entry], Micros | None]:
    """The jobs due soonest, and when the first of those that weren't read is due."""
    share = -(-limit // len(JOB_SHARDS))

    def soonest(shard: int) -> list[Entry]:
        return list(islice(chain.from_iterable(engine.listings.due(shard, until, share + 1)), share + 1))

    shards = engine.host.map(soonest, JOB_SHARDS)
    unread = [entries.pop().due for entries in shards if len(entries) > share]
    return [entry for entry in chain.from_iterable(shards) if entry.timing], min(unread, default=None)


def _grouped(entries: list[Entry], now: Micros) -> tuple[list[_Group], int]:
    """The groups, and how many jobs have a schedule that can't be read."""
    by_timing: dict[Timing, list[str]] = defaultdict(list)
    for entry in entries:
        if entry.timing:
            by_timing[entry.timing].append(entry.name)
    groups: dict[Timing, _Group] = {}
    unreadable = 0
    for timing, names in by_timing.items():
        try:
            shared, shift = _unshifted(timing, now)
        except (DefinitionError, OverflowError):
            unreadable += len(names)
            continue
        if shared not in groups:
            groups[shared] = _Group(shared)
        groups[shared].names[shift // SECOND] += names
    return list(groups.values()), unreadable


def _unshifted(timing: Timing, now: Micros) -> tuple[Timing, Micros]:
    """Jitter and anchors give each job a timing of its own. This is the one it shares, and how much later it runs."""
    schedule = timing.parse()
    rule = schedule.rule
    if timing.start is not None or timing.end is not None:
        return timing, 0
    if isinstance(rule, Interval) and rule.anchored and rule.runs is None and not rule.follows_calendar:
        period = rule.period.elapsed // timedelta(microseconds=1)
        return replace(timing, jitter=None, seed="", anchor=None), (timing.next_after(now) or 0) % period
    return replace(timing, jitter=None, seed=""), schedule.offset // timedelta(microseconds=1)


def _expanded(groups: list[_Group], start: Micros, window: range) -> list[_Group]:
    """As many groups as the work allows, with their instants. Those with most jobs for the work come first."""
    instants_left, copies_left = MAX_INSTANTS, MAX_COPIES
    counted = []
    for group in sorted(groups, key=lambda group: group.timing.parse().rule.runs_per_day / group.jobs):
        first = start + (window.start - max(group.names)) * SECOND
        last = start + (window.stop - min(group.names)) * SECOND - 1
        most = min(instants_left, copies_left // len(group.names))
        if group.timing.parse().rule.runs_per_day > most:
            continue
        instants = group.timing.between(first, last, most + 1)
        instants_left -= len(instants)
        if len(instants) <= most:
            copies_left -= len(instants) * len(group.names)
            group.seconds = [(instant - start) // SECOND for instant in instants]
            counted.append(group)
    return counted


def _herds(groups: list[_Group], load: list[int], start: Micros) -> Iterator[Herd]:
    times = Counter(load)
    for runs in sorted((runs for runs in times if runs >= _SMALLEST_HERD), reverse=True)[:_HERDS]:
        second = load.index(runs)
        names = sorted(chain.from_iterable(group.names_at(second) for group in groups))
        yield Herd(to_datetime(start + second * SECOND), runs, times[runs], tuple(names[:_NAMES]))
