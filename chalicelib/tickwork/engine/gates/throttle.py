"""The throttle: each attempt takes a slot, and starts at that instant.

A slot is taken by the worker that has the run in hand, at most two seconds ahead, so the bound holds whatever has
piled up. The line only decides who is woken: a second's worth at a time, by the first of the batch before.
"""

from contextlib import suppress
from functools import partial

from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.engine.gates import lines
from tickwork.engine.gates.contract import Candidate, Gate, Go, Verdict
from tickwork.model.instants import SECOND, Micros
from tickwork.model.lines import Line, Ticket
from tickwork.model.policies import Throttle
from tickwork.model.throttles import StoredThrottle

# How long a worker sleeps for a slot rather than put the run in line: for a newcomer, and for one that has waited.
_NEWCOMER_SLEEP: Micros = SECOND // 2
_WAITER_SLEEP: Micros = 2 * SECOND


def look_ahead(candidate: Candidate) -> Verdict:
    """Comes before the lock, so that a run doesn't take a place only to give it back and wait for a slot."""
    return _admit(candidate, take=False) if candidate.task.lock else Go()


def _admit(candidate: Candidate, *, take: bool) -> Verdict:
    engine, run = candidate.engine, candidate.run
    if run.continuing or (policy := candidate.task.throttle_for(*candidate.arguments)) is None:
        return Go()
    line = Line("throttle", policy.name)
    ticket = Ticket.of(run, line)
    for _ in engine.table.tries():
        state, now = engine.table.stored(StoredThrottle(name=policy.name)), engine.host.now()
        slot, called = state.next_slot(policy, now), _is_called(candidate, state, ticket)
        with suppress(Conflict):
            if called and slot <= now + (_WAITER_SLEEP if run.stands_in_line else _NEWCOMER_SLEEP):
                if not take:
                    return Go()
                _take_slot(engine, policy, state, slot, ticket if candidate.stands_in(line) else None)
                engine.sleep_until(slot)
                candidate.slot = slot
                return Go()
            if candidate.must_join(line) and ticket not in candidate.tickets:
                candidate.join(line)
                continue  # Whoever called the last batch may have looked at the line before this ticket was in it.
            if called and (state.first_called is None or not run.in_line or ticket.order <= state.last_called):
                _call_again(engine, policy, state, ticket, slot)
            return candidate.lined_up(line)
    raise AssertionError


def _is_called(candidate: Candidate, state: StoredThrottle, ticket: Ticket) -> bool:
    """Whether the run may take the next slot without passing anyone who hasn't been called."""
    if state.first_called is None or ticket.order <= state.last_called or candidate.run.in_line:
        return True  # The last is a run that was ready for a slot before, and had to wait for its lock instead.
    if candidate.stands_in(ticket.line):
        return [first.order for first in lines.front(candidate.engine, ticket.line, 1)] == [ticket.order]
    return False


def _take_slot(engine: Engine, policy: Throttle, read: StoredThrottle, slot: Micros, ticket: Ticket | None) -> None:
    """The first of the last batch to get a slot calls the next batch, in the same write."""
    state = read.slot_taken(policy, slot)
    if ticket is None or (read.follows(policy) and read.has_called_beyond(ticket)):
        engine.table.save(state)
        return
    # What was promised under another limit is void.
    after, promised = (
        (max(read.last_called, ticket.order), read.called_until) if read.follows(policy) else (ticket.order, 0)
    )
    state = _call_batch(engine, policy, state, after, promised)
    if state.first_called is None and engine.table.tickets(ticket.line, 1, after):
        # Someone joined just now, and saw that a batch was still to be called.
        with suppress(Conflict):
            _call_batch(engine, policy, state, after, state.called_until)


def _call_again(engine: Engine, policy: Throttle, state: StoredThrottle, ticket: Ticket, slot: Micros) -> None:
    """For a run whose turn it is, but whose slot is too far off to sleep for."""
    if (
        state.follows(policy)
        and state.first_called is not None
        and state.first_called <= ticket.order <= state.last_called
    ):
        lines.call(engine, [(ticket, _early(slot, engine.host.now()))])
    elif state.follows(policy) and state.first_called is None and ticket.order > state.last_called:
        _call_batch(engine, policy, state, state.last_called, state.called_until)
    else:
        _call_batch(engine, policy, state, "", 0)


def _call_batch(
    engine: Engine, policy: Throttle, state: StoredThrottle, after: str, promised: Micros
) -> StoredThrottle:
    """Wakes the next waiters behind `after`, for the slots that follow those `promised` to others."""
    slots = state.slots_for_a_batch(policy, promised, engine.host.now())
    batch = lines.front(engine, Line("throttle", policy.name), len(slots), after)
    state = engine.table.save(state.batch_called(policy, batch, slots[len(batch) - 1]))
    now = engine.host.now()
    lines.call(engine, [(ticket, _early(slot, now)) for ticket, slot in zip(batch, slots, strict=False)])
    return state


def _early(slot: Micros, now: Micros) -> Micros:
    """The last instant before a slot that SQS can deliver at. From there, workers take slots in the order they come."""
    return now + max(slot - now, 0) // SECOND * SECOND


def start_on_time(engine: Engine, policy: Throttle, slot: Micros) -> None:
    """Called just before the task. An attempt that has missed its slot, as after a cold start, takes another."""
    lead = 0
    while (late := engine.host.now() - slot) >= policy.tolerance:
        for _ in engine.table.tries():
            state = engine.persist(lambda: engine.table.stored(StoredThrottle(name=policy.name)))
            slot = state.next_slot(policy, engine.host.now() + lead)
            with suppress(Conflict):
                engine.persist(partial(engine.table.save, state.slot_taken(policy, slot)))
                break
        lead = min(2 * late, _WAITER_SLEEP)
        engine.sleep_until(slot)


def advance(engine: Engine, name: str) -> None:
    lines.call_first(engine, Line("throttle", name))


LOOK_AHEAD = Gate(look_ahead)
GATE = Gate(partial(_admit, take=True), line="throttle", advance=advance)
