"""A throttle as it is stored: when the latest attempt was let start, and which waiters have been called."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tickwork.model.instants import SECOND, Micros
from tickwork.model.lines import Ticket
from tickwork.model.policies import Throttle
from tickwork.model.stored import Stored, require, since_format_2

_LARGEST_BATCH = 1000


@dataclass(frozen=True, kw_only=True)
class StoredThrottle(Stored):
    name: str
    # The policy under which it was last used.
    limit: int = since_format_2(0)
    per: Micros = 0
    burst: int = 1
    # The latest slot, and how much of the burst was in use just after it. Neither depends on the limit, so a new
    # limit applies from the next start.
    latest: Micros = 0
    used: int | float = 0
    # The first and last tickets of the batch that was woken last, and the slot that the last can expect. The first
    # is None while nobody is known to wait behind the batch.
    first_called: str | None = None
    last_called: str = ""
    called_until: Micros = 0

    def follows(self, policy: Throttle) -> bool:
        return (self.limit, self.per, self.burst) == (policy.limit, policy.period, policy.burst)

    def next_slot(self, policy: Throttle, now: Micros) -> Micros:
        """The first instant, from `now` on, at which another attempt may start."""
        return max(now, self.latest + round(max(self.used + 1 - policy.burst, 0) * policy.spacing))

    def slot_taken(self, policy: Throttle, slot: Micros) -> "StoredThrottle":
        require(slot >= self.next_slot(policy, 0))
        used = min(max(self.used - (slot - self.latest) / policy.spacing, 0) + 1, policy.burst)
        return replace(self._under(policy), latest=slot, used=used)

    def has_called_beyond(self, ticket: Ticket) -> bool:
        """Whether a later batch than the ticket's has been called, or there was nobody left to call."""
        return ticket.order < self.first_called if self.first_called else ticket.order <= self.last_called

    def slots_for_a_batch(self, policy: Throttle, promised: Micros, now: Micros) -> list[Micros]:
        """A second's worth of slots and at least one, after any that are `promised` to runs already called."""
        state = self.slot_taken(policy, promised) if promised >= self.next_slot(policy, now) else self
        slots = [state.next_slot(policy, now)]
        while len(slots) < _LARGEST_BATCH:
            state = state.slot_taken(policy, slots[-1])
            if (slot := state.next_slot(policy, now)) >= slots[0] + SECOND:
                break
            slots.append(slot)
        return slots

    def batch_called(self, policy: Throttle, batch: Sequence[Ticket], until: Micros) -> "StoredThrottle":
        if not batch:
            return replace(self._under(policy), first_called=None)
        return replace(
            self._under(policy), first_called=batch[0].order, last_called=batch[-1].order, called_until=until
        )

    def _under(self, policy: Throttle) -> "StoredThrottle":
        return replace(self, limit=policy.limit, per=policy.period, burst=policy.burst, fault=None)
