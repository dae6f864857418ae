"""Finding jobs by a part of their name, with work that doesn't grow with their number."""

from itertools import islice

from tickwork.engine import Engine
from tickwork.engine.queries import lists
from tickwork.model.records import Job

# The index finds names only by their start. Up to this many names fit in one page of it, to be looked through.
MAX_NAMES = 2_000


def tasks_of_first_jobs(engine: Engine) -> dict[str, str]:
    """Each job's task, by the job's name, for up to one more than `MAX_NAMES` jobs."""
    names = list(islice(engine.listings.job_names(MAX_NAMES + 1), MAX_NAMES + 1))
    # A job that a format 1 writer stored last has its task only in its own item.
    unknown = engine.listings.jobs_by_name(name for name, task in names if task is None)
    return {name: unknown[name].definition.task if name in unknown else task or "" for name, task in names}


def jobs_containing(engine: Engine, text: str, after: str | None, limit: int | None) -> list[Job] | None:
    """Returns the jobs with `text` in their name or their task's, or None if there are too many to look through."""
    if len(tasks := tasks_of_first_jobs(engine)) > MAX_NAMES:
        return None
    wanted = text.casefold()
    found = [name for name, task in tasks.items() if wanted in name.casefold() or wanted in task.casefold()]
    found = [name for name in found if name > (after or "")]
    return lists.records_of(engine, engine.table.jobs(found[:limit]))
