"""A task's `print` and `logging` output, on its way to the log."""

import logging
import sys
from typing import TextIO

from tickwork.aws.telemetry import StdoutHandler
from tickwork.process.execution import Stamp

# Well inside the size of a CloudWatch log event, even if every character has to be escaped.
_MAX_LINE = 16_000


class Lines:
    """Cuts output into lines and stamps each. Output with no newline doesn't pile up."""

    def __init__(self, stamp: Stamp, to: TextIO) -> None:
        self._stamp = stamp
        self._to = to
        self._rest = ""

    def feed(self, text: str) -> None:
        *lines, self._rest = (self._rest + text).split("\n")
        if len(self._rest) >= _MAX_LINE:
            lines.append(self._rest)
            self._rest = ""
        for line in lines:
            for start in range(0, len(line), _MAX_LINE):
                self._to.write(self._stamp(line[start : start + _MAX_LINE].removesuffix("\r")))
        if lines:
            self._to.flush()

    def finish(self) -> None:
        self.feed("\n")


def task_log_handlers() -> tuple[list[logging.Handler], int]:
    """The root logger's handlers and level for a task: JSON to its output, in place of the console's and Lambda's."""
    root = logging.getLogger()
    consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    kept = [
        handler
        for handler in root.handlers
        if getattr(handler, "stream", None) not in consoles and not type(handler).__name__.startswith("LambdaLogger")
    ]
    ours = StdoutHandler()
    if root.level != logging.WARNING:
        return [*kept, ours], root.level
    # Nobody has chosen a level. A task's own INFO lines are wanted, but not botocore's.
    ours.addFilter(lambda record: record.levelno > logging.INFO or not record.name.startswith("botocore"))
    return [*kept, ours], logging.INFO
