"""How a job is doing: whether it is failing, and whether it is stale.

A job's standing is a note on its item. It is written when something goes wrong and when that is made good, so a
healthy job's runs never write it.
"""

from dataclasses import dataclass, replace

from tickwork.model.instants import Micros
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.stored import Extensible
from tickwork.model.values import clip

# The run has the whole error. This much keeps a failing job's item small.
_ERROR_BYTES = 300


def summary_of(run: StoredRun) -> str:
    return clip(run.error or run.reason or "failed", _ERROR_BYTES)


@dataclass(frozen=True)
class StoredFailure(Extensible):
    """The latest of a job's occurrences to have failed. A trigger counts as an occurrence at its own instant."""

    run: str
    occurrence: Micros
    error: str
    at: Micros
    # When the first of this unbroken row of failures ended.
    since: Micros

    def is_made_good_by(self, run: StoredRun) -> bool:
        return run.state is RunState.SUCCEEDED and run.occurrence >= self.occurrence


@dataclass(frozen=True)
class Standing(Extensible):
    failure: StoredFailure | None = None
    # For a job with `stale_after`: a success, or the time from which it has been watched. There may be a later success.
    fresh_at: Micros | None = None
    # A worker has found no success for `stale_after` since `fresh_at`.
    stale: bool = False
    # The `on_stale` hooks have been called since its last success.
    hooked: bool = False

    @property
    def is_troubled(self) -> bool:
        return self.failure is not None or self.stale

    def after_failure(self, run: StoredRun, latest_success: StoredRun | None) -> "Standing":
        """`latest_success` is the job's latest occurrence to have succeeded, if it is late enough to matter."""
        ended, known = run.finished_at or 0, self.failure
        if known and latest_success and known.is_made_good_by(latest_success):
            known = None
        failure = StoredFailure(run.id, run.occurrence, summary_of(run), ended, known.since if known else ended)
        is_overtaken = known and (known.occurrence, known.at) > (failure.occurrence, failure.at)
        if is_overtaken or (latest_success and failure.is_made_good_by(latest_success)):
            return replace(self, failure=known)
        return replace(self, failure=failure)

    def after_success(self, run: StoredRun) -> "Standing":
        standing = replace(self, failure=None) if self.failure and self.failure.is_made_good_by(run) else self
        # A success is looked for among the latest instants, where a backfill's or a retry's may not be.
        if self.stale or self.hooked or (self.fresh_at is not None and run.is_rerun):
            return standing.freshened(run.finished_at or 0)
        return standing

    def freshened(self, success: Micros) -> "Standing":
        if success <= (self.fresh_at or 0):
            return self
        return replace(self, fresh_at=success, stale=False, hooked=False)

    def watched_from(self, instant: Micros | None) -> "Standing":
        """For a job that is given `stale_after` or is resumed; or, with None, for one that is no longer watched."""
        return replace(self, fresh_at=instant, stale=False)

    def found_stale(self, stale: bool) -> "Standing":
        return replace(self, stale=stale)

    def hooks_called(self) -> "Standing":
        return replace(self, hooked=self.hooked or self.stale)


WELL = Standing()
