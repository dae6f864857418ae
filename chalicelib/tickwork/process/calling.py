"""Calling a user's function, and making an `Ending` of whatever it does."""

import copy
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, cast

from tickwork.errors import DefinitionError, StepFailed
from tickwork.model import conversion
from tickwork.model.attempts import Ending
from tickwork.model.policies import GiveUp, Retry, RetryAfter
from tickwork.model.values import MAX_RESULT, clip
from tickwork.process.event_loop import SHARED_LOOP, await_on_shared_loop
from tickwork.process.execution import Suspension

_MAX_TEXT = 16_000
_PLUMBING = ("tickwork.process.", "tickwork.engine.worker.", "asyncio.")


def call(
    function: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    retry: Retry | None = None,
    returns: Any = Any,
) -> Ending:
    """Calls `function` with copies of the arguments, awaits it if it is async, and says how that ended.

    `retry` decides whether a failure may be tried again, and `returns` is the result's annotation.
    Only `KeyboardInterrupt` is raised.
    """
    pid = os.getpid()
    if loop := SHARED_LOOP.get():
        loop.app_packages.add(str(getattr(function, "__module__", "")).partition(".")[0])
    try:
        result = function(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        if inspect.isawaitable(result):
            result = await_on_shared_loop(result)
    except BaseException as error:
        if os.getpid() != pid:
            _end_forked_child(error)
        if isinstance(error, KeyboardInterrupt):
            raise
        return _ending_of(error, retry)
    if os.getpid() != pid:
        _end_forked_child(SystemExit())
    try:
        stored, problem = conversion.kept(result, returns, "the result", MAX_RESULT)
    except DefinitionError as error:
        return Ending("succeeded", note=f"The result was dropped: {error}")
    return Ending("succeeded", result=stored, note=problem and f"The result is kept only as JSON: {problem}")


def is_suspension(error: BaseException) -> bool:
    """A real error beside a suspension isn't one: it fails the attempt, since otherwise nobody would hear of it."""
    return all(isinstance(each, Suspension) for each in _leaves(error))


def is_failure(error: BaseException) -> bool:
    """For middleware: whether what a task or a step raised is an error to report.

    Args:
        error: The exception.

    Returns:
        False for a suspension, a `RetryAfter`, a `TaskStopped` and `sys.exit(0)`, also inside a step or a group.
    """
    if isinstance(error, StepFailed) and error.__cause__:
        return is_failure(error.__cause__)
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_failure, error.exceptions))
    if isinstance(error, SystemExit):
        return bool(error.code)
    return isinstance(error, Exception) and not isinstance(error, RetryAfter)


def _end_forked_child(error: BaseException) -> NoReturn:
    """A child that the function forked has left the function. It ends as a program would, and speaks for no run."""
    status = (error.code or 0) if isinstance(error, SystemExit) else "".join(traceback.format_exception(error))
    with suppress(Exception):
        if not isinstance(status, int):
            print(status, file=sys.stderr)
        sys.stdout.flush()
    os._exit(status if isinstance(status, int) else 1)


def _leaves(error: BaseException) -> list[BaseException]:
    """An exception itself or, if it is a group, all that are inside it."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _causes(error: BaseException) -> list[BaseException]:
    """What the steps inside a step raised, from the outermost in."""
    leaves = _leaves(error.__cause__) if isinstance(error, StepFailed) and error.__cause__ else []
    return [found for leaf in leaves for found in (leaf, *_causes(leaf))]


def _ending_of(error: BaseException, retry: Retry | None) -> Ending:
    if is_suspension(error):
        return cast(Suspension, _leaves(error)[0]).ending
    if isinstance(error, SystemExit) and not error.code:
        return Ending("succeeded")
    return _failed(error, retry)


def _failed(error: BaseException, retry: Retry | None) -> Ending:
    failures = [each for each in _leaves(error) if not isinstance(each, Suspension)]
    # From the task's own frame on: those above it are Tickwork's.
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frames = frames.tb_next
    described = traceback.TracebackException(type(error), error, frames)
    # A group's own message is only a count, so the errors inside it are named instead.
    summary = "; ".join(
        f"{type(each).__name__}: {traceback.TracebackException(type(each), each, None)}".removesuffix(": ")
        for each in failures[:10]
    )
    # A step's failure is retried, or not, as whatever the step raised would be.
    failures += [cause for each in failures for cause in _causes(each)]
    delay = max((each.delay for each in failures if isinstance(each, RetryAfter)), default=None)
    covered = retry is not None and any(retry.covers(type(each)) for each in (error, *failures))
    given_up = any(isinstance(each, GiveUp) for each in failures)
    return Ending(
        "failed",
        error=clip(summary, _MAX_TEXT),
        traceback=clip("".join(described.format()), _MAX_TEXT),
        retryable=not given_up and (delay is not None or covered),
        retry_after=None if given_up else delay,
    )
