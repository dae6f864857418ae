"""`tickwork worker`."""

import os
from contextlib import ExitStack
from functools import partial

import click

from tickwork.aws.settings import Settings
from tickwork.aws.shipping import Shipper
from tickwork.cli.local import show
from tickwork.cli.project import choose_stage, find_project, stage_option
from tickwork.engine.worker.serving import serve_queue
from tickwork.local.claims import claiming
from tickwork.local.release import log_group_of
from tickwork.local.sealing import SealedProject, seal_boto3, seal_environment
from tickwork.model.names import DEFAULT_QUEUE
from tickwork.process.pool import Member, Pool, Stop
from tickwork.project import LOCAL_STAGE, ProjectError


@click.command()
@click.option("--queue", metavar="NAME", default=DEFAULT_QUEUE, show_default=True, help="The queue to work.")
@click.option("--concurrency", type=click.IntRange(1, 200), default=1, show_default=True, help="Runs at a time.")
@click.option("--json", "as_json", is_flag=True, help="Print the JSON log lines as they are.")
@stage_option
def worker(queue: str, concurrency: int, as_json: bool, stage: str | None) -> None:
    """Work a queue from this machine, with no time limit.

    On SIGTERM or Ctrl-C it finishes its runs and exits. Another Ctrl-C kills them.
    """
    stage, project = choose_stage(stage), find_project()
    endpoint = None
    if stage == LOCAL_STAGE:
        project = SealedProject(project.root)
        os.environ.update(project.environment(stage))
        endpoint = str(Settings.resolve().endpoint)
        seal_environment(endpoint)
        seal_boto3()
    os.chdir(project.root)  # Where Lambda starts, and so where tasks' relative paths do.
    engine = project.scheduler(stage).engine
    if queue not in (queues := project.queues(stage)):
        raise ProjectError(f"No task uses the queue {queue!r}. The project has: {', '.join(sorted(queues))}.")
    # Missing credentials, a missing queue or a missing table end the command now, and not in each worker's retries.
    engine.queues.url(queue)
    engine.table.control()

    group = log_group_of(project.handlers(stage), queue)
    member = Member(f"worker of {queue!r}", partial(serve_queue, engine, queue), group)
    shipper, stop = Shipper(engine.clients, click.echo if as_json else show), Stop()
    with ExitStack() as stack:
        if endpoint:
            stack.enter_context(claiming(endpoint, queue))
        click.echo(f"Stage: {stage}\nWorking the queue {queue!r}, {concurrency} at a time.", err=True)
        stopping = partial(click.echo, "Finishing the runs that have begun. Ctrl-C kills them.", err=True)
        finished = Pool([member] * concurrency, shipper, stop).run(stopping=stopping)
    shipper.send()
    if not finished:
        raise click.ClickException("Stopped at once. A run that was cut short ends as crashed when its lease lapses.")
