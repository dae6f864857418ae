"""The reference's machine: one event loop on virtual time, where plain functions can wait too."""

import asyncio
import types

from greenlet import getcurrent, greenlet


class VirtualLoop(asyncio.BaseEventLoop):
    """Instead of waiting for its next timer, it moves the clock there."""

    def __init__(self):
        super().__init__()
        self._now, self._selector = 0.0, self
        self.set_exception_handler(lambda *_: None)

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "the program waits for ever"
        self._now += timeout

    def _process_events(self, _):
        """There are no sockets."""

    def _write_to_self(self):
        """There are no threads to be woken by."""


def block(awaitable):
    """What `await` does, for a plain function that is somewhere inside `blocking`."""
    steps = awaitable.__await__()
    resume, given = steps.send, None
    while True:
        try:
            future = resume(given)
        except StopIteration as stop:
            return stop.value
        given = getcurrent().parent.switch(future)
        resume = steps.throw if given else steps.send


@types.coroutine
def _passing_on(future):
    yield future


async def blocking(coroutine):
    """Awaits the coroutine in a greenlet, so that any function that it calls may use `block`."""
    inner = greenlet(block)
    inner.gr_context = getcurrent().gr_context
    passed = inner.switch(coroutine)
    while not inner.dead:
        thrown = None
        try:
            await _passing_on(passed)
        except BaseException as error:
            thrown = error
        passed = inner.switch(thrown)
    return passed
