"""`scheduler.lock()`: a lock for any Python process."""

import functools
import inspect
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar, cast

from tickwork.aws.table import LINE_PAGE
from tickwork.engine import Engine
from tickwork.engine.gates import leasing
from tickwork.errors import AwsError, LockBusy, LockLost
from tickwork.model import names
from tickwork.model.instants import RENEW_EVERY, SECOND, SKEW, Micros
from tickwork.model.locks import StoredLock, Ticket
from tickwork.model.policies import Lock

F = TypeVar("F", bound=Callable[..., Any])

_RETRY_RENEWAL = 2.0
_SHORTEST_PAUSE: Micros = SECOND // 200


class HeldLock:
    """A lock that this process holds. It is renewed in the background.

    Nothing can stop the holder's code, so pass `token` to whatever the lock protects, or call `check()` often.
    """

    def __init__(self, engine: Engine, lock: StoredLock) -> None:
        self.name, self.token = lock.name, lock.token
        self._engine = engine
        self._lock = lock
        self._told = False

    def check(self) -> None:
        """Raises LockLost unless the lock is still held."""
        stored = self._engine.table.reread(self._lock)
        if stored is None or stored.owner != self._lock.owner or self._lapsed(stored):
            self._told = True
            raise self._lost()

    def _lapsed(self, lock: StoredLock) -> bool:
        return self._engine.host.now() >= lock.until - (0 if lock.until == lock.cap else SKEW)

    def _lost(self) -> LockLost:
        return LockLost(f"Lock {self.name!r} was lost: it reached at_most_for, its lease lapsed, or it was unlocked.")

    def _renew(self) -> float | None:
        try:
            self._lock = leasing.renew(self._engine, self._lock)
        except LockLost:
            return None
        except AwsError:
            return _RETRY_RENEWAL
        return RENEW_EVERY / SECOND


def _pause(found: leasing.Busy, seen: StoredLock, now: Micros) -> Micros:
    """Most of the time that those ahead will take, at the pace of the grants since the last look."""
    if found.ahead >= LINE_PAGE:
        return SECOND
    grants = found.lock.token - seen.token
    pace = (now - seen.granted) // (grants + 1)
    return min(max(int(pace * (0.7 * found.ahead + 0.1)), (found.ahead + 1) * _SHORTEST_PAUSE), SECOND)


def _acquire(engine: Engine, policy: Lock, wait: Micros) -> StoredLock:
    owner, began = names.new_token(), engine.host.now()
    ticket = Ticket(lock=policy.name, waiter=owner, since=began, until=began + wait + SKEW)
    holder = f"{socket.gethostname()}, process {os.getpid()}"
    joined, seen = False, None
    try:
        while isinstance(found := leasing.take(engine, policy, ticket, owner, holder=holder), leasing.Busy):
            now = engine.host.now()
            if now >= began + wait:
                raise LockBusy(f"Lock {policy.name!r} is busy: {found.holder} has it.")
            if not joined or found.in_line is False:
                joined = True
                leasing.join(engine, ticket)
            engine.host.sleep(min(_pause(found, seen or found.lock, now), began + wait - now) / SECOND)
            seen = found.lock
    except BaseException:
        if joined:
            with suppress(AwsError):
                leasing.leave(engine, ticket)
        raise
    return found


@contextmanager
def _hold(engine: Engine, policy: Lock, wait: Micros) -> Iterator[HeldLock]:
    held = HeldLock(engine, _acquire(engine, policy, wait))
    stop_renewing = engine.host.repeat(held._renew, RENEW_EVERY / SECOND)
    try:
        yield held
    finally:
        stop_renewing()
        intact = not held._lapsed(held._lock)
        with suppress(AwsError):  # The work is done, and the lease lapses by itself.
            intact &= leasing.release(engine, held._lock)
    if not intact and not held._told:
        raise held._lost()


class LockRequest(AbstractContextManager[HeldLock]):
    """A context manager, or a decorator that takes the lock for each call."""

    def __init__(self, engine: Callable[[], Engine], policy: Lock, wait: Micros) -> None:
        self._hold: Callable[[], AbstractContextManager[HeldLock]] = lambda: _hold(engine(), policy, wait)
        self._entered: list[AbstractContextManager[HeldLock]] = []

    def __enter__(self) -> HeldLock:
        hold = self._hold()
        held = hold.__enter__()
        self._entered.append(hold)
        return held

    def __exit__(self, *raised: Any) -> None:
        self._entered.pop(0).__exit__(*raised)

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def locked(*args: Any, **kwargs: Any) -> Any:
            with self._hold():
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def locked_async(*args: Any, **kwargs: Any) -> Any:
            with self._hold():
                return await function(*args, **kwargs)

        return cast(F, locked_async if inspect.iscoroutinefunction(function) else locked)
