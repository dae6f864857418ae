"""Calling a user's function, and making an `Ending` of whatever it does."""

import copy
import inspect
import json
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from tickwork.errors import DefinitionError
from tickwork.model.policies import Retry, RetryAfter
from tickwork.model.runs import Ending
from tickwork.model.values import MAX_RESULT, clip, dumps, json_size
from tickwork.process.execution import Suspension

_MAX_TEXT = 16_000


def call(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], retry: Retry | None = None) -> Ending:
    try:
        result = function(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        if inspect.isawaitable(result):
            result = _finish(result)
    except Suspension as suspension:
        return suspension.ending
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return Ending("succeeded")
        return _failed(error, retry)
    try:
        json_size(result, "the result", MAX_RESULT, tuples=True)
    except DefinitionError as error:
        return Ending("succeeded", note=f"The result was dropped: {error}")
    return Ending("succeeded", result=json.loads(dumps(result)))


def _finish(awaitable: Awaitable[Any]) -> Any:
    import asyncio

    async def main() -> Any:
        return await awaitable

    return asyncio.run(main())


def _failed(error: BaseException, retry: Retry | None) -> Ending:
    # From the task's own frame on: the one above it is this module's.
    frames = error.__traceback__ and error.__traceback__.tb_next
    described = traceback.TracebackException(type(error), error, frames)
    chosen = error.delay if isinstance(error, RetryAfter) else None
    return Ending(
        "failed",
        error=clip(f"{type(error).__name__}: {described}".removesuffix(": "), _MAX_TEXT),
        traceback=clip("".join(described.format()), _MAX_TEXT),
        retryable=chosen is not None or (retry is not None and retry.covers(type(error))),
        retry_after=chosen,
    )
