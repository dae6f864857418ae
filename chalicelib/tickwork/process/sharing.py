"""What a fork of this process would share with it, or would lack."""

import gc
import os
import socket
import stat
import threading
from contextlib import suppress

from urllib3 import PoolManager

from tickwork.process.family import HAS_PROC, process_table


def is_safe_to_fork() -> bool:
    """Whether a fork would be as good as a new import: there is no thread or child to lose, and no connection to share.

    It may close idle HTTP connections to make that so.
    """
    threads = len(os.listdir("/proc/self/task")) if HAS_PROC else threading.active_count()
    if threads > 1 or _has_children():
        return False
    if _has_connections():
        drop_idle_connections()
        return not _has_connections()
    return True


def drop_idle_connections() -> None:
    """Empties the HTTP pools of boto3 and requests, which connect again when they need to."""
    for found in gc.get_objects():
        if issubclass(type(found), PoolManager):
            found.clear()


def _has_children() -> bool:
    if not HAS_PROC:
        return sum(process.parent == os.getpid() for process in process_table()) > 0
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _has_connections() -> bool:
    """A killed run's connection would stay open here, and with it that run's transaction and locks."""
    return any(_is_connection(int(name)) for name in os.listdir("/dev/fd") if int(name) > 2)


def _is_connection(descriptor: int) -> bool:
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            blocking = os.get_blocking(descriptor)
            found = socket.socket(fileno=descriptor)
            try:
                peer = found.getpeername()
                # Lambda's own connection, through which the invocation came, is never used by a task.
                lambdas = isinstance(peer, tuple) and f"{peer[0]}:{peer[1]}" == os.environ.get("AWS_LAMBDA_RUNTIME_API")
                # A peer with no name is the other half of a pair, with which a library wakes itself.
                return found.type == socket.SOCK_STREAM and bool(peer) and not lambdas
            finally:
                os.set_blocking(found.detach(), blocking)
    return False
