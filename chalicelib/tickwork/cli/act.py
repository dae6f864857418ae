"""The verbs that start work."""

from __future__ import annotations

from datetime import UTC, timedelta
from typing import TYPE_CHECKING, Any

import click

from tickwork.cli import names
from tickwork.cli.output import json_option, print_json, print_line, remark
from tickwork.cli.parameters import argument_options, read_call, read_moment
from tickwork.cli.project import open_scheduler, stage_option
from tickwork.cli.text import count, full_time
from tickwork.cli.waiting import await_backfill, report_run, wait_options
from tickwork.errors import StateError
from tickwork.model.action_records import BackfillPlan
from tickwork.model.records import Job

if TYPE_CHECKING:
    from tickwork.scheduler import Scheduler


@click.command()
@click.argument("name", shell_complete=names.complete_job)
@wait_options
@json_option
@stage_option
def trigger(name: str, wait: bool, timeout: timedelta | None, as_json: bool, stage: str | None) -> None:
    """Run a job now, even a paused one, and print the run's id. It waits for the job's turn."""
    scheduler = open_scheduler(stage)
    report_run(scheduler, scheduler.trigger(names.find_job(scheduler, name).name), wait, timeout, as_json)


@click.command()
@click.argument("task", shell_complete=names.complete_task)
@click.argument("words", metavar="[VALUE | NAME=VALUE]...", nargs=-1)
@argument_options
@click.option("--delay", metavar="DURATION", help="Start this long from now: 10m, PT1H.")
@click.option("--at", metavar="TIME", help="Start at this time. In UTC, unless it has an offset.")
@click.option("--key", help="The same key gives the same run, unless that run failed or was cancelled.")
@click.option("--key-for", metavar="DURATION", help="How long the key holds after its run has ended.")
@click.option("--debounce", metavar="DURATION", help="Start once calls with this key have stopped for this long.")
@click.option("--max-wait", metavar="DURATION", help="With --debounce, start this long after the first call at most.")
@click.option(
    "--replace", is_flag=True, help="The key's run takes these arguments and this time, if it hasn't started."
)
@click.option("--queue", help="The task's queue. Any other is refused.")
@wait_options
@json_option
@stage_option
def enqueue(
    task: str,
    words: tuple[str, ...],
    args: str | None,
    kwargs: str | None,
    at: str | None,
    wait: bool,
    timeout: timedelta | None,
    as_json: bool,
    stage: str | None,
    **options: Any,
) -> None:
    """Run a task in the background, and print the run's id.

    A value is read as JSON if it can be, unless its parameter is annotated str.

    \b
        tickwork enqueue send_email to=ann@example.com retries=3 --wait
    """
    scheduler = open_scheduler(stage)
    call = read_call(names.find_task(scheduler, task), words, args, kwargs)
    moment = None if at is None else read_moment(at, "--at", ahead=True)
    run = scheduler.enqueue(task, *call, at=moment, **options)
    if run.finished:
        remark(f"Nothing was started: the key is still with a run that has {run.state}.")
    report_run(scheduler, run, wait, timeout, as_json)


@click.command()
@click.argument("name", shell_complete=names.complete_job)
@click.argument("bounds", metavar="START [END]", nargs=-1)
@click.option("--start", metavar="TIME", help="The same as START.")
@click.option("--end", metavar="TIME", help="The same as END.")
@click.option("--rerun", is_flag=True, help="Run those that have succeeded too.")
@click.option("--dry-run", is_flag=True, help="Start nothing, and say what would run.")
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
    dry_run: bool,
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
    if stop and (given or rerun or dry_run):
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
    try:
        plan = scheduler.plan_backfill(job.name, first, last, rerun=rerun)
    except StateError as error:
        raise StateError(str(error).replace("use rerun", "use --rerun")) from error
    fill = None if dry_run else scheduler.backfill(job.name, first, last, rerun=rerun)
    if as_json:
        print_json(fill or plan)
    else:
        print_line(_in_words(plan, "Would backfill" if dry_run else "Backfilling"))
    remark(f"From {full_time(plan.start)}, until before {full_time(plan.end)}.")
    if job.paused and plan.runs:
        remark(f"The job is paused, which holds a backfill until `tickwork resume {job.name}`.")
    if fill and fill.total and (wait or timeout is not None):
        await_backfill(scheduler, fill, timeout)


def _in_words(plan: BackfillPlan, doing: str) -> str:
    left_out = count(plan.occurrences - plan.runs, "occurrence")
    if not plan.occurrences:
        return f"{plan.job} has no past occurrence in that range."
    if plan.first is None or plan.last is None:
        return f"Nothing to run: {left_out} of {plan.job} succeeded or under way. --rerun runs them again."
    span = " to ".join(dict.fromkeys(map(full_time, (plan.first, plan.last))))
    others = f" Left out: {left_out} succeeded or under way." if plan.runs < plan.occurrences else ""
    return f"{doing} {count(plan.runs, 'occurrence')} of {plan.job}: {span}.{others}"


def _cancel_backfill(scheduler: Scheduler, job: Job, as_json: bool) -> None:
    after = scheduler.cancel_backfill(job.name)
    if as_json:
        print_json(after)
    elif fill := job.backfill:
        print_line(f"Cancelled the backfill of {job.name} after {fill.done:,} of {count(fill.total, 'occurrence')}.")
    else:
        print_line(f"{job.name} has no backfill under way.")
