"""What the system says of its processes: through /proc where that is Linux's, and otherwise through `ps`."""

import os
import resource
import subprocess
from contextlib import suppress
from typing import NamedTuple

HAS_PROC = os.path.exists("/proc/self/stat")


class Process(NamedTuple):
    """A row of the process table. `started` is in clock ticks since boot, or 0 where that isn't known."""

    pid: int
    parent: int
    session: int
    started: int
    zombie: bool


def read_proc(folder: int | str, name: str) -> bytes:
    """A file under /proc, or nothing if its process has gone or is another user's."""
    try:
        with open(f"/proc/{folder}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def read_process(pid: int) -> Process | None:
    """One row of the table, if /proc has it."""
    # The line is "pid (name) state parent group session ...", and the name can hold anything.
    fields = read_proc(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    # A process whose first thread has ended shows as a zombie while its other threads go on.
    zombie = fields[0] in b"ZX" and int(fields[17]) <= 1
    return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]), zombie)


def _table_from_ps() -> list[Process]:
    command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="]
    table = []
    for pid, parent, state in map(bytes.split, subprocess.check_output(command).splitlines()):
        with suppress(OSError):
            table.append(Process(int(pid), int(parent), os.getsid(int(pid)), 0, state.startswith(b"Z")))
    return table


def process_table() -> list[Process]:
    """Every process that can be seen from here."""
    if not HAS_PROC:
        return _table_from_ps()
    return [found for name in os.listdir("/proc") if name.isdigit() and (found := read_process(int(name)))]


def resident_bytes() -> int:
    """The memory that this process holds, or 0 where that isn't known."""
    fields = read_proc("self", "statm").split()
    return int(fields[1]) * resource.getpagesize() if fields else 0


def open_descriptors() -> list[int]:
    """This process's descriptors. Raises OSError if it can't open one more to list them. Lambda has no /dev/fd."""
    return [int(name) for name in os.listdir("/proc/self/fd" if HAS_PROC else "/dev/fd")]
