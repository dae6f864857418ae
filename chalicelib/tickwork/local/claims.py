"""How a `tickwork worker` tells `tickwork local` to leave a queue to it: a file lock, which dies with its holder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tickwork.aws.settings import announcements


def _path(endpoint: str, queue: str) -> Path:
    return announcements() / f"{urlsplit(endpoint).port}.{queue}.claim"


@contextmanager
def claiming(endpoint: str, queue: str) -> Iterator[None]:
    """For the length of the block, the `tickwork local` at `endpoint` leaves `queue` to this process."""
    with _path(endpoint, queue).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_unclaimed(endpoint: str, queue: str) -> bool:
    """Whether no `tickwork worker` is working `queue` of the `tickwork local` at `endpoint`."""
    try:
        with _path(endpoint, queue).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def forget_claims(endpoint: str) -> None:
    """Removes the lock files of the `tickwork local` at `endpoint`."""
    pattern = _path(endpoint, "*")
    for path in pattern.parent.glob(pattern.name):
        path.unlink(missing_ok=True)
