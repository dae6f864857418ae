"""The engine: everything that an operation needs, and the sending of wake-ups."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from tickwork.aws.clients import Clients
from tickwork.aws.listings import Listings
from tickwork.aws.queues import BATCH, Queues
from tickwork.aws.settings import Settings
from tickwork.aws.table import Table, chunks
from tickwork.aws.telemetry import Telemetry
from tickwork.engine.current_run import CHAIN
from tickwork.engine.host import Host
from tickwork.engine.probes import probe_task
from tickwork.errors import AwsError, NotDeployed
from tickwork.model.instants import SECOND, Micros
from tickwork.model.jobs import StoredJob
from tickwork.model.names import PROBE_PREFIX
from tickwork.model.registry import Registry
from tickwork.model.runs import StoredRun
from tickwork.model.tasks import TaskSpec
from tickwork.model.wakeups import MAX_HOPS, Entry, Wakeup, Window

T = TypeVar("T")

_PERSISTENCE: Micros = 45 * SECOND

# Not the JSON logger: this also runs in users' own programs, whose standard output is theirs.
_log = logging.getLogger("tickwork_engine")


class Engine:
    def __init__(self, settings: Settings, host: Host, registry: Registry, history: Micros) -> None:
        self.settings = settings
        self.host = host
        self.registry = registry
        self.history = history
        self.clients = Clients(settings)
        self.table = Table(self.clients, host, history)
        self.listings = Listings(self.table, host.map)
        self.queues = Queues(self.clients, host)
        self.telemetry = Telemetry(settings.stack)
        # Bulk enqueues that stopped partway, by their content: when, and the runs that they were to store.
        self.interrupted: dict[str, tuple[Micros, list[StoredRun]]] = {}

    def has_hooks_for(self, run: StoredRun) -> bool:
        return bool(self.registry.hooks) and not run.task.startswith(PROBE_PREFIX)

    def task_of(self, run: StoredRun) -> TaskSpec | None:
        return probe_task(run) if run.task.startswith(PROBE_PREFIX) else self.registry.task_of(run.task, run.job)

    def sleep_until(self, instant: Micros) -> None:
        while (early := instant - self.host.now()) > 0:
            self.host.sleep(early / SECOND)

    def persist(self, action: Callable[[], T], ends: Micros | None = None) -> T:
        """Repeats a write that a task's outcome rests on, while AWS fails and a lease or the invocation leaves time."""
        give_up = min(filter(None, (self.host.now() + _PERSISTENCE, ends)))
        while True:
            try:
                return action()
            except AwsError as error:
                if isinstance(error, NotDeployed) or self.host.now() + SECOND >= give_up:
                    raise
                self.host.sleep(1)

    def send(self, wakeups: Iterable[Wakeup], width: int = 16) -> list[AwsError]:
        """Sends all that it can, ten to a call, and returns the failures."""
        by_queue = defaultdict(list)
        for wakeup in wakeups:
            by_queue[wakeup.queue].append(wakeup)
        batches = [batch for queued in by_queue.values() for batch in chunks(queued, BATCH)]
        return [error for error in self.host.map(self._send_batch, batches, width) if error]

    def _send_batch(self, batch: list[Wakeup]) -> AwsError | None:
        try:
            self.queues.send(batch)
        except AwsError as error:
            return error
        return None

    def wake(self, wakeups: Iterable[Wakeup]) -> None:
        """Sends wake-ups for what is already stored. One that isn't sent is only late: a tick sends a reminder."""
        if chain := CHAIN.get():
            if chain.hops > MAX_HOPS:
                chain.held.extend(wakeups)
                return
            wakeups = [wakeup._replace(hops=chain.hops) for wakeup in wakeups]
        if errors := self.send(wakeups):
            _log.warning("Stored, but its start must wait for the next tick. %s", errors[0])

    def announce(self, *items: StoredJob | StoredRun) -> None:
        """Sends the wake-ups that a tick might miss, for items that were just made due."""
        window = Window.of_writer(self.host.now())
        entries = filter(None, (Entry.of(item, window.now) for item in items))
        self.wake([wakeup for entry in entries for wakeup in window.wakeups(entry)])

    def nudge(self, job: str, queue: str) -> None:
        self.wake([Wakeup("job", job, self.host.now(), queue)])
