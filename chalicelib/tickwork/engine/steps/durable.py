"""Steps inside a worker. The task is called from the top each time, and a step whose outcome is stored returns that.

Every kind of step goes through `_step`: it is checked, brought to an outcome unless it has one, and then given to the
task in its turn.
"""

import copy
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tickwork.engine.steps import kin
from tickwork.engine.steps.base import Asked, ChildCall, FunctionCall, Steps, Tried, failure
from tickwork.engine.steps.children import Children
from tickwork.engine.steps.invocation import Invocation, to_the_end
from tickwork.engine.steps.results import digest_of_call, from_stored, with_result
from tickwork.engine.steps.sequencer import Pause
from tickwork.errors import WaitTimeout
from tickwork.model.instants import MINUTE, NEVER, SECOND, Micros, show_span
from tickwork.model.policies import Retry
from tickwork.model.raised import Verdict, describe, in_words, judge, misuse, rebuild, root_cause
from tickwork.model.steps import MAX_STEPS, LogEntry, Signal, Undo
from tickwork.model.stored import replace
from tickwork.model.values import clip
from tickwork.model.waits import Wait
from tickwork.process.execution import TaskStopped

T = TypeVar("T")
# Takes a waiting entry to its outcome, which it stages.
Advance = Callable[[LogEntry], Awaitable[LogEntry]]

_MAX_ERROR = 2000
# How long a replay waits at most for the task to cancel a step as it did the first time.
_CANCELLATION_PATIENCE: Micros = 5 * MINUTE


def _cancellation() -> Any:
    """For `except`: asyncio's `CancelledError`, without importing asyncio for a task that doesn't use it."""
    return getattr(sys.modules.get("asyncio"), "CancelledError", ())


class DurableSteps(Steps):
    def __init__(self, invocation: Invocation) -> None:
        super().__init__()
        self._call = invocation
        self._engine, self._log, self._sequencer = invocation.engine, invocation.log, invocation.sequencer
        # The steps whose function was cancelled while it was under way.
        self._cut_off: set[str] = set()
        invocation.steps = self

    def _now(self) -> Micros:
        return self._engine.host.now()

    # What all kinds share.

    async def _step(
        self, asked: Asked, advance: Advance, read: Callable[[LogEntry], Awaitable[T]], arguments: str | None = None
    ) -> T:
        """`read` gives the value of an entry that stands, or raises its error."""
        call, is_inner = self._call, self.enclosing is not None
        call.refuse_if_over(asked, is_inner)
        self._check(asked)
        stored = self._log.journal.entries.get(asked.name)
        self._check_against(asked, stored, arguments)
        follows_commit = call.note_step(asked, is_stored=bool(stored and stored.state != "cleared"), is_inner=is_inner)
        undo = Undo(asked.undo.name, asked.undo.queue) if asked.undo else None
        new = LogEntry(journal=self._log.name, name=asked.name, kind=asked.kind, started=self._now(), undo=undo)
        new = replace(new, seen=self._sequencer.seen, inner=is_inner, leg=self._log.run.legs, arguments=arguments)
        with self._sequencer.step(), call.timeouts.step():
            try:
                if stored and stored.abandoned:
                    stored = await self._await_cancellation(asked, stored)
                if stored is None or not stored.stands():
                    entry = self._entry_to_advance(stored, new)
                    if follows_commit and asked.kind == "step":
                        # If the run is cut off in this step, the entry shows that the transaction had ended.
                        self._log.prepare(False)
                        await self._store(asked, entry)
                    stored = await advance(entry)
                    await call.flush(asked)
                return await self._in_turn(asked, stored, read, is_inner)
            except _cancellation():
                if not self._sequencer.is_over and not call.is_stopped():
                    await self._abandon(asked, new, is_inner)
                raise
            except TaskStopped:
                call.stop()  # It may have come to a branch, whose error nobody looks at.
                raise

    @staticmethod
    def _entry_to_advance(stored: LogEntry | None, new: LogEntry) -> LogEntry:
        if stored is None:
            return new
        return replace(stored, undo=new.undo, meta=None) if stored.state == "waiting" else stored.begun_again(new)

    def _check_against(self, asked: Asked, stored: LogEntry | None, arguments: str | None) -> None:
        name = asked.name
        if stored is None or stored.state == "cleared":
            if self._log.journal.count + self._sequencer.active >= MAX_STEPS:
                raise misuse(
                    f"step {name!r} is past the limit of {MAX_STEPS:,} steps in a run. Give parts to children."
                )
        elif stored.kind != asked.kind:
            raise misuse(f"step {name!r} is stored as a {stored.kind}, but is now a {asked.kind}. Give it a new name.")
        elif not stored.stands() or stored.arguments in (None, arguments):
            return
        elif self._log.journal.follows_a_redone_step(name):
            raise self._call.hazards.refusal(
                f"step {name!r} was done with other arguments, before an earlier step was undone and done again",
                f"Retry with from_step={name!r} to do it again, or give it an undo.",
            )
        elif stored.leg < self._log.run.legs:
            raise misuse(
                f"step {name!r} was done before continue_later(), with other arguments, and would return that result. "
                "Put what differs in its name: f'import-{page}'."
            )

    async def _in_turn(
        self, asked: Asked, entry: LogEntry, read: Callable[[LogEntry], Awaitable[T]], is_inner: bool
    ) -> T:
        """The value is read first, so that no request comes between a step's turn and the task."""
        position = self._log.journal.positions[asked.name]
        try:
            value = await read(entry)
        except Exception:
            await self._call.take_turn(asked, position, is_inner)
            raise
        await self._call.take_turn(asked, position, is_inner)
        return value

    async def _await_cancellation(self, asked: Asked, stored: LogEntry) -> LogEntry:
        """For a step that the task cancelled before. It usually does so again, and this then raises."""
        if asked.name in self._log.may_take_up:
            self._sequencer.pass_over(self._log.journal.positions[asked.name])
            await self._call.pause(asked, Pause(until=0))
            entry = stored.taken_up_again()
            self._call.stage_outcome(entry) if entry.stands() else self._call.stage(entry)
            await self._call.flush(asked)
            return entry
        lasted = min((stored.finished or 0) - stored.started + 2 * SECOND, _CANCELLATION_PATIENCE)
        await self._call.pause(asked, Pause(until=self._now() + lasted, pinned=True))
        self._sequencer.pass_over(self._log.journal.positions[asked.name])
        error = "the task cancelled it earlier in this run, so it stays cancelled, but didn't do so on this replay"
        raise failure(replace(stored, error=error), None)

    async def _abandon(self, asked: Asked, new: LogEntry, is_inner: bool) -> None:
        """Stores that the task has cancelled a step. The cancellation then waits its turn, like an outcome."""
        journal = self._log.journal
        entry = journal.entries.get(asked.name)
        if entry is None or not entry.abandoned:
            if entry and entry.stands():
                self._sequencer.pass_over(journal.positions[asked.name])
            is_begun = entry is not None and (entry.state == "waiting" or entry.stands())
            entry = entry if entry and is_begun else self._entry_to_advance(entry, new)
            self._log.prepare(False)
            entry = replace(entry, trying=entry.trying or asked.name in self._cut_off)
            self._call.stage_outcome(entry := entry.as_abandoned(self._now()))
            try:
                await self._call.flush(asked)
                if entry.state == "waiting":
                    await self._call.request(asked, partial(kin.cancel_children, self._engine, entry))
            except BaseException:
                self._sequencer.pass_over(journal.positions[asked.name])
                raise
        await self._call.take_turn(asked, journal.positions[asked.name], is_inner)

    def _next_try(self, entry: LogEntry, retry: Retry | None, verdict: Verdict) -> Micros | None:
        """When a step whose latest try has failed is tried again, if it is."""
        if retry is None or not verdict.retryable or entry.tries >= retry.attempts:
            return None
        return self._now() + (retry.delay(entry.tries) if verdict.delay is None else verdict.delay)

    async def _back_off(self, asked: Asked, entry: LogEntry, retry: Retry | None) -> None:
        """Waits until a further try is due, and the task's halt and throttle allow it."""
        wait = Wait("retry", f"{entry.tries + 1} of {retry.attempts if retry else 1}", step=asked.name)
        if self._now() < (entry.until or 0):
            await self._call.pause(asked, Pause(wait=wait, until=entry.until, involuntary=True))
        while not await self._call.request(asked, self._call.admit_try):
            await self._call.pause(asked, Pause(wait=wait, until=self._now() + SECOND, involuntary=True, at_once=True))

    async def _store(self, asked: Asked, entry: LogEntry) -> LogEntry:
        """For an entry that isn't an outcome."""
        self._call.stage(entry)
        await self._call.flush(asked)
        return entry

    # Functions.

    async def function(self, asked: Asked, call: FunctionCall) -> Any:
        self._check_function(asked, call.function)
        raised: list[BaseException] = []

        async def read(entry: LogEntry) -> Any:
            if entry.state == "failed":
                raise failure(entry, raised.pop() if raised else rebuild(entry.raised))
            if entry.error:
                raise misuse(f"{entry.error} The function has run, and isn't called again.")
            large = entry.large_result
            stored = (
                await self._call.request(asked, partial(self._engine.values.read, large)) if large else entry.result
            )
            return from_stored(asked.name, call.function, stored, entry.scalar)

        return await self._step(asked, partial(self._try_function, asked, call, raised), read, digest_of_call(*call))

    async def _try_function(
        self, asked: Asked, call: FunctionCall, raised: list[BaseException], entry: LogEntry
    ) -> LogEntry:
        retry, own = asked.retry or self._call.retry, self._call.retry
        # The task's next attempt would repeat a step that was cut off. One that allows fewer tries notes each start.
        notes_start = retry is not None and own is not None and retry.attempts < own.attempts
        if entry.trying:
            entry = replace(entry, tries=entry.tries + 1, trying=False, until=None)
            if retry is None or entry.tries >= retry.attempts:
                error = "it was cut off by a crash or a timeout, and has no try left. It may have had its effect"
                return self._call.stage_outcome(entry.failed(error, self._now()))
        while True:
            await self._call.move_if_late(asked)
            self._log.prepare(asked.undo is not None)
            if entry.tries:
                await self._back_off(asked, entry, retry)
            if notes_start:
                await self._store(asked, replace(entry, trying=True))
            with self._call.noting_meta():
                tried, cancelled = await self._call_function(asked, entry, call)
            entry, self._call.has_progressed = replace(entry, tries=entry.tries + 1, until=None), True
            if tried.error is None:
                entry = self._call.stage_outcome(with_result(entry, call.function, tried.value, self._now()))
            else:
                cause = root_cause(tried.error)
                text = clip(in_words(tried.error), _MAX_ERROR)
                # Another try would skip the steps inside this one, whose rows are gone.
                is_lost = self._call.hazards.rolled_back_by(tried.error, self._log.journal)
                verdict = (
                    Verdict(False) if is_lost or isinstance(tried.error, SystemExit) else judge(tried.error, retry)
                )
                if (until := self._next_try(entry, retry, verdict)) is None:
                    raised.append(cause)
                    entry = self._call.stage_outcome(entry.failed(text, self._now(), describe(cause)))
                else:
                    self._call.report_try(entry, text)
                    entry = await self._store(asked, entry.put_off(text, until))
            if cancelled:
                await self._call.flush(asked)
                raise cancelled
            if entry.stands():
                return entry
            self._call.refuse_if_over(asked, entry.inner)

    async def _call_function(
        self, asked: Asked, entry: LogEntry, call: FunctionCall
    ) -> tuple[Tried, BaseException | None]:
        """How the function ended, and the cancellation that came meanwhile, if the function outlasted one.

        An async one has an asyncio task of its own, so that it isn't cut off when its run suspends or ends.
        """
        if not asked.awaited:
            return await self._try(asked, entry, call), None
        import asyncio

        trying: asyncio.Task[Tried] = asyncio.ensure_future(self._try(asked, entry, call))
        cancelled = await to_the_end(trying, lambda: self._call.is_stopped() or self.suspension is None)
        if not trying.cancelled():
            return trying.result(), cancelled
        if cancelled or self._sequencer.is_over:
            self._cut_off.add(asked.name)
            raise cancelled or asyncio.CancelledError
        return Tried(error=asyncio.CancelledError("something that the function awaited was cancelled")), None

    # Waits.

    async def sleep(self, asked: Asked, until: Callable[[Micros], Micros]) -> None:
        async def advance(entry: LogEntry) -> LogEntry:
            self._log.prepare(False)
            if is_new := entry.until is None:
                entry = replace(entry, until=until(self._now()))
            if self._now() < (entry.until or 0) and is_new:
                await self._store(asked, entry)
            if self._now() < (entry.until or 0) or not is_new:
                await self._call.pause(asked, Pause(wait=Wait("sleep", asked.name), until=entry.until))
            return self._call.stage_outcome(entry.succeeded(None, self._now()))

        async def read(_: LogEntry) -> None:
            """A sleep has no value."""

        await self._step(asked, advance, read)

    async def wait_for(self, asked: Asked, timeout: Micros | None) -> Any:
        """Only this log decides between the signal and the timeout, so they can't both win."""
        wanted, table = Signal(journal=self._log.name, name=asked.name), self._engine.table

        async def sent_by(deadline: Micros | None) -> Signal | None:
            signal = await self._call.request(asked, partial(table.reread, wanted))
            return signal if signal and not signal.spent and signal.sent <= (deadline or NEVER) else None

        async def advance(entry: LogEntry) -> LogEntry:
            self._log.prepare(False)
            if is_new := not self._log.journal.is_waiting(asked.name):
                entry = replace(entry, until=None if timeout is None else self._now() + timeout)
            # Beside other branches it waits its turn, so that of two signals the one that was sent first wins.
            looks = is_new and self._call.may_block(asked)
            if (signal := await sent_by(None) if looks else None) is None and not (looks and timeout == 0):
                entry = await self._store(asked, entry) if is_new else entry
                pause = Pause(wait=Wait("signal", asked.name), until=entry.until, news=wanted, has_looked=looks)
                await self._call.pause(asked, pause)
                signal = await sent_by(entry.until)
            if signal is None:
                error = f"No signal {asked.name!r} came in {show_span((entry.until or 0) - entry.started)}."
                return self._call.stage_outcome(entry.failed(error, self._now()))
            return self._call.stage_outcome(
                replace(entry.succeeded(signal.value, self._now()), large_result=signal.large_value)
            )

        async def read(entry: LogEntry) -> Any:
            if entry.state == "failed":
                raise WaitTimeout(entry.error or "", entry.key)
            if large := entry.large_result:
                return await self._call.request(asked, partial(self._engine.values.read, large))
            return copy.deepcopy(entry.result)

        return await self._step(asked, advance, read)

    def continue_later(self, delay: Micros) -> None:
        self._refuse_inside_step("continue_later()")
        self._call.continue_later(delay)

    # Children.

    async def children(self, asked: Asked, calls: Sequence[ChildCall], *, return_failures: bool) -> list[Any]:
        children = Children(self._engine, self._log, LogEntry(), calls, self._call.context)

        async def read(entry: LogEntry) -> list[Any]:
            if entry.state == "failed":
                raise failure(entry, rebuild(entry.raised))
            children.entry = entry
            is_at_hand = entry.has_results and not entry.large_result and (entry.kind == "call" or children.is_current)
            return children.results() if is_at_hand else await self._call.request(asked, children.results)

        request = calls[0].request if asked.kind == "call" else None
        arguments = digest_of_call(None, tuple(request.args), request.kwargs) if request else None
        return await self._step(asked, partial(self._try_children, asked, children, return_failures), read, arguments)

    async def _try_children(self, asked: Asked, children: Children, return_failures: bool, entry: LogEntry) -> LogEntry:
        request, run = partial(self._call.request, asked), self._log.run.id
        retry = asked.retry if return_failures else asked.retry or self._call.retry
        children.entry = entry
        self._log.prepare(True)
        if not children.is_current:
            await request(children.upgrade)
        is_going = self._log.journal.is_waiting(asked.name) and bool(entry.current_rounds) and entry.until is None
        is_inherited = is_going
        while True:
            if not is_going and children.entry.until is not None:
                await self._back_off(asked, children.entry, retry)
            if is_going or await request(children.begin_round):
                await self._await_children(asked, children, is_new=not is_going)
            setback, is_going = await request(partial(children.setback, retry)), False
            # Children that were cancelled along with the step, or with an earlier run, get another round for nothing.
            if setback and children.entry.run != run and is_inherited:
                is_inherited = False
                continue
            entry = replace(await request(children.counted), tries=children.entry.tries + 1)
            until = setback and self._next_try(entry, retry, setback.verdict)
            if setback and until is not None:
                self._call.report_try(entry, setback.error)
                children.entry = await self._store(asked, entry.put_off(setback.error, until))
            elif setback and not return_failures:
                entry = entry.failed(setback.error, self._now(), setback.raised)
                return self._call.stage_outcome(replace(entry, obstacle=setback.obstacle))
            else:
                return self._call.stage_outcome(entry.succeeded(entry.result, self._now()))

    async def _await_children(self, asked: Asked, children: Children, *, is_new: bool) -> None:
        request, count = partial(self._call.request, asked), children.entry.rounds[-1].count
        if not children.is_current and children.entry.run == self._log.run.id:
            await request(children.require_same_calls)
        has_looked = children.entry.created < count or children.entry.run != self._log.run.id
        if has_looked and await request(children.await_round):
            return
        if not is_new and children.entry.created < count:
            await request(children.require_same_calls)
        while children.entry.created < count:
            await request(children.create_some)
            if children.entry.created < count:
                self._call.has_progressed = True
                await self._call.move_if_late(asked)
        pause = Pause(wait=Wait("children", asked.name), news=children.entry.join(), has_looked=has_looked)
        await self._call.pause(asked, pause)
