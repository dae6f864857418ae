"""JSON log lines through Powertools. Metrics ride in the same lines, in CloudWatch's embedded format."""

import json
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter

from tickwork.aws.metrics import embedded
from tickwork.model.runs import StoredRun

# Not "tickwork": Chalice puts a handler of its own on the logger that has the app's name.
_LOGGER = "tickwork.telemetry"


class StdoutHandler(logging.Handler):
    """Writes JSON to whatever sys.stdout is at the time."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_formatter())

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stdout.write(self.format(record) + "\n")
            sys.stdout.flush()
        except Exception:
            self.handleError(record)


@cache
def _formatter() -> LambdaPowertoolsFormatter:
    return LambdaPowertoolsFormatter(utc=True, use_rfc3339=True, location=None, json_serializer=_to_json)


def _to_json(line: object) -> str:
    return json.dumps(line, separators=(",", ":"), default=str)


@cache
def _logger() -> Logger:
    # The level is fixed because alarms count on the metrics in INFO lines.
    logger = Logger(service=_LOGGER, level="INFO", logger_handler=StdoutHandler(), logger_formatter=_formatter())
    logger.remove_keys(["service"])
    logging.getLogger(_LOGGER).propagate = False
    return logger


class Telemetry:
    def __init__(self, stack: str) -> None:
        self._stack = stack

    def keys(self, run: StoredRun) -> dict[str, Any]:
        return {"job": run.job, "task": run.task, "run_id": run.id, "attempt": len(run.attempts)}

    def log(
        self, action: str, message: str, *, level: str = "info", metrics: Mapping[str, float] | None = None, **keys: Any
    ) -> None:
        extra = {"action": action, "stack": self._stack, **keys}
        if metrics:
            extra.update(embedded(self._stack, metrics))
        getattr(_logger(), level)(message, extra=extra)

    def output_line(self, text: str, run: StoredRun) -> str:
        """A line that a task wrote, as a log line of its run. Structured logs and metrics keep their own keys."""
        own: dict[str, Any] = {}
        if text.startswith("{"):
            with suppress(ValueError, RecursionError):
                found = json.loads(text)
                own = found if "_aws" in found or {"level", "message", "timestamp"} <= found.keys() else {}
        if "timestamp" not in own:
            timestamp = _formatter().formatTime(logging.makeLogRecord({}))
            own = {"level": "INFO", "message": "" if own else text, "timestamp": timestamp, **own}
        keys = {"stack": self._stack, **self.keys(run)}
        # A metric's dimension may share a key's name, and must keep its value.
        line = {**keys, **own} if "_aws" in own else {**own, **keys}
        return _to_json({**line, "action": "task.output", "run_id": run.id}) + "\n"
