"""The verbs that list and show jobs and runs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from itertools import chain
from typing import Any, TypeVar, get_args

import click

from tickwork.cli import names, views
from tickwork.cli.output import fail, json_option, print_json, print_json_list, print_line, remark
from tickwork.cli.parameters import read_moment
from tickwork.cli.project import Verb, open_scheduler, stage_option
from tickwork.cli.waiting import report_run, show_ending, wait_options
from tickwork.errors import JobNotFound
from tickwork.model.flow_records import Waiting
from tickwork.model.records import Job, JobState, Record, Run
from tickwork.model.runs import RunState

R = TypeVar("R", bound=Record)

_RECENT_RUNS = 5


def _paging_options(default: int, after: str) -> Callable[[Verb], Verb]:
    limit = click.option("--limit", "-n", default=default, show_default=True, type=click.IntRange(1), help="How many.")
    everything = click.option("--all", "everything", is_flag=True, help="List them all.")
    start = click.option("--after", metavar=after, help="Start after this one.")
    return lambda verb: limit(everything(start(verb)))


def _print_page(
    records: Iterator[R], limit: int | None, as_json: bool, table: Callable[[Iterator[R]], bool], empty: str
) -> None:
    """Prints up to `limit` records, and says how to go on if there is another."""
    last: R | None = None
    more = False

    def page() -> Iterator[R]:
        nonlocal last, more
        for position, record in enumerate(records):
            if more := position == limit:
                return
            yield (last := record)

    if as_json:
        print_json_list(page())
    elif not table(page()):
        remark(empty)
    if more and isinstance(last, Job | Run):
        remark("There are more. Use --all, a larger --limit, or:")
        remark(f"  --after {last.name if isinstance(last, Job) else last.id}")


@click.command()
@click.argument("start", metavar="[PREFIX]", default="", shell_complete=names.complete_job)
@click.option("--prefix", metavar="TEXT", help="Only names that start so. The same as PREFIX.")
@click.option("--state", type=click.Choice(get_args(JobState)), metavar="STATE", help=", ".join(get_args(JobState)))
@_paging_options(50, "NAME")
@json_option
@stage_option
def jobs(
    start: str,
    prefix: str | None,
    state: str | None,
    limit: int,
    everything: bool,
    after: str | None,
    as_json: bool,
    stage: str | None,
) -> None:
    """List jobs by name, with their next and last runs."""
    prefix = prefix or start
    found = open_scheduler(stage).jobs(prefix, after=after, limit=None if everything or state else limit + 1)
    wanted = (each for each in found if state in (None, each.state))
    empty = "No job matches." if prefix or state or after else "There are no jobs."
    _print_page(wanted, None if everything else limit, as_json, views.print_jobs, empty)


@dataclass(frozen=True)
class _ExplainedJob(Record):
    job: Job
    diagnosis: list[str]
    recent: list[Run]

    def to_dict(self) -> dict[str, Any]:
        schedule = self.job.parsed_schedule()
        return self.job.to_dict() | {
            "description": schedule and schedule.describe(),
            "diagnosis": self.diagnosis,
            "recent_runs": [each.to_dict() for each in self.recent],
        }


@click.command()
@click.argument("name", shell_complete=names.complete_job)
@json_option
@stage_option
def job(name: str, as_json: bool, stage: str | None) -> None:
    """Show a job: its schedule in English, its next and recent runs, and why it isn't running."""
    scheduler = open_scheduler(stage)
    found = names.find_job(scheduler, name)
    diagnosis, recent = scheduler.diagnose(found.name), list(scheduler.runs(found.name, limit=_RECENT_RUNS))
    if as_json:
        print_json(_ExplainedJob(found, diagnosis, recent))
        return
    views.print_job(found, diagnosis)
    print_line("")
    if not views.print_runs(recent):
        print_line("It has no runs yet.")


@click.command()
@click.argument("name", required=False, shell_complete=names.complete_job_or_task)
@click.option(
    "--state",
    type=click.Choice([state.value for state in RunState], case_sensitive=False),
    metavar="STATE",
    help=", ".join(RunState),
)
@click.option("--since", metavar="TIME", help="Scheduled at or after this: a date, a time, or 2h for two hours ago.")
@click.option("--until", metavar="TIME", help="Scheduled before this.")
@_paging_options(20, "ID")
@json_option
@stage_option
def runs(
    name: str | None,
    state: str | None,
    since: str | None,
    until: str | None,
    limit: int,
    everything: bool,
    after: str | None,
    as_json: bool,
    stage: str | None,
) -> None:
    """List the runs of a job, of a task or of everything, newest first.

    A time without an offset is in the job's zone, or else in UTC.
    """
    scheduler = open_scheduler(stage)
    zone: tzinfo = UTC
    with suppress(JobNotFound):
        if name and (since or until):
            zone = scheduler.get_job(name).updated_at.tzinfo or UTC
    found = scheduler.runs(
        name,
        state=state,
        since=read_moment(since, "--since", zone) if since else None,
        until=read_moment(until, "--until", zone) if until else None,
        after=after,
        limit=None if everything else limit + 1,
    )
    first = next(found, None)
    if name and first is None:
        scheduler.check_names(name)
    empty = "No run matches." if state or since or until or after else "There are no runs yet."
    _print_page(chain([first] if first else [], found), None if everything else limit, as_json, views.print_runs, empty)


@dataclass(frozen=True)
class _ExplainedRun(Record):
    run: Run
    waiting: Waiting | None

    def to_dict(self) -> dict[str, Any]:
        return self.run.to_dict() | ({"waiting": self.waiting.to_dict()} if self.waiting else {})


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=names.complete_run)
@wait_options
@json_option
@stage_option
def run(run_id: str, wait: bool, timeout: timedelta | None, as_json: bool, stage: str | None) -> None:
    """Show a run: its state, why it waits, its result, attempts and last traceback.

    The name of a job or a task stands for its latest run. To start a run, use trigger or enqueue.
    """
    scheduler = open_scheduler(stage)
    found = names.find_run(scheduler, run_id, or_latest=True)
    if wait or timeout is not None:
        show_ending(scheduler, found, timeout, as_json)
    elif as_json:
        print_json(_ExplainedRun(found, scheduler.waiting(found.id)))
    else:
        views.print_run(found, scheduler.waiting(found.id))


@click.command()
@click.argument("task", shell_complete=names.complete_task)
@click.argument("key")
@wait_options
@json_option
@stage_option
def find(task: str, key: str, wait: bool, timeout: timedelta | None, as_json: bool, stage: str | None) -> None:
    """Print the id of the run of TASK that has KEY. Exits with 1 if there is none."""
    scheduler = open_scheduler(stage)
    if (found := scheduler.find(task, key)) is None:
        scheduler.check_names(task=task)
        fail(f"No run of {task} has the key {key!r}. A key lapses after its key_for.")
    report_run(scheduler, found, wait, timeout, as_json)
