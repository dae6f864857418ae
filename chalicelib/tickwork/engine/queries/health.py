"""Whether the system is well, judged from the table and the queues alone: it needs no working dispatcher."""

from itertools import chain, islice

from tickwork.aws.items import SHARDS, Key
from tickwork.engine import Engine
from tickwork.engine.tick.reconcile import fingerprint
from tickwork.engine.tick.worker_check import worker_problems
from tickwork.errors import NotDeployed
from tickwork.model.instants import MINUTE, SECOND, Micros, show_span, to_datetime
from tickwork.model.jobs import StoredJob
from tickwork.model.names import DEAD_LETTERS, PROBE_PREFIX
from tickwork.model.records import Overdue, QueueDepth, Status
from tickwork.model.runs import StoredRun
from tickwork.model.wakeups import OVERDUE_AFTER, TICK_HORIZON, Entry

# A lost wake-up is made up for within a tick or two. Later than this, something is wrong.
_STUCK_AFTER: Micros = 2 * MINUTE
_SHOWN = 50


def _overdue(engine: Engine, now: Micros) -> list[Overdue]:
    """The longest overdue, with what each is rightly waiting for."""

    def oldest(shard: int) -> list[Entry]:
        return next(engine.listings.due(shard, now - OVERDUE_AFTER, _SHOWN))

    entries = sorted(chain.from_iterable(engine.host.map(oldest, SHARDS)), key=lambda entry: entry.due)[:_SHOWN]
    keys = [Key.of_job(entry.name) if entry.kind == "job" else Key.of_run(entry.name) for entry in entries]
    items: list[StoredJob | StoredRun] = list(chain.from_iterable(engine.listings.read(keys)))
    holders = engine.listings.runs_by_id(item.turn for item in items if isinstance(item, StoredJob))
    found = []
    for item in items:
        if item.due is None or item.due > now - OVERDUE_AFTER or _is_probe(item):
            continue
        if isinstance(item, StoredJob):
            holder = holders.get(item.turn)
            waiting_for = f"run {holder.id}" if holder and not holder.finished else None
            found.append(Overdue("job", item.name, to_datetime(item.due), waiting_for))
        else:
            found.append(Overdue("run", item.id, to_datetime(item.due), _held_up_by(item)))
    return found


def _held_up_by(run: StoredRun) -> str | None:
    wait = run.waiting_for
    return wait.in_english().removeprefix("waiting for ") if wait and wait.kind in ("lock", "turn") else None


def _is_probe(item: StoredJob | StoredRun) -> bool:
    return isinstance(item, StoredRun) and item.task.startswith(PROBE_PREFIX)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")


def status(engine: Engine) -> Status:
    now, control = engine.host.now(), engine.table.control()
    problems = []

    def depth(queue: str) -> QueueDepth:
        try:
            return engine.queues.depth(queue)
        except NotDeployed as error:
            problems.append(str(error))
            return QueueDepth(queue, 0, 0, 0)

    *queues, dead = engine.host.map(depth, [*engine.registry.queues, DEAD_LETTERS])
    overdue, set_aside = _overdue(engine, now), list(islice(engine.listings.set_aside(), _SHOWN))
    last, halted = control.ticks.at, control.halt.since
    stalled = last is None or now - last > TICK_HORIZON
    if last is None:
        problems.append("The dispatcher has never completed a tick.")
    elif stalled:
        problems.append(f"The dispatcher hasn't completed a tick for {show_span((now - last) // SECOND * SECOND)}.")
    if halted is not None:
        problems.append("Everything is halted. `tickwork unhalt` starts it again.")
    else:
        problems += worker_problems(engine, queues)
    long_ago = to_datetime(now if stalled else now - _STUCK_AFTER)
    if stuck := [item.name for item in overdue if item.waiting_for is None and item.due_at <= long_ago]:
        problems.append(f"Overdue: {_some(stuck)}.")
    if set_aside:
        problems.append(f"Set aside: {_some(set_aside)}.")
    if control.reconciliation.blocked:
        problems.append(f"Declared, but a run-time job has the name: {_some(list(control.reconciliation.blocked))}.")
    if dead.waiting:
        problems.append(f"The dead-letter queue holds {dead.waiting:,} message{'s' * (dead.waiting > 1)}.")
    return Status(
        healthy=not problems,
        problems=tuple(problems),
        stack=engine.settings.stack,
        stage=engine.settings.stage,
        now=to_datetime(now),
        last_tick=None if last is None else to_datetime(last),
        halted_at=None if halted is None else to_datetime(halted),
        up_to_date=control.reconciliation.fingerprint == fingerprint(engine),
        overdue=tuple(overdue),
        set_aside=tuple(set_aside),
        queues=tuple(queues),
        dead_letters=dead.waiting,
    )
