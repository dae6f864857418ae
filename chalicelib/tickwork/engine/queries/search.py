"""Finding jobs by a part of their name, with work that doesn't grow with their number."""

from itertools import islice

from tickwork.engine import Engine
from tickwork.engine.queries import lists
from tickwork.model.records import Job

# The index finds names only by their start. Up to this many names fit in one page of it, to be looked through.
MAX_NAMES = 2_000


def jobs_containing(engine: Engine, text: str, after: str | None, limit: int | None) -> list[Job] | None:
    """Returns the jobs with `text` in their name, by name; or None if there are too many jobs to look through."""
    names = list(islice(engine.listings.job_names(MAX_NAMES + 1), MAX_NAMES + 1))
    if len(names) > MAX_NAMES:
        return None
    found = [name for name in names if text.casefold() in name.casefold() and name > (after or "")]
    return lists.records_of(engine, engine.table.jobs(found[:limit]))
