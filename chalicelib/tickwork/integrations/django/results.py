"""A run, in the terms of Django's `TaskResult`."""

from datetime import datetime
from typing import Any

from tickwork import Attempt, Run
from tickwork.integrations.django.framework import base

# Keys of a run's context, and of its meta.
ENQUEUED_AT = "django.enqueued_at"
ERROR_CLASSES = "django.error_classes"

_STATUSES = {"queued": "READY", "running": "RUNNING", "succeeded": "SUCCESSFUL"}


def new_result(task: Any, run_id: str, args: Any, kwargs: Any, status: str = "READY", **fields: Any) -> Any:
    times = dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at", "finished_at"))
    fields = {**times, "errors": [], "worker_ids": [], **fields}
    status = base.TaskResultStatus[status]
    return base.TaskResult(
        task=task, id=run_id, args=args, kwargs=kwargs, status=status, backend=task.backend, **fields
    )


def with_return_value(result: Any, value: object) -> Any:
    object.__setattr__(result, "_return_value", value)  # Django's own backends set it this way.
    return result


def worker_ids(attempts: int) -> list[str]:
    """Django counts a task's attempts by these."""
    return [f"attempt-{number + 1}" for number in range(attempts)]


def enqueued_at(context: dict[str, str], scheduled_at: datetime) -> datetime:
    return datetime.fromisoformat(context[ENQUEUED_AT]) if ENQUEUED_AT in context else scheduled_at


def result_of(task: Any, run: Run) -> Any:
    errors = [_error(run, attempt) for attempt in run.attempts if attempt.outcome not in (None, "succeeded")]
    # A run that succeeded has a reason only if its result couldn't be kept, which to Django is a failure.
    status = "FAILED" if run.finished and run.reason else _STATUSES.get(run.state, "FAILED")
    if status == "FAILED" and (run.reason or not errors):
        errors.append(base.TaskError(exception_class_path="tickwork.RunFailed", traceback=run.reason or run.error))
    result = new_result(
        task,
        run.id,
        run.args,
        run.kwargs,
        status,
        enqueued_at=enqueued_at(run.context, run.scheduled_at),
        started_at=run.started_at,
        last_attempted_at=run.attempts[-1].started_at if run.attempts else None,
        finished_at=run.finished_at,
        errors=errors,
        worker_ids=worker_ids(len(run.attempts)),
    )
    return with_return_value(result, run.result)


def class_raised(run: Run, attempt: Attempt) -> str | None:
    """The dotted path of the exception's class, if the attempt ended with one that the task raised."""
    return run.meta.get(ERROR_CLASSES, {}).get(str(attempt.number)) if attempt.outcome == "failed" else None


def _error(run: Run, attempt: Attempt) -> Any:
    otherwise = "builtins.TimeoutError" if attempt.outcome == "timed_out" else "tickwork.RunFailed"
    path = class_raised(run, attempt) or otherwise
    return base.TaskError(exception_class_path=path, traceback=attempt.traceback or attempt.error)
