"""The verbs that start and stop work."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from tickwork.cli import names
from tickwork.cli.output import at_a_terminal, confirm, fail, json_option, print_json, print_line, remark, yes_option
from tickwork.cli.parameters import argument_options, read_call, read_moment
from tickwork.cli.project import open_scheduler, stage_option
from tickwork.cli.text import count, full_time, when
from tickwork.cli.waiting import await_backfill, show_ending, wait_options
from tickwork.model.names import suggestion
from tickwork.model.records import Job, Run
from tickwork.model.runs import RunState

if TYPE_CHECKING:
    from tickwork.scheduler import Scheduler


def _report(scheduler: Scheduler, run: Run, wait: bool, timeout: timedelta | None, as_json: bool) -> None:
    """Unless told to wait, prints just the id, for `$(...)`."""
    if run.due_at and run.due_at > datetime.now(UTC):
        remark(f"It starts {when(run.due_at)}.")
    if wait or timeout is not None:
        remark(f"Run: {run.id}")
        show_ending(scheduler, run, timeout, as_json)
    elif as_json:
        print_json(run)
    else:
        print_line(run.id)


@click.command()
@click.argument("name", shell_complete=names.complete_job)
@wait_options
@json_option
@stage_option
def trigger(name: str, wait: bool, timeout: timedelta | None, as_json: bool, stage: str | None) -> None:
    """Run a job now, even a paused one, and print the run's id. It waits for the job's turn."""
    scheduler = open_scheduler(stage)
    _report(scheduler, scheduler.trigger(names.find_job(scheduler, name).name), wait, timeout, as_json)


@click.command()
@click.argument("task", shell_complete=names.complete_task)
@click.argument("words", metavar="[VALUE | NAME=VALUE]...", nargs=-1)
@argument_options
@click.option("--delay", metavar="DURATION", help="Start this long from now: 10m, PT1H.")
@click.option("--at", metavar="TIME", help="Start at this time. In UTC, unless it has an offset.")
@click.option("--key", help="The same key gives the same run, unless that run failed or was cancelled.")
@wait_options
@json_option
@stage_option
def enqueue(
    task: str,
    words: tuple[str, ...],
    args: str | None,
    kwargs: str | None,
    delay: str | None,
    at: str | None,
    key: str | None,
    wait: bool,
    timeout: timedelta | None,
    as_json: bool,
    stage: str | None,
) -> None:
    """Run a task in the background, and print the run's id.

    A value is read as JSON if it can be, unless its parameter is annotated str.

    \b
        tickwork enqueue send_email to=ann@example.com retries=3 --wait
    """
    scheduler = open_scheduler(stage)
    call = read_call(names.find_task(scheduler, task), words, args, kwargs)
    moment = None if at is None else read_moment(at, "--at", ahead=True)
    _report(scheduler, scheduler.enqueue(task, *call, delay=delay, at=moment, key=key), wait, timeout, as_json)


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=names.complete_run)
@wait_options
@json_option
@stage_option
def retry(run_id: str, wait: bool, timeout: timedelta | None, as_json: bool, stage: str | None) -> None:
    """Start a new run with a finished run's task and arguments, and print its id."""
    scheduler = open_scheduler(stage)
    _report(scheduler, scheduler.retry(names.find_run(scheduler, run_id).id), wait, timeout, as_json)


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=names.complete_run)
@wait_options
@json_option
@stage_option
def cancel(run_id: str, wait: bool, timeout: timedelta | None, as_json: bool, stage: str | None) -> None:
    """Cancel a run. A queued one ends at once, and a running one is stopped within seconds."""
    scheduler = open_scheduler(stage)
    run = scheduler.cancel(names.find_run(scheduler, run_id).id)
    if wait or timeout is not None:
        show_ending(scheduler, run, timeout, as_json, hoped=RunState.CANCELLED)
    elif as_json:
        print_json(run)
    else:
        print_line(f"Cancelled {run.id}." if run.finished else f"Stopping {run.id}.")


@click.command()
@click.argument("name", shell_complete=names.complete_job)
@click.argument("bounds", metavar="START [END]", nargs=-1)
@click.option("--start", metavar="TIME", help="The same as START.")
@click.option("--end", metavar="TIME", help="The same as END.")
@click.option("--rerun", is_flag=True, help="Run those that have succeeded too.")
@click.option("--cancel", "stop", is_flag=True, help="Stop the job's backfill instead.")
@wait_options
@json_option
@stage_option
def backfill(
    name: str,
    bounds: tuple[str, ...],
    start: str | None,
    end: str | None,
    rerun: bool,
    stop: bool,
    wait: bool,
    timeout: timedelta | None,
    as_json: bool,
    stage: str | None,
) -> None:
    """Run a job's past occurrences that haven't succeeded, oldest first, one at a time.

    START is included and END isn't; END is now unless given. Without an offset they are in the job's zone.

    \b
        tickwork backfill nightly_report 2027-03-01 2027-04-01 --wait
    """
    given = [text for text in (start, *bounds, end) if text is not None]
    if stop and (given or rerun):
        raise click.UsageError("--cancel takes only the job's name.")
    if not stop and not ((start or bounds) and len(given) <= 2):
        raise click.UsageError("Give START and END once each. Write a time with no space in it: 2030-01-31T09:00.")
    scheduler = open_scheduler(stage)
    job = names.find_job(scheduler, name)
    if stop:
        _cancel_backfill(scheduler, job, as_json)
        return

    zone = job.updated_at.tzinfo or UTC
    first, last = read_moment(given[0], "START", zone), read_moment([*given, "now"][1], "END", zone)
    fill = scheduler.backfill(job.name, first, last, rerun=rerun)
    if as_json:
        print_json(fill)
    elif fill.total:
        print_line(f"Backfilling {count(fill.total, 'occurrence')} of {job.name}.")
    else:
        print_line(f"{job.name} has no past occurrence in that range.")
    remark(f"From {full_time(fill.start)}, until before {full_time(fill.end)}.")
    if fill.total and (wait or timeout is not None):
        await_backfill(scheduler, fill, timeout)


def _cancel_backfill(scheduler: Scheduler, job: Job, as_json: bool) -> None:
    after = scheduler.cancel_backfill(job.name)
    if as_json:
        print_json(after)
    elif fill := job.backfill:
        print_line(f"Cancelled the backfill of {job.name} after {fill.done:,} of {count(fill.total, 'occurrence')}.")
    else:
        print_line(f"{job.name} has no backfill under way.")


@click.command()
@stage_option
def halt(stage: str | None) -> None:
    """Start nothing new, within 5 s. What is running goes on, and nothing is lost."""
    open_scheduler(stage).halt()
    print_line("Halted. Nothing new starts until `tickwork unhalt`.")


@click.command()
@stage_option
def unhalt(stage: str | None) -> None:
    """End a halt. What came due meanwhile follows each job's catch_up."""
    open_scheduler(stage).unhalt()
    print_line("No longer halted.")


@click.command()
@click.argument("name", shell_complete=names.complete_lock)
@yes_option
@stage_option
def unlock(name: str, yes: bool, stage: str | None) -> None:
    """Free a lock at once. A run that holds it is stopped.

    A dead holder's lock lapses within a minute, so this is seldom needed. At a terminal it asks first if the
    lock is still held.
    """
    scheduler = open_scheduler(stage)
    held = {lock.name: lock for lock in scheduler.locks()}
    lock = held.get(name)
    if lock and lock.state == "held" and not yes and at_a_terminal():
        remark(f"{name} is still being renewed by {lock.holder}.")
        confirm("Until that notices, it may overlap the next holder. Unlock anyway?")
    if not scheduler.unlock(name):
        fail(f"No lock named {name!r} is held.{suggestion(name, held.keys() - {name})}")
    print_line(f"Unlocked {name}.")
