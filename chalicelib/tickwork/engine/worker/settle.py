"""Moving a job on: handing out its turn, and giving each due occurrence a record.

Records are written first, on condition that they don't exist. The cursor and the turn then move in one write.
A worker that dies in between leaves records that the next one finds and goes on from.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from tickwork.aws.table import Conflict
from tickwork.engine import Engine
from tickwork.engine.worker import reports
from tickwork.errors import AwsError
from tickwork.model.instants import Micros
from tickwork.model.jobs import StoredBackfill, StoredJob
from tickwork.model.names import run_id
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.settling import PassOver, Start, decide

# More runs than this may wait for a turn. The rest join when a reminder finds room.
MAX_WAITING = 10
_MAX_STEPS = 25
_BACKFILL_LOOKAHEAD = 20


def record_of(job: StoredJob, stretch: PassOver) -> StoredRun:
    run = job.new_run("schedule", stretch.first, takes_turn=False)
    return replace(run, last=stretch.last if stretch.last > stretch.first else None)


@dataclass
class Settlement:
    """One worker's visit to a job. It comes away with at most one run, `mine`."""

    engine: Engine
    job: StoredJob
    owner: str
    queue: str
    mine: StoredRun | None = None
    # The unfinished run that has the turn.
    holder: StoredRun | None = None

    def settle(self, now: Micros) -> bool:
        """Takes the job as far as it can go. Returns whether `mine` may start.

        `now` is from before the job was read, so that nothing is judged by a schedule that was replaced by then.
        """
        try:
            for _ in self.engine.table.tries():
                with suppress(Conflict):
                    if self._pass(now):
                        break
                now = self.engine.host.now()
                self.job = self.engine.table.job(self.job.name)
        except AwsError:
            with suppress(AwsError):
                self.hand_back()
            raise
        return self.mine is not None and (not self.mine.takes_turn or self.job.turn == self.mine.id)

    def hand_back(self) -> None:
        if self.mine and self.mine.owned_by(self.owner):
            now = self.engine.host.now()
            self.mine = self.engine.table.change(
                self.mine, lambda run: run.handed_back(now) if run.owned_by(self.owner) else None
            )

    def _pass(self, now: Micros) -> bool:
        """Returns False if the turn came free meanwhile, so that another pass is needed."""
        read, mine = self.job, self.mine
        if not read.readable:
            return True
        self.holder = mine if mine and read.turn == mine.id else self.engine.table.unfinished(read.turn)
        if mine and mine.takes_turn and mine.id not in (read.turn, *read.waiting) and len(read.waiting) < MAX_WAITING:
            self.job = replace(read, waiting=(*read.waiting, mine.id))
        self._hand_over()
        for _ in range(_MAX_STEPS):
            if not (self._step(now) or self._backfill_step(now)):
                break
        if self.job != read:
            self.job = self.engine.table.save(self.job.marked_if_spent(now))
        if self.holder and self.job.turn != read.turn and self.holder.state is RunState.QUEUED and not self._is_mine():
            self.engine.announce(self.holder)
        return self._arrange_next(now)

    def _is_mine(self) -> bool:
        return self.mine is not None and self.job.turn == self.mine.id

    def _hand_over(self) -> None:
        while self.holder is None and self.job.waiting:
            first, *rest = self.job.waiting
            self.job = replace(self.job, waiting=tuple(rest))
            self._offer_turn(self.mine if self.mine and first == self.mine.id else self.engine.table.run(first))
            if self.holder and self.holder.origin == "trigger":
                self.job = replace(self.job, last_run=first)

    def _offer_turn(self, run: StoredRun | None) -> None:
        if run and run.takes_turn and not run.finished and self.holder is None:
            self.holder, self.job = run, replace(self.job, turn=run.id)

    def _decide(self, now: Micros) -> Start | PassOver | None:
        task = self.engine.registry.task_of(self.job.definition.task, self.job.name)
        return decide(self.job, self.holder, task.expires if task else None, now)

    def _step(self, now: Micros) -> bool:
        job, mine = self.job, self.mine
        if mine and job.cursor is not None and mine.id == run_id(job.name, job.cursor):
            record = mine
        elif isinstance(verdict := self._decide(now), PassOver):
            record = self._pass_over(verdict, now)
        elif verdict and not mine:
            run = job.new_run("schedule", verdict.instant, takes_turn=verdict.takes_turn)
            record = self._begin(run, self._has_more(job.past(run), now))
        else:
            return False
        self.job = job.past(record)
        self._offer_turn(record)
        # What is due behind a run that was late to start didn't meet it, so it waits rather than being skipped.
        return record is not self.mine

    def _pass_over(self, stretch: PassOver, now: Micros) -> StoredRun:
        reason = stretch.reason(self.job.timing)
        run = record_of(self.job, stretch).concluded(stretch.state, now, reason=reason, hooks=self.engine.has_hooks)
        record = self.engine.table.create(replace(run, owner=self.owner))
        if record.owner == self.owner:
            reports.ended(self.engine, record)
            self.engine.announce(record)
        return record

    def _begin(self, run: StoredRun, followed: bool) -> StoredRun:
        """Creates a run, already claimed if nothing but the turn stands between it and starting."""
        task = self.engine.task_of(run)
        run = replace(run, followed=followed and run.takes_turn, owner=self.owner)
        if task and task.lock is None and task.queue == self.queue:
            run = replace(run, queue=self.queue).claimed(self.owner, self.engine.host.now())
        # Set first, so that the claim is handed back even if the write lands but its answer is lost.
        self.mine = run if run.state is RunState.RUNNING else None
        record = self.engine.table.create(run)
        self.mine = record if record.owner == self.owner else None
        return record

    def _backfill_step(self, now: Micros) -> bool:
        job, fill = self.job, self.job.backfill
        if fill is None or job.fault or self.holder or self.mine:
            return False
        ahead = fill.timing.between(fill.cursor, fill.end - 1, _BACKFILL_LOOKAHEAD)
        done = self._already_done(fill, ahead, now)
        wanted = next((instant for instant in ahead if instant not in done), None)
        passed = [instant for instant in ahead if wanted is None or instant <= wanted]
        cursor = fill.timing.next_after(passed[-1]) if passed else None
        more = cursor is not None and cursor < fill.end
        if wanted is not None:
            run = replace(job.new_run("backfill", wanted, fill.id), requested=now, due=now)
            self._offer_turn(self._begin(run, more or self._has_more(replace(job, backfill=None), now)))
        rest = replace(fill, cursor=cursor or 0, done=fill.done + len(passed))
        self.job = replace(self.job, backfill=rest if more else None)
        return self.mine is None

    def _already_done(self, fill: StoredBackfill, instants: list[Micros], now: Micros) -> set[Micros]:
        if fill.rerun or not instants:
            return set()
        runs = self.engine.listings.runs(self.job.name, None, (instants[0], instants[-1] + 1), None, 100, now)
        good = (RunState.SUCCEEDED, RunState.QUEUED, RunState.RUNNING)
        return {run.scheduled for run in runs if run.state in good and not run.id.endswith(f"-{fill.id}")}

    @staticmethod
    def _has_more(job: StoredJob, now: Micros) -> bool:
        return bool(job.waiting) or (job.due is not None and (job.due <= now or job.backfill is not None))

    def _arrange_next(self, now: Micros) -> bool:
        """Sees to it that whatever still waits gets a wake-up when it can move."""
        if not self._has_more(self.job, now):
            return True
        verdict = self._decide(now)
        if self.holder is None or (isinstance(verdict, Start) and not verdict.takes_turn):
            self.engine.nudge(self.job.name, self.queue)
        if self.holder is None:
            return True
        holder = self.engine.table.change(
            self.holder, lambda run: None if run.finished or run.followed else replace(run, followed=True)
        )
        if self._is_mine():
            self.mine = holder
            return True
        return not holder.finished
