"""The guard: a small process between the supervisor and the task, which does nothing but stop the task in time.

    supervisor --- socket --- guard (its own session) --- task (its own process group) --- subprocesses

The supervisor may be stuck in a request, stopped or dead, and the task may hold the GIL or swallow every
exception. The guard depends on neither: it kills the task when its deadline passes or the socket closes.
"""

import ctypes
import json
import mmap
import os
import select
import signal
import socket
import struct
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_HEADER = struct.Struct("II")

# The soft and hard deadlines, on the monotonic clock, and their cause.
Order = tuple[float, float, str]


class Slot:
    """The latest of some text, in memory shared across forks. Neither side ever waits for the other."""

    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, _HEADER.size + size)

    def write(self, text: str) -> None:
        data = text.encode()
        self._memory[: _HEADER.size + len(data)] = _HEADER.pack(len(data), zlib.crc32(data)) + data

    def read(self) -> str | None:
        """None if nothing is there, or a write is half done."""
        size, checksum = _HEADER.unpack_from(self._memory)
        data = self._memory[_HEADER.size : _HEADER.size + size]
        return data.decode() if data and zlib.crc32(data) == checksum else None


def fork(child: Callable[[], None]) -> int:
    """The child never returns into its parent's code."""
    if pid := os.fork():
        return pid
    try:
        child()
        os._exit(0)
    finally:
        os._exit(70)


def die_with_parent() -> None:
    """On Linux. Elsewhere, a process has to notice for itself."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def guard(supervisor: socket.socket, order: Order, task: Callable[[], None], report: Slot) -> None:
    """Runs `task` in a process group, and returns once all that it started is dead."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if time.monotonic() >= order[0]:
        report.write(json.dumps({"cause": order[2]}))
        return
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start_task() -> None:
        os.setpgid(0, 0)
        supervisor.close()
        die_with_parent()
        task()

    pid = fork(start_task)
    with suppress(OSError):
        os.setpgid(pid, pid)  # Both sides do it, so that it is done before either goes on.
    report.write(json.dumps({"pid": pid}))
    exits, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        status, cause = _watch(supervisor, exits, pid, order)
    finally:
        _kill_everything(pid)
    report.write(json.dumps({"status": status, "cause": cause}))


def _watch(supervisor: socket.socket, exits: socket.socket, pid: int, order: Order) -> tuple[int | None, str | None]:
    """Waits for the task's exit status, or for the moment to kill it. Also returns why it was told to stop."""
    soft, hard, cause = order
    told, unread = False, b""
    while True:
        exited, status = os.waitpid(-1, os.WNOHANG)
        if exited == pid:
            return os.waitstatus_to_exitcode(status), cause if told else None
        now = time.monotonic()
        if now >= hard:
            return None, cause
        if now >= soft and not told:
            told = True
            signal_group(pid, signal.SIGTERM)
        ready = select.select([supervisor, exits], [], [], 0 if exited else (hard if told else soft) - now)[0]
        if exits in ready:
            exits.recv(4096)
        if supervisor in ready:
            if not (received := supervisor.recv(4096)):
                return None, "lost"
            *orders, unread = (unread + received).split(b"\n")
            for new_soft, new_hard, new_cause in map(json.loads, orders):
                # A task that has been told to stop can't be reprieved.
                soft, hard, cause = (soft, min(hard, new_hard), cause) if told else (new_soft, new_hard, new_cause)


def _kill_everything(pid: int) -> None:
    signal_group(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            # On Linux, a subprocess that left the group becomes the guard's child when its parent dies.
            for child in _children():
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
            time.sleep(0.001)


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found
