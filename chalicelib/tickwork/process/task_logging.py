"""Making each `logging` record of a task one line of JSON on its output, with its own level."""

import json
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from logging.handlers import MemoryHandler, QueueHandler, QueueListener
from typing import Any

from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter

# The format of the handler that Chalice gives to the logger with the app's name.
_CHALICE_FORMAT = "%(name)s - %(levelname)s - %(message)s"
_PLAIN = logging.Formatter()
_to_json = partial(json.dumps, separators=(",", ":"), default=str)


def queue_listeners() -> list[QueueListener]:
    """The listeners that are running. A `QueueHandler` doesn't know its own, so they are found by their threads."""
    owners = (getattr(getattr(thread, "_target", None), "__self__", None) for thread in threading.enumerate())
    return [owner for owner in owners if isinstance(owner, QueueListener)]


@cache
def _json_formatter() -> logging.Formatter:
    return LambdaPowertoolsFormatter(
        utc=True, use_rfc3339=True, location=None, json_serializer=_to_json, logger="%(name)s"
    )


def _line(record: logging.LogRecord, formatter: logging.Formatter) -> str:
    text = formatter.format(record)
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return _to_json({"level": record.levelname, **json.loads(text)})
    if type(formatter) is logging.Formatter:  # It only lays out what the JSON has as fields.
        return _json_formatter().format(record)
    return _to_json({"level": record.levelname, "message": text})  # A class of the app's may be hiding secrets.


def _write(handler: logging.Handler, record: logging.LogRecord) -> None:
    try:
        sys.stdout.write(_line(record, handler.formatter or _PLAIN) + "\n")
        sys.stdout.flush()
    except Exception:
        handler.handleError(record)


class TaskLogging(logging.Handler):
    """The root handler of a task. It writes the records that none of the app's own handlers brings to the console.

    Make it before standard output is redirected, so that it knows the streams that the app's handlers hold.
    """

    def __init__(self) -> None:
        super().__init__()
        self._consoles = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]

    def _is_console(self, handler: logging.Handler | None) -> bool:
        return isinstance(handler, logging.StreamHandler) and any(
            handler.stream is stream for stream in (sys.stdout, sys.stderr, *self._consoles)
        )

    def _shows(self, handler: logging.Handler | None) -> bool:
        if isinstance(handler, QueueHandler):
            listeners = (listener for listener in queue_listeners() if listener.queue is handler.queue)
            return any(self._shows(each) for listener in listeners for each in listener.handlers)
        return self._shows(handler.target) if isinstance(handler, MemoryHandler) else self._is_console(handler)

    def emit(self, record: logging.LogRecord) -> None:
        """Writes the record, unless it is the console's already."""
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(map(self._shows, logger.handlers)):
                return
            logger = logger.parent
        _write(self, record)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """In the block, the app's console handlers write JSON too, whenever they were made."""
        root, emit = logging.getLogger(), logging.StreamHandler.emit

        def emit_as_json(handler: "logging.StreamHandler[Any]", record: logging.LogRecord) -> None:
            (_write if self._is_console(handler) else emit)(handler, record)

        with ExitStack() as undo:

            def change(target: object, name: str, value: object) -> None:
                undo.callback(setattr, target, name, getattr(target, name))
                setattr(target, name, value)

            def change_level(logger: logging.Logger, level: int) -> None:
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(level)

            change(logging.StreamHandler, "emit", emit_as_json)
            # Lambda's own handler writes past the task's output, so its lines wouldn't name the run.
            kept = [handler for handler in root.handlers if not type(handler).__name__.startswith("LambdaLogger")]
            change(root, "handlers", [*kept, self])
            if root.level == logging.WARNING:
                # Nobody has chosen a level. A task's own INFO lines are wanted, but not botocore's.
                change_level(root, logging.INFO)
                if not logging.getLogger("botocore").level:
                    change_level(logging.getLogger("botocore"), logging.WARNING)
            for logger in _silenced_by_chalice():
                change(logger, "handlers", [handler for handler in logger.handlers if not _is_chalices(handler)])
                change(logger, "propagate", True)
                if logger.level == logging.ERROR:
                    change_level(logger, logging.NOTSET)
            yield


def _is_chalices(handler: logging.Handler) -> bool:
    return type(handler) is logging.StreamHandler and getattr(handler.formatter, "_fmt", None) == _CHALICE_FORMAT


def _silenced_by_chalice() -> list[logging.Logger]:
    """Chalice cuts the logger with the app's name off from the root, and drops its lines below ERROR."""
    return [
        logger
        for logger in list(logging.root.manager.loggerDict.values())
        if isinstance(logger, logging.Logger) and not logger.propagate and any(map(_is_chalices, logger.handlers))
    ]
