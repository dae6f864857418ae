"""The throttle: each attempt takes a slot, and starts at that instant.

A slot is taken by the worker that has the run in hand, at most two seconds ahead, so the bound holds whatever has
piled up. The line only decides who is woken: a second's worth at a time, by the first of the batch before.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from tickwork.aws.connection import Conflict
from tickwork.aws.items import Key
from tickwork.aws.slots import take_slot
from tickwork.engine import Engine
from tickwork.engine.gates import lines
from tickwork.engine.gates.contract import Candidate, Gate, Go, Verdict
from tickwork.model.instants import NEVER, SECOND, Micros
from tickwork.model.lines import Line, Ticket
from tickwork.model.policies import Throttle
from tickwork.model.throttles import StoredThrottle, ThrottleCalls

# How long a worker sleeps for a slot rather than put the run in line: for a newcomer, and for one that has waited.
_NEWCOMER_SLEEP: Micros = SECOND // 2
_WAITER_SLEEP: Micros = 2 * SECOND
# The run is claimed this long before its slot, so that the claim doesn't make it late.
_HEAD_START: Micros = SECOND // 10


def look_ahead(candidate: Candidate) -> Verdict:
    """Comes before the lock, so that a run doesn't take a place only to give it back and wait for a slot."""
    return _admit(candidate, take=False) if candidate.task.lock else Go()


def _admit(candidate: Candidate, *, take: bool) -> Verdict:
    engine, run = candidate.engine, candidate.run
    if (run.continuing and not run.retries_step) or (
        policy := candidate.task.throttle_for(*candidate.arguments)
    ) is None:
        return Go()
    line = Line("throttle", policy.name)
    ticket = Ticket.of(run, line)
    for _ in engine.table.tries():
        (state, calls), now = _read(engine, policy), engine.host.now()
        called = _is_called(candidate, calls, ticket)
        worth_sleeping_for = now + (_WAITER_SLEEP if run.stands_in_line else _NEWCOMER_SLEEP)
        with suppress(Conflict):
            if called and state.next_slot(now) <= worth_sleeping_for:
                if take:
                    state = take_slot(engine.table, state, now, worth_sleeping_for)
                    if candidate.stands_in(line):
                        _call_next_batch(engine, state, calls, ticket)
                    candidate.slot = state.latest_slot
                    engine.sleep_until(candidate.slot - _HEAD_START)
                return Go()
            if candidate.must_join(line) and ticket not in candidate.tickets:
                candidate.join(line)
                continue  # Whoever called the last batch may have looked at the line before this ticket was in it.
            if called and (calls.first is None or not run.in_line or ticket.order <= calls.last):
                _call_again(engine, state, calls, ticket)
            return candidate.lined_up(line)
    raise AssertionError


def _read(engine: Engine, policy: Throttle) -> tuple[StoredThrottle, ThrottleCalls]:
    """Both items in one request. A throttle that is new, or was last used under another policy, is stored first."""
    blanks = StoredThrottle(name=policy.name), ThrottleCalls(name=policy.name)
    found: dict[Key, Any] = engine.table.get_all(map(Key.of, blanks))
    state, calls = (found.get(Key.of(blank), blank) for blank in blanks)
    return engine.table.change(state, StoredThrottle.put_under, policy), calls


def _is_called(candidate: Candidate, calls: ThrottleCalls, ticket: Ticket) -> bool:
    """Whether the run may take the next slot without passing anyone who hasn't been called."""
    if calls.first is None or ticket.order <= calls.last or candidate.run.in_line:
        return True  # The last is a run that was ready for a slot before, and had to wait for its lock instead.
    if candidate.stands_in(ticket.line):
        return [first.order for first in lines.front(candidate.engine, ticket.line, 1)] == [ticket.order]
    return False


def _call_next_batch(engine: Engine, state: StoredThrottle, calls: ThrottleCalls, ticket: Ticket) -> None:
    """The first of the last batch to get a slot calls the next batch."""
    for _ in engine.table.tries():
        if calls.are_for(state) and calls.reach_beyond(ticket):
            return
        after, promised = (max(calls.last, ticket.order), calls.until) if calls.are_for(state) else (ticket.order, 0)
        try:
            calls = _call_batch(engine, state, calls, after, promised)
            break
        except Conflict:
            calls = engine.table.stored(ThrottleCalls(name=calls.name))
    if calls.first is None and engine.table.tickets(ticket.line, 1, after):
        # Someone joined just now, and saw that a batch was still to be called.
        with suppress(Conflict):
            _call_batch(engine, state, calls, after, calls.until)


def _call_again(engine: Engine, state: StoredThrottle, calls: ThrottleCalls, ticket: Ticket) -> None:
    """For a run whose turn it is, but whose slot is too far off to sleep for."""
    if calls.are_for(state) and calls.first is not None and calls.first <= ticket.order <= calls.last:
        now = engine.host.now()
        lines.call(engine, [(ticket, _early(state.next_slot(now), now))])
    elif calls.are_for(state) and calls.first is None and ticket.order > calls.last:
        _call_batch(engine, state, calls, calls.last, calls.until)
    else:
        _call_batch(engine, state, calls, "", 0)


def _call_batch(
    engine: Engine, state: StoredThrottle, calls: ThrottleCalls, after: str, promised: Micros
) -> ThrottleCalls:
    """Wakes the next waiters behind `after`, for the slots that follow those `promised` to others."""
    slots = state.slots_for_a_batch(promised, engine.host.now())
    batch = lines.front(engine, Line("throttle", state.name), len(slots), after)
    calls = engine.table.save(calls.batch_called(state, batch, slots[len(batch) - 1]))
    now = engine.host.now()
    lines.call(engine, [(ticket, _early(slot, now)) for ticket, slot in zip(batch, slots, strict=False)])
    return calls


def _early(slot: Micros, now: Micros) -> Micros:
    """The last instant before a slot that SQS can deliver at. From there, workers take slots in the order they come."""
    return now + max(slot - now, 0) // SECOND * SECOND


def slot_without_waiting(engine: Engine, policy: Throttle) -> Micros | None:
    """For a step's further try: a slot that is near, unless runs are waiting in line for one."""
    state, calls = _read(engine, policy)
    now = engine.host.now()
    with suppress(Conflict):
        if calls.first is None and state.next_slot(now) <= now + _WAITER_SLEEP:
            return take_slot(engine.table, state, now, now + _WAITER_SLEEP).latest_slot
    return None


def start_on_time(engine: Engine, policy: Throttle, slot: Micros) -> None:
    """Called just before the task. An attempt that has missed its slot, as after a cold start, takes another."""
    lead = 0
    engine.sleep_until(slot)
    while (late := engine.host.now() - slot) >= policy.tolerance:
        slot = engine.persist(partial(_another_slot, engine, policy, lead))
        lead = min(2 * late, _WAITER_SLEEP)
        engine.sleep_until(slot)


def _another_slot(engine: Engine, policy: Throttle, lead: Micros) -> Micros:
    for _ in engine.table.tries():
        state, _calls = _read(engine, policy)
        with suppress(Conflict):
            return take_slot(engine.table, state, engine.host.now() + lead, NEVER).latest_slot
    raise AssertionError


def advance(engine: Engine, name: str) -> None:
    lines.call_first(engine, Line("throttle", name))


LOOK_AHEAD = Gate(look_ahead)
GATE = Gate(partial(_admit, take=True), line="throttle", advance=advance)
