"""`tickwork local`."""

import math
import os

import click

from tickwork.cli.project import find_project, project_option
from tickwork.durations import parse_duration


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="The dashboard's: 8000, or 0 for any.")
@click.option("--workers", type=click.IntRange(0, 200), help="Worker processes for each queue. Up to 8 by default.")
@click.option("--for", "duration", metavar="DURATION", help="Stop this long after it is ready, as in 30s or 5m.")
@project_option
def local(port: int, workers: int | None, duration: str | None) -> None:
    """Run the whole system on this machine, without AWS.

    It prints a line for each run, and reloads when the jobs change. The table lasts until it stops.
    """
    seconds = math.inf if duration is None else parse_duration(duration, "--for").total_seconds()
    if not hasattr(os, "fork"):
        raise click.ClickException("This needs a system with fork(). On Windows, run it under WSL.")
    from tickwork.local.runtime import Runtime

    Runtime(find_project().root, port, workers).run(seconds)
