"""The loop in which a worker outside Lambda works a queue."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tickwork.aws.queues import Message
from tickwork.engine import Engine
from tickwork.engine.worker.launch import prepare
from tickwork.engine.worker.main import work
from tickwork.errors import TickworkError
from tickwork.model.wakeups import Wakeup
from tickwork.process.pool import Stop

# A poll is never abandoned, since SQS may still hand it a message. So this is also how long a stop can take.
POLL_SECONDS = 5
_MAX_BACKOFF = 30.0
_IN_FLIGHT_SECONDS = 3.0


@contextmanager
def _in_flight(engine: Engine, queue: str, message: Message) -> Iterator[None]:
    """Deletes the message when it has been handled, or after a few seconds.

    SQS finds the task that floods a queue by its messages in flight, so they must stay there for a while. But a long
    run would outlast the visibility timeout, and its wake-up end as a dead letter.
    """
    undeleted = [message]

    def delete() -> None:
        with suppress(IndexError, TickworkError):  # If it comes again, it finds nothing to do.
            engine.queues.delete(queue, undeleted.pop())

    cancel = engine.host.repeat(delete, _IN_FLIGHT_SECONDS)
    try:
        yield
    finally:
        cancel()
        delete()


def serve_queue(
    engine: Engine,
    queue: str,
    stop: Stop,
    handle: Callable[[Message], object] | None = None,
    wanted: Callable[[], bool] = lambda: True,
) -> None:
    """Takes one wake-up of `queue` at a time, while `wanted`, until `stop` is asked or the parent process has gone.

    `handle` is given each message. Without it, the message is worked here, and a run has no time limit but its own.
    """
    parent, backoff = os.getppid(), 0.5
    engine.clients.client("dynamodb")  # Now, and not while the first run is due.
    while not stop.asked and os.getppid() == parent:
        if not wanted():
            stop.wait(0.5)
            continue
        prepare(engine)  # Before taking a wake-up, which a worker that is ready could have had.
        try:
            for message in engine.queues.receive(queue, wait=POLL_SECONDS):
                with _in_flight(engine, queue, message):
                    if stop.asked or not wanted():
                        with suppress(ValueError):
                            engine.wake([Wakeup.from_json(message.body)])
                    elif handle:
                        handle(message)
                    else:
                        work(engine, [message.body], None, in_lambda=False)
            backoff = 0.5
        except TickworkError as error:
            if not stop.asked:
                backoff = min(backoff * 2, _MAX_BACKOFF)
                engine.telemetry.log("worker.failed", f"{error} (trying again in {backoff:g} s)", level="error")
                stop.wait(backoff)
