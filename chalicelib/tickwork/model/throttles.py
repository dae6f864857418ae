"""A throttle as it is stored: which slots have been taken, and which waiters have been called."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tickwork.model.instants import SECOND, Micros
from tickwork.model.lines import Ticket
from tickwork.model.policies import Throttle
from tickwork.model.stored import Stored, attribute, require, since_format_2

_LARGEST_BATCH = 1000


@dataclass(frozen=True, kw_only=True)
class StoredThrottle(Stored):
    """Each slot that is taken puts `rested_at` off by the spacing, and it may be at most a burst ahead of a start."""

    name: str
    # The policy under which it was last used.
    limit: int = since_format_2(0)
    per: Micros = 0
    burst: int = attribute(1)
    spacing: Micros = attribute(1)
    # When the whole burst is to be had again, and from when the latest slot was asked for.
    rested_at: Micros = attribute(0)
    asked_at: Micros = attribute(0)

    @property
    def latest_slot(self) -> Micros:
        return max(self.asked_at, self.rested_at - self.burst * self.spacing)

    @property
    def headroom(self) -> Micros:
        """How long before `rested_at` the next slot is."""
        return (self.burst - 1) * self.spacing

    def next_slot(self, now: Micros) -> Micros:
        """The first instant, from `now` on, at which another attempt may start."""
        return max(now, self.rested_at - self.headroom)

    def put_under(self, policy: Throttle) -> "StoredThrottle":
        """It keeps its latest slot and how much of the burst was in use then, so a new limit holds from the next."""
        require((self.limit, self.per, self.burst) != (policy.limit, policy.period, policy.burst))
        latest = self.latest_slot
        used = min((self.rested_at - latest) / self.spacing, policy.burst)
        paced = replace(self, rested_at=latest + round(used * policy.spacing), asked_at=latest, fault=None)
        return replace(paced, limit=policy.limit, per=policy.period, burst=policy.burst, spacing=policy.spacing)

    def slots_for_a_batch(self, promised: Micros, now: Micros) -> list[Micros]:
        """A second's worth of slots and at least one, after any that are `promised` to runs already called."""
        rested_at = max(self.rested_at, now)
        if promised >= self.next_slot(now):
            rested_at = max(rested_at, promised + (self.headroom if promised > now else 0)) + self.spacing
        slots = [max(now, rested_at - self.headroom + number * self.spacing) for number in range(_LARGEST_BATCH)]
        return [slot for slot in slots if slot < slots[0] + SECOND]


@dataclass(frozen=True, kw_only=True)
class ThrottleCalls(Stored):
    """The batch of a throttle's line that was woken last. It is an item apart, so taking a slot never conflicts."""

    name: str
    # The pace that the batch was called for.
    spacing: Micros = since_format_2(0)
    burst: int = 1
    # The batch's first and last tickets, and the slot that the last can expect. The first is None while nobody is
    # known to wait behind the batch.
    first: str | None = None
    last: str = ""
    until: Micros = 0

    def are_for(self, throttle: StoredThrottle) -> bool:
        """What was promised under another limit is void."""
        return (self.spacing, self.burst) == (throttle.spacing, throttle.burst)

    def reach_beyond(self, ticket: Ticket) -> bool:
        """Whether a later batch than the ticket's has been called, or there was nobody left to call."""
        return ticket.order < self.first if self.first else ticket.order <= self.last

    def batch_called(self, throttle: StoredThrottle, batch: Sequence[Ticket], until: Micros) -> "ThrottleCalls":
        calls = replace(self, spacing=throttle.spacing, burst=throttle.burst, first=None, fault=None)
        return replace(calls, first=batch[0].order, last=batch[-1].order, until=until) if batch else calls
