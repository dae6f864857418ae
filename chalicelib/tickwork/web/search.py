"""Finding jobs by a part of their name, with work that doesn't grow with their number."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Literal

from tickwork.engine.queries import lists as queries
from tickwork.errors import DefinitionError
from tickwork.model.records import Job
from tickwork.scheduler import Scheduler

# The index finds names only by their start. Up to this many names fit in one page of it, to be looked through.
MAX_NAMES = 2_000


def find_jobs(
    scheduler: Scheduler, prefix: str, search: str, after: str | None
) -> tuple[Literal["anywhere", "start"] | None, Callable[[int], Iterable[Job]]]:
    """Where in a name `search` is looked for, and the way to read so many of the jobs."""
    if prefix and search:
        raise DefinitionError("prefix and search are both given. Keep one.")
    engine = scheduler.engine
    names = list(islice(engine.listings.job_names(MAX_NAMES + 1), MAX_NAMES + 1)) if search else []
    if not search or len(names) > MAX_NAMES:
        return "start" if search else None, lambda count: scheduler.jobs(prefix or search, after=after, limit=count)
    found = [name for name in names if search.casefold() in name.casefold() and name > (after or "")]
    return "anywhere", lambda count: queries.records_of(engine, engine.table.jobs(found[:count]))
