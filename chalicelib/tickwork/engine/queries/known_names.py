"""Telling a mistyped name from one that merely has no runs."""

from tickwork.engine import Engine
from tickwork.engine.queries import lists, runs, search
from tickwork.errors import DefinitionError, JobNotFound
from tickwork.model.names import NAME, suggestion
from tickwork.model.run_filter import RunFilter


def _has_runs(engine: Engine, name: str) -> bool:
    return bool(NAME.fullmatch(name)) and any(runs.by_instant(engine, RunFilter(name), page=1))


def require_job_or_task(engine: Engine, name: str) -> None:
    tasks = engine.registry.tasks
    if name in tasks or _has_runs(engine, name):
        return
    try:
        lists.stored_job(engine, name)
    except JobNotFound:
        if hint := suggestion(name, tasks):
            raise JobNotFound(f"No job or task is named {name!r:.150}.{hint}") from None
        raise


def require_task(engine: Engine, task: str) -> None:
    """A program that declares no tasks can't tell, and a task that was deleted from the code still has its runs."""
    tasks = engine.registry.tasks
    if not tasks or task in tasks:
        return
    if NAME.fullmatch(task):
        if (job := engine.table.job(task)).definition.task not in ("", task):
            raise DefinitionError(f"{task!r} is a job, whose task is {job.definition.task!r}.")
        if _has_runs(engine, task):
            return
    hint = suggestion(task, tasks) or f" The tasks are: {', '.join(sorted(tasks)[:20])}."
    raise DefinitionError(f"No task is named {task!r:.150}.{hint}")


def is_only_a_task_of_jobs(engine: Engine, name: str) -> bool:
    """Whether it is no job's name, but that of a task that jobs have. It looks at no more than 2,000 of them."""
    if name not in engine.registry.tasks or name in engine.registry.jobs or not engine.table.job(name).removed:
        return False
    declared = (job.task.name for job in engine.registry.jobs.values())
    return name in declared or name in search.tasks_of_first_jobs(engine).values()
