"""Which occurrences a backfill covers, and which of them it would run."""

from tickwork.engine import Engine
from tickwork.engine.queries import lists
from tickwork.engine.queries.occurrences import made_good
from tickwork.errors import DefinitionError
from tickwork.model.action_records import BackfillPlan
from tickwork.model.instants import Micros, to_datetime
from tickwork.model.jobs import StoredJob

MAX_BACKFILL = 10_000


def past_occurrences(engine: Engine, job: StoredJob, start: Micros, end: Micros, now: Micros) -> list[Micros]:
    """The job's occurrences in [start, end) that are before `now`. What is still to come is the live schedule's."""
    if end <= start:
        raise DefinitionError(f"job {job.name!r}: a backfill's end must be after its start.")
    lists.require_usable(engine, job)
    last = min(end, now) - 1
    job.timing.require_known(start, last)
    instants = job.timing.between(start, last, MAX_BACKFILL + 1)
    if len(instants) > MAX_BACKFILL:
        raise DefinitionError(
            f"job {job.name!r}: that range has over {MAX_BACKFILL:,} occurrences. Backfill it in parts."
        )
    return instants


def plan(engine: Engine, name: str, start: Micros, end: Micros, rerun: bool) -> BackfillPlan:
    job = lists.stored_job(engine, name)
    instants, zone = past_occurrences(engine, job, start, end, engine.host.now()), job.timing.parse().zone
    done = set() if rerun else made_good(engine, job.name, job.timing, instants)
    wanted = [to_datetime(instant, zone) for instant in instants if instant not in done]
    first, last = (wanted[0], wanted[-1]) if wanted else (None, None)
    bounds = to_datetime(start, zone), to_datetime(end, zone)
    return BackfillPlan(job.name, *bounds, len(instants), len(wanted), first, last)
