"""Running a shell command as a task."""

import codecs
import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from tickwork.errors import CommandFailed

TAIL_BYTES = 4096
LONGEST_LINE = 16_384
# The most that a pipe can be made to hold, so that one read empties it.
_READ_BYTES = 1 << 20
_EXIT_CHECK_SECONDS = 0.05


def run_command(command: str, *, cwd: Path, stdin: str | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a command, print its output line by line, and return the tail. Raises CommandFailed unless it exits with 0.

    `env` adds to this process's environment, and its SHELL replaces /bin/sh. The command stays in the caller's
    process group, where the supervisor can kill it.
    """
    with _start(command, cwd, stdin, env or {}) as process:
        try:
            tail = _relay(_output(process))
            status = process.wait()
        except BaseException:
            if process.poll() is None:
                _kill_tree(process.pid)
                process.wait()
            raise
    if status:
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise CommandFailed(f"the command {ending}" + (f":\n{tail.rstrip()}" if tail.strip() else ""))
    return tail


def _start(command: str, cwd: Path, stdin: str | None, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    shell = env.get("SHELL") or "/bin/sh"
    with ExitStack() as stack:
        source: IO[bytes] | int = subprocess.DEVNULL
        if stdin:
            # A file, because a pipe would block while the command isn't reading.
            source = file = stack.enter_context(tempfile.TemporaryFile())
            file.write(stdin.encode())
            file.seek(0)
        try:
            return subprocess.Popen(
                [shell, "-c", command],
                cwd=cwd,
                env={**os.environ, **env},
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise CommandFailed(f"the command couldn't be started with {shell} in {cwd}: {error}") from None


def _output(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """What the command writes until it exits. A child left in the background may keep the pipe open for longer."""
    assert process.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        exited = False
        while not exited:
            exited = process.poll() is not None
            if selector.select(0 if exited else _EXIT_CHECK_SECONDS):
                chunk = os.read(process.stdout.fileno(), _READ_BYTES)
                if not chunk:
                    return
                yield chunk


def _relay(chunks: Iterator[bytes]) -> str:
    """Print whole lines as they come, breaking very long ones, and return the end of the output."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    tail, unfinished = b"", ""
    try:
        for chunk in chunks:
            tail = (tail + chunk)[-TAIL_BYTES:]
            *lines, unfinished = (unfinished + decoder.decode(chunk)).split("\n")
            if len(unfinished) > LONGEST_LINE:
                cut = (len(unfinished) - 1) // LONGEST_LINE * LONGEST_LINE
                lines.append(unfinished[:cut])
                unfinished = unfinished[cut:]
            _print(lines)
    finally:
        if unfinished := unfinished + decoder.decode(b"", final=True):
            _print([unfinished])
    # The cut may have fallen inside a character.
    return tail.lstrip(bytes(range(0x80, 0xC0))).decode(errors="replace")


def _print(lines: list[str]) -> None:
    pieces = [line[at : at + LONGEST_LINE] for line in lines for at in range(0, len(line) or 1, LONGEST_LINE)]
    if pieces:
        print("\n".join(pieces), flush=True)


def _kill_tree(pid: int) -> None:
    """Kill a process and, where /proc lists them, its descendants. Its group can't be used: the caller is in it."""
    with suppress(ProcessLookupError, PermissionError):
        # Stopped first, so that it starts nothing new while its children are found.
        os.kill(pid, signal.SIGSTOP)
        try:
            for child in _children(pid):
                _kill_tree(child)
        finally:
            os.kill(pid, signal.SIGKILL)


def _children(parent: int) -> list[int]:
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            # "pid (name) state parent ...", where the name can hold anything.
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == parent:
                children.append(int(process.name))
    return children
