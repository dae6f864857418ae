"""Running a task in a forked process, under a guard."""

import codecs
import gc
import json
import logging
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from urllib3 import PoolManager

from tickwork.aws.codec import decode, encode
from tickwork.model.instants import SECOND, Micros
from tickwork.model.runs import Ending, Progress
from tickwork.process.ambient import enter_own_process
from tickwork.process.execution import Body, Deadline, Exit, Stamp, TaskStopped
from tickwork.process.guard import Order, Slot, fork, guard, signal_group
from tickwork.process.output import Lines, task_log_handlers

# Without it, a guard forked by another thread could inherit this one's end of the socket, and hide its exit.
_forking = threading.Lock()


@cache
def drop_idle_connections() -> None:
    """Empties the HTTP pools that were filled at import, such as a user's boto3 client's. Once is enough.

    Every task would otherwise inherit the same socket, and could read another's reply from it.
    """
    for found in gc.get_objects():
        if issubclass(type(found), PoolManager):
            found.clear()


class ForkedExecution:
    def __init__(self, body: Body, deadline: Deadline, stamp: Stamp, now: Callable[[], Micros]) -> None:
        drop_idle_connections()
        self._now = now
        self._progress, self._ending, self._report = Slot(8_000), Slot(300_000), Slot(200)
        self._lines = Lines(stamp, sys.stdout)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reaped = False
        order = self._order(deadline)
        sys.stdout.flush()
        sys.stderr.flush()
        with _forking:
            self._guard, far_end = socket.socketpair()
            self._output, output = os.pipe()

            def be_guard() -> None:
                self._guard.close()
                os.close(self._output)
                guard(far_end, order, lambda: self._be_task(body, output), self._report)

            try:
                self._pid = fork(be_guard)
            finally:
                far_end.close()
                os.close(output)
        os.set_blocking(self._output, False)
        self._sources: list[int] = [self._guard.fileno(), self._output]

    def _order(self, deadline: Deadline) -> Order:
        offset = time.monotonic() - self._now() / SECOND
        return deadline.soft / SECOND + offset, deadline.hard / SECOND + offset, deadline.cause

    def _be_task(self, body: Body, output: int) -> None:
        root = logging.getLogger()
        root.handlers, level = task_log_handlers()
        root.setLevel(level)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        enter_own_process()
        told = []

        def stop(*_: object) -> None:
            told.append(True)
            raise TaskStopped

        signal.signal(signal.SIGTERM, stop)
        ending = body(lambda progress: self._progress.write(encode(progress)))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # A task that swallowed the exception was still cut short.
        self._ending.write(encode(replace(ending, outcome="crashed") if told else ending))
        for stream in (sys.stdout, sys.__stdout__, sys.__stderr__):
            with suppress(Exception):
                stream.flush()  # type: ignore[union-attr]

    def set_deadline(self, deadline: Deadline) -> None:
        with suppress(OSError):  # The guard has just finished.
            self._guard.sendall(json.dumps(self._order(deadline)).encode() + b"\n")

    def progress(self) -> Progress | None:
        text = self._progress.read()
        return decode(Progress, text) if text else None

    def wait(self, seconds: float) -> Exit | None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            ready = select.select(self._sources, [], [], left)[0]
            if self._guard.fileno() in ready:
                return self._exit()
            if ready and not self._relay():
                self._sources.remove(self._output)
        return None

    def _relay(self) -> bool:
        """Logs what output there is. Returns whether there was any."""
        try:
            data = os.read(self._output, 65_536)
        except BlockingIOError:
            return False
        self._lines.feed(self._decoder.decode(data))
        return bool(data)

    def _reap(self) -> dict[str, object]:
        self._reaped = True
        os.waitpid(self._pid, 0)
        report: dict[str, object] = json.loads(self._report.read() or "{}")
        if isinstance(pid := report.get("pid"), int):
            signal_group(pid, signal.SIGKILL)  # The guard itself was killed before it could finish.
        return report

    def _exit(self) -> Exit:
        report = self._reap()
        self._relay()
        self._lines.finish()
        text = self._ending.read()
        ending = decode(Ending, text) if text else None
        if ending and ending.outcome != "crashed":
            return Exit(ending)
        status = -signal.SIGTERM if ending else report.get("status")
        return Exit(ending, report.get("cause"), _death(status))  # type: ignore[arg-type]

    def close(self) -> None:
        if not self._reaped:
            with suppress(OSError):
                self._guard.shutdown(socket.SHUT_WR)
            self._reap()
        self._guard.close()
        os.close(self._output)


def _death(status: object) -> str:
    if not isinstance(status, int) or status == -signal.SIGKILL:
        return "its process was killed (SIGKILL), most likely for running out of memory"
    if status < 0:
        name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
        return f"its process was killed by {name}"
    return f"its process exited with status {status} before the task returned"
