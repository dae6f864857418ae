"""Between wall-clock times and instants, where a zone skips or repeats a stretch.

A wall time is a naive datetime. An instant is a datetime in UTC: two datetimes in any other zone compare and
subtract by their wall times, which is wrong in a repeated hour.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

FIRST_YEAR, LAST_YEAR = 1900, 2199
EARLIEST = datetime(FIRST_YEAR - 1, 12, 31, tzinfo=UTC)
LATEST = datetime(LAST_YEAR + 1, 1, 2, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
SECOND = timedelta(seconds=1)

NextWall = Callable[[datetime], datetime | None]


class WallClock(NamedTuple):
    """A zone, and what to do with a wall time that it skips (`gap`) or repeats (`fold`)."""

    zone: ZoneInfo
    gap: str = "run"
    fold: str = "first"

    def wall(self, instant: datetime) -> datetime:
        """Returns what the zone's clocks show at an instant."""
        return instant.astimezone(self.zone).replace(tzinfo=None, fold=0)

    def instants(self, wall: datetime) -> tuple[datetime, ...]:
        """When something set for this wall time happens: never, once or twice."""
        old, new = self._offsets(wall)
        if old == new:
            return (_instant(wall, old),)
        if old < new:
            return (_instant(self._stretch_end(wall), new),) if self.gap == "run" else ()
        first, second = _instant(wall, old), _instant(wall, new)
        return {"first": (first,), "second": (second,), "both": (first, second)}[self.fold]

    def first_instant(self, wall: datetime) -> datetime:
        """Returns the first instant at which the clocks show this wall time or a later one."""
        return WallClock(self.zone).instants(wall)[0]

    def next_instant(self, next_wall: NextWall, after: datetime) -> datetime | None:
        """The first instant after `after`, given a function from a wall time to the next matching one."""
        wall = self.wall(after)
        old, new = self._offsets(wall)
        if old != new:
            # Inside a repeated stretch, a later instant can have an earlier wall time: search each pass in turn.
            end = self._stretch_end(wall)
            for offset, unwanted in ((old, "second"), (new, "first")):
                if self.fold != unwanted:
                    begin = max((after + offset).replace(tzinfo=None), end - (old - new) - MICROSECOND)
                    found = next_wall(begin)
                    if found and found < end:
                        return _instant(found, offset)
            wall = end - MICROSECOND
        while found := next_wall(wall):
            if instants := self.instants(found):
                return instants[0]
            wall = self._stretch_end(found) - MICROSECOND
        return None

    def _offsets(self, wall: datetime) -> tuple[timedelta, timedelta]:
        """The offsets before and after the change that skips or repeats this wall time. Equal for any other."""
        return self._offset(wall), self._offset(wall.replace(fold=1))

    def _offset(self, wall: datetime) -> timedelta:
        return self.zone.utcoffset(wall) or timedelta(0)

    def _stretch_end(self, wall: datetime) -> datetime:
        """The first wall time after the skipped or repeated stretch that holds this one."""
        old, new = self._offsets(wall)
        wall = wall.replace(microsecond=0)
        seconds = range(abs(new - old) // SECOND)
        return wall + SECOND * bisect_left(seconds, True, key=lambda n: self.zone.utcoffset(wall + SECOND * n) != old)


def _instant(wall: datetime, offset: timedelta) -> datetime:
    return (wall - offset).replace(tzinfo=UTC)
