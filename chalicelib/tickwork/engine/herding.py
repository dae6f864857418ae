"""What an engine knows of herds: its queues' caps, and the calls that it has sent."""

import logging
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tickwork.aws.clients import Clients
from tickwork.aws.invoking import Invoker
from tickwork.aws.settings import Settings
from tickwork.errors import DefinitionError
from tickwork.model.herds import UNCAPPED_MAPPING, read_caps, within_quota
from tickwork.model.instants import MINUTE, Micros
from tickwork.model.roundup import Called, Roundup
from tickwork.model.wakeups import TICK_HORIZON, Wakeup

_QUOTA_LASTS: Micros = 10 * MINUTE

_log = logging.getLogger("tickwork_engine")


def queue_handlers() -> list[Any]:
    """The SQS handlers of the Chalice app in app.py, if this process has imported one."""
    sources = getattr(getattr(sys.modules.get("app"), "app", None), "event_sources", ())
    return [source for source in sources if getattr(source, "queue", None)]


class Herding:
    """Makes no request until a herd's worker asks for its cap."""

    def __init__(self, settings: Settings, clients: Clients, now: Callable[[], Micros]) -> None:
        self.invoker = Invoker(clients, settings.function)
        self._settings = settings
        self._now = now
        self._quota = (0, 0)
        self._called: Called = {}
        self._last_seen: dict[tuple[str, int], Micros] = {}

    @cached_property
    def caps(self) -> dict[str, int]:
        """Each queue's cap as it is set. A setting that can't be read must not stop any run."""
        try:
            return read_caps(self._settings.herd_workers)
        except DefinitionError as error:
            _log.warning("Herds are left to the queue. %s", error)
            return {}

    def cap_within_quota(self, queue: str) -> int:
        """How many places a queue has. Raises AwsError if the account's quota can't be read."""
        read_at, quota = self._quota
        if self._now() > read_at + _QUOTA_LASTS:
            self._quota = (self._now(), quota := self.invoker.quota())
        ours = [each for each in queue_handlers() if each.queue.startswith(f"{self._settings.stack}_")]
        mapped = sum(each.maximum_concurrency or UNCAPPED_MAPPING for each in ours)
        return within_quota(self.caps, quota, mapped + 1).get(queue, 0)

    def roundup(self) -> Roundup:
        return Roundup(self.caps)

    def calls_among(self, wakeups: list[Wakeup]) -> list[Wakeup]:
        """The calls for any herd among one writer's wake-ups."""
        (roundup := self.roundup()).add(wakeups)
        return [call.wakeup(self._now()) for call in roundup.calls({})]

    def calls_of_tick(self, roundup: Roundup) -> list[Wakeup]:
        """The calls that this process hasn't made yet. Another process repeats them, which is harmless."""
        calls, now = roundup.calls(self._called), self._now()
        for herd, members in roundup.herds().items():
            self._called.setdefault(herd, set()).update(members)
            self._last_seen[herd] = now
        for herd in [herd for herd, seen in self._last_seen.items() if seen < now - TICK_HORIZON]:
            del self._called[herd], self._last_seen[herd]
        return [call.wakeup(now) for call in calls]
